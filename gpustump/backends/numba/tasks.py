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
from gpustump.backends.numba.compiler import inlined, run_compiled
from gpustump.backends.numba.intrinsics import atomic_add, atomic_load, atomic_max, yield_cpu
from gpustump.backends.numba.scan import (
    NOMINAL,
    Histograms,
    Search,
    cost_feature,
    histograms_of,
    scan_features,
)
from gpustump.backends.numba.update import Dense, Scratch, update_part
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


class Workspace(NamedTuple):
    """The arrays that the threads of a round share."""

    dense: Dense
    sparse: Entries
    offsets: Integers
    spans: Integers  # (boosters, 5), from lay_out_weights
    weights: Floats
    parts: Integers  # (boosters, parts, labels, bins + 1): a histogram for each part of rows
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


def count_tasks(workspace: Workspace) -> Integers:
    """How many tasks each phase of a round has."""
    n_boosters, n_parts = workspace.parts.shape[:2]
    n_chunks = len(workspace.chunks) - 1
    return np.array([n_boosters * n_parts, n_boosters * n_chunks], np.int64)


@inlined
def do_task(workspace: Workspace, phase: int, task: int, thread: int) -> None:
    """One of a phase's tasks, with this thread's scratch."""
    n_parts, n_chunks = workspace.parts.shape[1], len(workspace.chunks) - 1
    if phase == UPDATE:
        booster, part = task // n_parts, task % n_parts
        update_part(
            workspace.dense,
            workspace.sparse,
            workspace.offsets,
            workspace.spans[booster],
            workspace.features[booster],
            workspace.factors[booster],
            workspace.weights,
            part,
            n_parts,
            workspace.parts[booster, part],
            workspace.scratch,
            thread,
        )
    else:
        booster, chunk = task // n_chunks, task % n_chunks
        scan_features(
            booster_histograms(workspace, booster),
            workspace.search,
            workspace.chunks[chunk],
            workspace.chunks[chunk + 1],
            workspace.lowest[booster],
            workspace.sums[thread],
            workspace.costs[thread],
        )


def describe(
    workspace: Workspace, booster: int, feature: int, histogram: Integers, costs: Floats
) -> None:
    """Write one feature's histogram[label, bin] and its costs[2 * bin + side]."""
    histograms, sums, by_side = (
        booster_histograms(workspace, booster),
        workspace.sums[0],
        workspace.costs[0],
    )
    cost_feature(histograms, workspace.search, feature, sums, by_side)
    kind = workspace.search.kinds[feature]
    for bin in range(workspace.offsets[feature + 1] - workspace.offsets[feature]):
        for side in range(2):
            costs[2 * bin + side] = by_side[side, bin] if side < kind else math.inf
        for label in range(2):
            histogram[label, bin] = sums[label, bin]
    if kind == NOMINAL:
        costs[0] = by_side[0, 0]


@inlined
def booster_histograms(workspace: Workspace, booster: int) -> Histograms:
    """One booster's histograms, ready to scan."""
    zero_bins = workspace.sparse.zero_bins
    return histograms_of(
        workspace.parts[booster], workspace.offsets, zero_bins, workspace.scales[booster]
    )


class TaskRunner:
    """Runs a round's tasks on the calling thread and its helpers."""

    def __init__(self, workspace: Workspace, threads: Threads) -> None:
        n_tasks = count_tasks(workspace)
        self.workspace = workspace._replace(
            n_tasks=n_tasks,
            board=np.zeros(CLAIMS + LINE * n_tasks.sum(), np.int64),
            is_helping=np.zeros(len(workspace.sums), bool),
        )
        self.threads = threads
        self.n_threads = min(len(workspace.sums), int(n_tasks.sum()))

    def run_round(self) -> None:
        """Apply the waiting updates, then scan."""
        self.call_helpers()
        run_compiled(work, self.workspace, 0)

    def close(self) -> None:
        self.workspace.board[ROUND] = DISMISSED

    def call_helpers(self) -> None:
        """Start the helpers that have not started, or have left for want of rounds."""
        for thread in range(1, self.n_threads):
            if not self.workspace.is_helping[thread]:
                self.workspace.is_helping[thread] = True
                self.threads.submit(run_compiled, work, self.workspace, thread)


def work(workspace: Workspace, thread: int) -> None:
    """Thread 0 posts a round and sees it through. The others help with rounds until none comes."""
    board, n_threads = workspace.board, len(workspace.sums)
    tasks_per_round = 0
    for phase in range(N_PHASES):
        tasks_per_round += workspace.n_tasks[phase]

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
            n_tasks = workspace.n_tasks[phase]
            for turn in range(n_tasks):
                # A thread starts with its own tasks, whose rows are still in its cache.
                task = (turn + thread * n_tasks // n_threads) % n_tasks
                if _claim(board, first_task + task, round):
                    do_task(workspace, phase, task, thread)
                    atomic_add(board, DONE, 1)
            first_task += n_tasks
        if thread == 0:
            _wait(board, DONE, done_before + tasks_per_round, _FOREVER)
            for booster in range(len(workspace.features)):
                workspace.features[booster] = IDLE
            return
    workspace.is_helping[thread] = False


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
