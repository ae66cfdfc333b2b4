"""A fit outlives a worker, or else says why not, and either way leaves nothing behind."""

import gc
import os
import signal
import weakref
from itertools import count

import numpy as np
import pytest

from gpustump import AdaBoostClassifier
from tests.support.dask_tables import assert_same_model, da, dask, divided, numbers

pytestmark = pytest.mark.usefixtures("client")

X, Y = numbers(900, n_classes=3)
CUTS = [200, 450, 700]
MODEL = {"n_estimators": 12, "backend": "numpy"}


@pytest.fixture
def before_call(monkeypatch):
    """Has `act(connection)` run before the client's nth call to any shard."""
    from gpustump.cluster.shards import Connection

    def arrange(nth, act):
        send, calls = Connection.send, count(1)

        def interrupted(connection, *arguments):
            if next(calls) == nth:
                act(connection)
            send(connection, *arguments)

        monkeypatch.setattr(Connection, "send", interrupted)

    return arrange


@pytest.fixture
def kill(client):
    """Kills the process of a shard's worker, which is one that this module started."""
    return lambda connection: os.kill(client.run(os.getpid)[connection.worker], signal.SIGKILL)


def test_workers_killed_while_binning_and_while_boosting(client, before_call, kill):
    workers = set(client.nthreads())
    before_call(5, kill)
    before_call(30, kill)
    model = AdaBoostClassifier(**MODEL).fit(divided(X, CUTS), divided(Y, CUTS), np.arange(900))
    assert_same_model(model, AdaBoostClassifier(**MODEL).fit(X, Y, np.arange(900)))
    assert not workers <= set(client.nthreads())


def test_data_that_died_with_its_worker(client, before_call, kill):
    halves = zip(np.split(X, 2), client.nthreads(), strict=True)
    held = [client.scatter(half, workers=[worker]) for half, worker in halves]
    rows = da.concatenate([da.from_delayed(dask.delayed(x), (450, 5), float) for x in held])
    before_call(25, kill)
    with pytest.raises(RuntimeError, match="partitions of the data are gone"):
        AdaBoostClassifier(**MODEL).fit(rows, Y)
    client.cancel(held)  # The half that survives belongs to this test.


def test_data_that_is_different_when_computed_again(before_call, kill):
    noisy = divided(X, CUTS).map_blocks(lambda x: np.random.default_rng().normal(x), dtype=float)
    before_call(25, kill)
    with pytest.raises(RuntimeError, match=r"partition \d: it was lost .* has other rows now"):
        AdaBoostClassifier(**MODEL).fit(noisy, divided(Y, CUTS))


def test_an_update_whose_reply_was_lost_is_not_applied_twice(monkeypatch):
    from gpustump.cluster.shards import Connection

    receive, calls = Connection.receive, count()

    def unreliable(connection):
        reply = receive(connection)
        if next(calls) % 5 == 0:
            raise OSError("the connection was reset")
        return reply

    monkeypatch.setattr(Connection, "receive", unreliable)
    model = AdaBoostClassifier(**MODEL).fit(divided(X, CUTS), divided(Y, CUTS))
    assert_same_model(model, AdaBoostClassifier(**MODEL).fit(X, Y))


def test_a_call_that_always_fails_ends_the_fit(monkeypatch):
    def unreachable(*arguments):
        raise OSError("no route")

    monkeypatch.setattr("gpustump.cluster.shards.Connection.send", unreachable)
    with pytest.raises(RuntimeError, match="lost 8 times in a row") as caught:
        AdaBoostClassifier(**MODEL).fit(divided(X, CUTS), Y)
    assert str(caught.value.__cause__) == "no route"


def test_an_actor_that_is_dropped_unclosed_frees_its_rows_at_once():
    from gpustump.cluster.shards import Actor

    rows = X.copy()
    seen = weakref.ref(rows)
    gc.disable()
    try:
        Actor([[0, rows, Y]], n_jobs=1)
        del rows
        assert seen() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("nth", [1, 26])
def test_ctrl_c_leaves_nothing_though_its_traceback_is_kept(client, before_call, nth, request):
    before_call(nth, lambda connection: signal.raise_signal(signal.SIGINT))
    model = AdaBoostClassifier(**MODEL, n_jobs=2)
    with pytest.raises(KeyboardInterrupt) as request.node.kept_until_the_workers_are_checked:
        model.fit(divided(X, CUTS), divided(Y, CUTS))
    assert not hasattr(model, "classes_")


def test_an_error_that_cannot_be_copied_arrives_as_it_is():
    from gpustump.cluster.pieces import copy_to_raise

    class TwoArguments(Exception):
        def __init__(self, row, column):
            super().__init__(f"bad cell at {row}, {column}")

    class Reworded(Exception):
        def __init__(self, row):
            super().__init__(f"bad row {row}")

    assert str(copy_to_raise(TwoArguments(1, 2))) == "bad cell at 1, 2"
    assert str(copy_to_raise(Reworded(1))) == "bad row 1"
