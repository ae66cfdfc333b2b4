"""A round on several threads, handed over in compiled code.

Waking a Python thread takes longer than many rounds do. So helpers stay inside `work`, watching a
shared board for the next round, and return to Python only when none has come for a while. Any
thread may claim any task, so a helper that is late or absent delays nobody.
"""

import numpy as np

from gpustump.backends.numba.compiler import inlined, run_compiled
from gpustump.backends.numba.intrinsics import atomic_add, atomic_load, atomic_max, yield_cpu
from gpustump.backends.numba.job import N_PHASES, Job, count_tasks, do_task
from gpustump.backends.plans import IDLE
from gpustump.backends.threads import Threads
from gpustump.inputs.arrays import Integers

# The board's counters, a cache line apart. Each task's claim follows them.
LINE = 16
ROUND, DONE, CLAIMS = 0, LINE, 2 * LINE
DISMISSED = 2**62  # in place of a round's number

_SPINS_PER_YIELD = 256
_PATIENCE = 1 << 21  # spins, which take a few milliseconds
_FOREVER = 2**62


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
