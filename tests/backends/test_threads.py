"""The pool of threads."""

from contextlib import closing
from threading import Barrier, Event, current_thread

import pytest

from gpustump.backends.threads import Threads


def test_every_item_is_done_exactly_once():
    """Only a Python without the GIL is likely to hand one item to two threads."""
    items = list(range(5000))
    with closing(Threads(4)) as threads:
        for _ in range(100):
            done = []
            threads.map(done.append, items)
            assert sorted(done) == items


def test_work_that_occupies_every_thread_may_itself_use_the_pool():
    both_started = Barrier(2, timeout=60)
    with closing(Threads(2)) as threads:

        def multiples(factor):
            both_started.wait()
            return threads.map(lambda number: factor * number, [1, 2, 3])

        assert threads.map(multiples, [1, 10]) == [[1, 2, 3], [10, 20, 30]]


def test_an_error_reaches_the_caller_only_once_the_other_threads_have_finished():
    both_started, caller_has_failed, finished = Barrier(2, timeout=60), Event(), []
    caller = current_thread()

    def work(_):
        both_started.wait()
        if current_thread() is caller:
            raise KeyboardInterrupt
        finished.append(not caller_has_failed.wait(0.1))

    with closing(Threads(2)) as threads:
        with pytest.raises(KeyboardInterrupt):
            threads.map(work, range(2))
        caller_has_failed.set()
    assert finished == [True]


def test_an_error_on_another_thread_reaches_the_caller():
    both_started, caller = Barrier(2, timeout=60), current_thread()

    def work(_):
        both_started.wait()
        if current_thread() is not caller:
            raise MemoryError("no room")

    with closing(Threads(2)) as threads, pytest.raises(MemoryError, match="no room"):
        threads.map(work, range(2))
