"""A pool of threads that lives for one call."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import joblib

Item = TypeVar("Item")
Result = TypeVar("Result")

_open_pools: set[int] = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_open_pools.clear)


@cache
def _cpu_quota() -> int:
    return joblib.cpu_count()


def thread_count(n_jobs: int | None) -> int:
    """How many threads `n_jobs` stands for. None shares the CPUs among the calls under way."""
    if n_jobs is not None:
        return n_jobs if n_jobs > 0 else max(1, _cpu_quota() + 1 + n_jobs)
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    allowed = min(_cpu_quota(), int(limit)) if limit.isdigit() else _cpu_quota()
    return max(1, allowed // (1 + len(_open_pools)))


class Threads:
    """Up to `count` threads, the caller's included. None starts until there is work for it."""

    def __init__(self, n_jobs: int | None) -> None:
        self.count = thread_count(n_jobs)
        self._pool: ThreadPoolExecutor | None = None

    def submit(self, work: Callable[..., Result], *arguments: object) -> Future[Result]:
        """Start work on one of the other `count - 1` threads."""
        if self._pool is None:
            self._pool = ThreadPoolExecutor(max(1, self.count - 1), "gpustump")
            _open_pools.add(id(self))
        return self._pool.submit(work, *arguments)

    def map(
        self, work: Callable[[Item], Result], items: Iterable[Item], most: int | None = None
    ) -> list[Result]:
        """`work` of every item, in order, using at most `most` threads."""
        todo = list(items)
        n_threads = min(self.count, len(todo), most or self.count)
        if n_threads <= 1:
            return [work(item) for item in todo]
        results: dict[int, Result] = {}
        indices = iter(range(len(todo)))
        stop = threading.Event()

        def drain() -> None:
            try:
                for index in indices:
                    results[index] = work(todo[index])
                    if stop.is_set():
                        break
            finally:  # After an error or Ctrl-C, the others finish only the item in hand.
                stop.set()

        others = [self.submit(drain) for _ in range(n_threads - 1)]
        drain()
        for other in others:
            other.result()
        return [results[index] for index in range(len(todo))]

    def close(self) -> None:
        """Wait for the threads to end."""
        if self._pool is not None:
            _open_pools.discard(id(self))
            self._pool.shutdown(cancel_futures=True)
            self._pool = None
