"""What the threads of a round share, and the tasks that the round is divided into."""

import math
from typing import NamedTuple

import numpy as np

from gpustump.backends.numba.compiler import inlined, pasted
from gpustump.backends.numba.scan import (
    NOMINAL,
    Histograms,
    Search,
    cost_feature,
    histograms_of,
    scan_features,
)
from gpustump.backends.numba.update import Dense, Scratch, update_shard
from gpustump.backends.sparse import Entries
from gpustump.inputs.arrays import Flags, Floats, Integers

# A round's phases. The second waits for the first.
N_PHASES = 2
UPDATE, SCAN = range(N_PHASES)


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
