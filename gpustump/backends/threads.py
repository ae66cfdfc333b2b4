"""A pool of threads that lives for one call, and what keeps threads safe across a fork."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache, cached_property
from inspect import isclass
from typing import Any, TypeVar

import joblib
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_callers: dict[int, int] = {}  # the calling thread of each Threads that is open

_n_blas_users = 0
_blas_limit: Any = None

no_fork = threading.RLock()
"""Held while importing a backend or compiling a kernel. A fork in another thread waits for it.

Both take locks of Python's and Numba's. A child would inherit those locked, but not the thread
that was going to release them.
"""


@cache
def _cpu_quota() -> int:
    return joblib.cpu_count()


def _forget_parent() -> None:
    """A forked child has none of its parent's calls, and may be pinned to fewer CPUs."""
    _callers.clear()
    _cpu_quota.cache_clear()
    if sys.version_info < (3, 12):
        _unlock_cached_properties()


def _unlock_cached_properties() -> None:
    """In Python 3.11 each has one lock for all instances, which a parent's thread may have held."""
    modules = [module for name, module in sys.modules.items() if name.startswith("gpustump.")]
    classes = [item for module in modules for item in vars(module).values() if isclass(item)]
    for owner in classes:
        for attribute in vars(owner).values():
            if isinstance(attribute, cached_property):
                vars(attribute)["lock"] = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)
    # The latest `before` runs first. So this waits before logging, which is imported above, takes
    # its own lock for the fork. Importing Numba needs that lock.
    os.register_at_fork(
        before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=no_fork.release
    )


def thread_count(n_jobs: int | None) -> int:
    """How many threads `n_jobs` stands for. None shares the CPUs among the calls under way."""
    if n_jobs is not None:
        return n_jobs if n_jobs > 0 else max(1, _cpu_quota() + 1 + n_jobs)
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    allowed = min(_cpu_quota(), int(limit)) if limit.isdecimal() else _cpu_quota()
    # A call that opens another, as a fit does to score, still occupies one thread.
    return max(1, allowed // len({*_callers.copy().values(), threading.get_ident()}))


class Threads:
    """Up to `count` threads, the caller's included. None starts until there is work for it."""

    def __init__(self, n_jobs: int | None) -> None:
        self.count = thread_count(n_jobs)
        self._n_jobs = n_jobs
        self._pool: ThreadPoolExecutor | None = None
        _callers[id(self)] = threading.get_ident()

    def submit(self, work: Callable[..., object], *arguments: object) -> Future[Any]:
        """Offer work to the other `count - 1` threads. The caller must be able to do without."""
        if self._pool is None:
            self._pool = ThreadPoolExecutor(max(1, self.count - 1), "gpustump")
        try:
            return self._pool.submit(work, *arguments)
        except RuntimeError as error:
            if "interpreter shutdown" not in str(error):
                raise
        # Pools take no work once the main thread has ended, though other threads run on.
        declined: Future[None] = Future()
        declined.set_result(None)
        return declined

    def map(
        self, work: Callable[[Item], Result], items: Iterable[Item], most: int | None = None
    ) -> list[Result]:
        """`work` of every item, in order, using at most `most` threads."""
        todo = list(items)
        n_threads = min(len(todo), most or self.count, self.count)
        if n_threads > 1:  # Other calls may have started since this one did.
            n_threads = min(n_threads, thread_count(self._n_jobs))
        if n_threads <= 1:
            return [work(item) for item in todo]

        results: dict[int, Result] = {}
        indices = iter(range(len(todo)))
        stop, turn = threading.Event(), threading.Lock()

        def next_index() -> int | None:
            with turn:  # Without the GIL, threads that share an iterator repeat and overrun it.
                return next(indices, None)

        def drain() -> None:
            try:
                while not stop.is_set() and (index := next_index()) is not None:
                    results[index] = work(todo[index])
            finally:  # After an error or Ctrl-C, the others finish only the item in hand.
                stop.set()

        others = [self.submit(drain) for _ in range(n_threads - 1)]
        try:
            drain()
        finally:  # The caller may free what the other threads use, so wait for those at work.
            others = [other for other in others if not other.cancel()]
            wait(others)
        for other in others:
            other.result()
        return [results[index] for index in range(len(todo))]

    def close(self) -> None:
        """Wait for the threads to end."""
        _callers.pop(id(self), None)
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
            self._pool = None

    def __del__(self) -> None:
        _callers.pop(id(self), None)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS to one thread, as its roundings may depend on their number.

    That limit is the whole process's, so it ends only with the last of several fits.
    """
    global _n_blas_users, _blas_limit
    with no_fork:
        if _n_blas_users == 0:
            _blas_limit = _thread_pools().limit(limits=1, user_api="blas")
        _n_blas_users += 1
    try:
        yield
    finally:
        with no_fork:
            _n_blas_users -= 1
            if _n_blas_users == 0:
                _blas_limit.restore_original_limits()


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
