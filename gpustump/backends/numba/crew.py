"""A round on several threads, handed over in compiled code.

Waking a Python thread takes longer than many rounds do. So helpers stay inside `work`, watching a
shared board for the next round, and return to Python only when none has come for a while. Any
thread may claim any task, so a helper that is late or absent delays nobody.
"""

from typing import NamedTuple

import numpy as np

from gpustump.backends.numba.compiler import inlined
from gpustump.backends.numba.intrinsics import atomic_add, atomic_load, atomic_max, yield_cpu
from gpustump.backends.numba.scan import NOMINAL, Search, scan_features
from gpustump.backends.numba.update import Dense, make_scratch, update_shard
from gpustump.backends.sparse import Entries
from gpustump.data.arrays import Floats, Integers
from gpustump.data.edges import MAX_BINS

# The board's counters, a cache line apart. Each task's claim follows them.
LINE = 16
POSTED, DONE, HELPERS_GONE, CLAIMS = 0, LINE, 2 * LINE, 3 * LINE
DISMISSED = 2**62  # in place of a count of posts

_SPINS_PER_YIELD = 256
_PATIENCE = 1 << 21  # spins, which take a few milliseconds


class Job(NamedTuple):
    """Everything that the threads share."""

    dense: Dense
    sparse: Entries
    offsets: Integers
    spans: Integers  # (boosters, 5), from lay_out_weights
    weights: Floats
    shards: Integers  # (boosters, shards, labels, bins + 1): a histogram for each shard of rows
    features: Integers  # these three are the fields of Plans
    factors: Floats
    scales: Floats
    search: Search
    chunks: Integers  # the features at which each scanning task starts, and their count
    lowest: Floats  # (boosters, features)
    board: Integers


def work(job: Job, thread: int, n_threads: int) -> int:
    """Thread 0 posts all of a round and sees it through; the others help with any until idle.

    A round's tasks are to update each shard, then to scan each chunk of features. A booster's
    update may start once its plan is posted, while Python is still deciding for the next booster.
    Returns how many helpers have left so far.
    """
    board, shards = job.board, job.shards
    n_boosters, n_shards, n_chunks = shards.shape[0], shards.shape[1], len(job.chunks) - 1
    n_updates, n_scans, n_posts = n_boosters * n_shards, n_boosters * n_chunks, n_boosters + 1
    # Nothing may fail once a task is claimed, so all memory is taken now.
    scratch, sums, costs = (
        make_scratch(),
        np.empty((4, MAX_BINS), np.int64),
        np.empty((2, MAX_BINS)),
    )
    if thread == 0:
        atomic_max(board, POSTED, (atomic_load(board, POSTED) // n_posts + 1) * n_posts)
    round = 0
    while _is_posted(board, round * n_posts + 1):
        round = (atomic_load(board, POSTED) - 1) // n_posts + 1
        done_before = (round - 1) * (n_updates + n_scans)
        for turn in range(n_updates):
            # A thread starts with its own shard, whose rows are still in its cache.
            booster, shard = turn // n_shards, (turn + thread * n_shards // n_threads) % n_shards
            if not _is_posted(board, (round - 1) * n_posts + booster + 1):
                return atomic_add(board, HELPERS_GONE, 1)
            if _claim(board, booster * n_shards + shard, round):
                update_shard(
                    job.dense, job.sparse, job.offsets, job.spans[booster], job.features[booster],
                    job.factors[booster], job.weights, shard, n_shards, shards[booster, shard],
                    scratch,
                )  # fmt: skip
                atomic_add(board, DONE, 1)
        if not _is_posted(board, round * n_posts):
            break
        _wait(board, DONE, done_before + n_updates, DISMISSED)
        for turn in range(n_scans):
            task = (turn + thread * n_scans // n_threads) % n_scans
            if _claim(board, n_updates + task, round):
                booster, chunk = task // n_chunks, task % n_chunks
                scan_features(
                    shards[booster], job.offsets, job.sparse.zero_bins, job.search,
                    job.scales[booster], job.chunks[chunk], job.chunks[chunk + 1],
                    job.lowest[booster], sums, costs,
                )  # fmt: skip
                atomic_add(board, DONE, 1)
        if thread == 0:
            _wait(board, DONE, done_before + n_updates + n_scans, DISMISSED)
            return atomic_load(board, HELPERS_GONE)
    return atomic_add(board, HELPERS_GONE, 1)


def post(board: Integers, n_posted: int) -> None:
    """Publish plans. Each round posts one for each booster in turn, and then the scales."""
    atomic_max(board, POSTED, n_posted)


@inlined
def _is_posted(board: Integers, n_posted: int) -> bool:
    """Wait a while for a post, and say whether it came."""
    return _wait(board, POSTED, n_posted, _PATIENCE) and atomic_load(board, POSTED) < DISMISSED


@inlined
def _claim(board: Integers, task: int, round: int) -> bool:
    """Whether this thread is the first to ask for the task in this round."""
    claim = CLAIMS + LINE * task
    return atomic_load(board, claim) < round and atomic_max(board, claim, round) < round


@inlined
def _wait(board: Integers, counter: int, target: int, patience: int) -> bool:
    """Spin until a counter reaches the target, and say whether it did in time."""
    for spin in range(1, patience):
        if atomic_load(board, counter) >= target:
            return True
        if spin % _SPINS_PER_YIELD == 0:
            yield_cpu()
    return False


def describe(job: Job, booster: int, feature: int, sums: Integers, costs: Floats) -> None:
    """Write one feature's histogram in sums[:2], and costs[2 * bin + side]."""
    by_side = np.empty((2, MAX_BINS))
    scan_features(
        job.shards[booster], job.offsets, job.sparse.zero_bins, job.search, job.scales[booster],
        feature, feature + 1, job.lowest[booster], sums, by_side,
    )  # fmt: skip
    kind = job.search.kinds[feature]
    for bin in range(job.offsets[feature + 1] - job.offsets[feature]):
        for side in range(2):
            costs[2 * bin + side] = by_side[side, bin] if side < kind else np.inf
    if kind == NOMINAL:
        costs[0] = by_side[0, 0]
