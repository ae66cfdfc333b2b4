"""A round's work on the rows, divided into tasks that several threads claim in compiled code.

Waking a Python thread takes longer than many rounds do. So helpers stay inside `work`, watching a
shared board for the next round, and return to Python only when none has come for a while. Any
thread may claim any task, so a helper that is late or absent delays nobody.
"""

import math
from typing import NamedTuple

import numpy as np

from gpustump.backends.adaboost import IDLE
from gpustump.backends.bins import Entries
from gpustump.backends.numba.compiler import inlined, pasted, run_compiled
from gpustump.backends.numba.intrinsics import atomic_add, atomic_load, atomic_max, yield_cpu
from gpustump.backends.numba.scan import (
    NOMINAL,
    Histograms,
    Search,
    cost_feature,
    histograms_of,
    scan_features,
)
from gpustump.backends.numba.update import Dense, Scratch, update_shard
from gpustump.backends.threads import Threads
from gpustump.inputs.arrays import Flags, Floats, Integers

# A round's phases. The second waits for the first.
N_PHASES = 2
UPDATE, SCAN = range(N_PHASES)

# The board's counters, a cache line apart. Each task's claim follows them.
LINE = 16
ROUND, DONE, CLAIMS = 0, LINE, 2 * LINE
DISMISSED = 2**62  # in place of a round's number

_SPINS_PER_YIELD = 256
_PATIENCE = 1 << 21  # spins, which take a few milliseconds
_FOREVER = 2**62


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
    chunks: Integers  # the features at which each task on features starts, and their count
    lowest: Floats  # (boosters, features)
    n_tasks: Integers  # (phases,)
    board: Integers
    is_helping: Flags  # (threads,): set when a helper is called, and cleared by it as it leaves
    scratch: Scratch
    sums: Integers  # (threads, 4, MAX_BINS), for scan_features to work in
    costs: Floats  # (threads, 2, MAX_BINS), likewise


def count_tasks(job: Job) -> Integers:
    """How many tasks each phase of a round has."""
    n_boosters, n_shards = job.shards.shape[:2]
    n_chunks = len(job.chunks) - 1
    return np.array([n_boosters * n_shards, n_boosters * n_chunks], np.int64)


@pasted
def do_task(job: Job, phase: int, task: int, thread: int) -> None:
    """One of a phase's tasks, with this thread's scratch."""
    n_shards, n_chunks = job.shards.shape[1], len(job.chunks) - 1
    if phase == UPDATE:
        booster, shard = task // n_shards, task % n_shards
        update_shard(
            job.dense, job.sparse, job.offsets, job.spans[booster], job.features[booster],
            job.factors[booster], job.weights, shard, n_shards, job.shards[booster, shard],
            job.scratch, thread,
        )  # fmt: skip
    else:
        booster, chunk = task // n_chunks, task % n_chunks
        scan_features(
            booster_histograms(job, booster), job.search, job.chunks[chunk], job.chunks[chunk + 1],
            job.lowest[booster], job.sums[thread], job.costs[thread],
        )  # fmt: skip


def describe(job: Job, booster: int, feature: int, histogram: Integers, costs: Floats) -> None:
    """Write one feature's histogram[label, bin] and its costs[2 * bin + side]."""
    histograms, sums, by_side = booster_histograms(job, booster), job.sums[0], job.costs[0]
    cost_feature(histograms, job.search, feature, sums, by_side)
    kind = job.search.kinds[feature]
    for bin in range(job.offsets[feature + 1] - job.offsets[feature]):
        for side in range(2):
            costs[2 * bin + side] = by_side[side, bin] if side < kind else math.inf
        for label in range(2):
            histogram[label, bin] = sums[label, bin]
    if kind == NOMINAL:
        costs[0] = by_side[0, 0]


@inlined
def booster_histograms(job: Job, booster: int) -> Histograms:
    """One booster's part of the job."""
    zero_bins = job.sparse.zero_bins
    return histograms_of(job.shards[booster], job.offsets, zero_bins, job.scales[booster])


class Crew:
    """The calling thread and its helpers, for one job."""

    def __init__(self, job: Job, threads: Threads) -> None:
        n_tasks = count_tasks(job)
        self.job = job._replace(
            n_tasks=n_tasks,
            board=np.zeros(CLAIMS + LINE * n_tasks.sum(), np.int64),
            is_helping=np.zeros(len(job.sums), bool),
        )
        self.threads = threads
        self.n_threads = min(len(job.sums), int(n_tasks.sum()))

    def run_round(self) -> None:
        """Apply the waiting updates, then scan."""
        self.call_helpers()
        run_compiled(work, self.job, 0)

    def close(self) -> None:
        self.job.board[ROUND] = DISMISSED

    def call_helpers(self) -> None:
        """Start the helpers that have not started, or have left for want of rounds."""
        for thread in range(1, self.n_threads):
            if not self.job.is_helping[thread]:
                self.job.is_helping[thread] = True
                self.threads.submit(run_compiled, work, self.job, thread)


def work(job: Job, thread: int) -> None:
    """Thread 0 posts a round and sees it through. The others help with rounds until none comes."""
    board, n_threads = job.board, len(job.sums)
    tasks_per_round = 0
    for phase in range(N_PHASES):
        tasks_per_round += job.n_tasks[phase]

    if thread == 0:
        atomic_add(board, ROUND, 1)
    round = 0
    while _wait(board, ROUND, round + 1, _PATIENCE):
        round = atomic_load(board, ROUND)
        if round >= DISMISSED:
            break
        done_before, first_task = (round - 1) * tasks_per_round, 0
        for phase in range(N_PHASES):
            _wait(board, DONE, done_before + first_task, _FOREVER)
            n_tasks = job.n_tasks[phase]
            for turn in range(n_tasks):
                # A thread starts with its own tasks, whose rows are still in its cache.
                task = (turn + thread * n_tasks // n_threads) % n_tasks
                if _claim(board, first_task + task, round):
                    do_task(job, phase, task, thread)
                    atomic_add(board, DONE, 1)
            first_task += n_tasks
        if thread == 0:
            _wait(board, DONE, done_before + tasks_per_round, _FOREVER)
            for booster in range(len(job.features)):
                job.features[booster] = IDLE
            return
    job.is_helping[thread] = False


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
