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


def test_others_begin_the_tasks_and_the_caller_takes_what_is_left():
    has_begun, caller_has_joined, caller = Event(), Event(), current_thread()

    def work(item):
        if item == "first":
            has_begun.set()
            assert caller_has_joined.wait(60)
        else:
            caller_has_joined.set()
        return item, current_thread() is caller

    with (
        closing(Threads(2)) as threads,
        closing(threads.start(work, ["first", "second"], 1)) as tasks,
    ):
        assert has_begun.wait(60)
        assert tasks.results() == [("first", False), ("second", True)]


def test_closing_tasks_waits_for_the_item_in_hand_and_starts_no_other():
    has_begun, is_closed, done = Event(), Event(), []

    def work(item):
        has_begun.set()
        done.append((item, is_closed.wait(0.3)))

    with closing(Threads(2)) as threads:
        tasks = threads.start(work, range(100), 1)
        assert has_begun.wait(60)
        tasks.close()
        is_closed.set()
    assert 1 <= len(done) < 100
    assert not any(ended_after_closing for _, ended_after_closing in done)


def test_an_error_on_another_thread_reaches_the_caller_with_the_results():
    has_begun = Event()

    def work(_):
        has_begun.set()
        raise MemoryError("no room")

    with closing(Threads(2)) as threads, closing(threads.start(work, [0], 1)) as tasks:
        assert has_begun.wait(60)
        with pytest.raises(MemoryError, match="no room"):
            tasks.results()
