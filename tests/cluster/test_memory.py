"""A user's collection is freed as soon as they drop it, with no help from the garbage collector.

A persisted collection stays on the workers for as long as anything refers to it. A reference cycle
that holds one of a fit's frames holds its callers' frames too, and so the collection.
"""

import gc
import time
import weakref

import numpy as np
import pytest

from gpustump import AdaBoostClassifier
from tests.support.dask_tables import divided, numbers

X, Y = numbers(300)


@pytest.fixture(autouse=True)
def _no_garbage_collection(client):
    gc.disable()
    yield
    gc.enable()


def fit(rows, labels=Y):
    return AdaBoostClassifier(5, backend="numpy").fit(rows, labels)


def assert_freed_after(use, client):
    rows = client.persist(divided(X, [100]))
    use(rows)
    reference = weakref.ref(rows)
    del rows
    for _ in range(100):  # The client's own thread may be about to drop an error.
        if reference() is None:
            return
        time.sleep(0.1)
    pytest.fail("something still refers to the collection")


def test_after_waiting_for_slow_workers(client, monkeypatch):
    monkeypatch.setattr("gpustump.cluster.pieces.POLL_SECONDS", 0.001)
    assert_freed_after(lambda rows: fit(rows).score(rows, Y), client)


def test_after_recovering_from_a_failed_call(client, monkeypatch):
    from gpustump.cluster.shards import Connection

    send, has_failed = Connection.send, []

    def send_a_bad_call_once(connection, journal, question):
        send(connection, journal, question)
        if not has_failed:
            has_failed.append(True)
            connection._reply = connection._actor.answer(None)

    monkeypatch.setattr(Connection, "send", send_a_bad_call_once)
    assert_freed_after(fit, client)


def test_after_a_shard_refuses_the_labels(client):
    def fail_to_fit(rows):
        with pytest.raises(ValueError, match="partition"):
            fit(rows, np.where(Y, np.nan, 0))

    assert_freed_after(fail_to_fit, client)


def test_after_a_partition_cannot_be_computed(client):
    def fail_to_fit(rows):
        with pytest.raises(ZeroDivisionError):
            fit(rows.map_blocks(lambda block: 1 // 0, meta=X[:0]))

    assert_freed_after(fail_to_fit, client)
