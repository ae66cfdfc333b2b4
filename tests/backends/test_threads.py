"""The pool of threads."""

from contextlib import closing
from threading import Barrier

from gpustump.backends.threads import Threads


def test_work_that_occupies_every_thread_may_itself_use_the_pool():
    both_started = Barrier(2, timeout=60)
    with closing(Threads(2)) as threads:

        def multiples(factor):
            both_started.wait()
            return threads.map(lambda number: factor * number, [1, 2, 3])

        assert threads.map(multiples, [1, 10]) == [[1, 2, 3], [10, 20, 30]]
