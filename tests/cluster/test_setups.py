"""No client, no workers, rows on a GPU, and rows that start out on one worker."""

import subprocess
import sys
import threading
import time
import warnings
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpustump import AdaBoostClassifier
from tests.support.dask_tables import assert_same_model, dask, divided, numbers

X, Y = numbers(90)


def test_dask_is_imported_only_for_dask_input():
    code = (
        "import sys, gpustump;"
        "gpustump.AdaBoostClassifier().fit([[0], [1]], [0, 1]).score([[0]], [0]);"
        "print(*{'dask', 'distributed'} & set(sys.modules))"
    )
    root = Path(__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-c", code], cwd=root).split() == []


def test_fitting_needs_a_client_but_predicting_does_not():
    with pytest.raises(RuntimeError, match=r"no dask\.distributed Client is active"):
        AdaBoostClassifier().fit(divided(X, [40]), Y)
    model = AdaBoostClassifier(5).fit(X, Y)
    assert_array_equal(model.predict(divided(X, [40])).compute(), model.predict(X))


def test_a_cluster_with_no_workers(in_this_process):
    impatient = dask.config.set({"distributed.comm.timeouts.connect": "500ms"})
    with in_this_process(0), impatient, pytest.raises(RuntimeError, match="has had no workers"):
        AdaBoostClassifier().fit(divided(X, [40]), Y)


def set_paused(client, address, is_paused):
    """Pause or resume a worker, as its memory monitor would, and wait for the scheduler to know."""
    from distributed import Status

    status = Status.paused if is_paused else Status.running

    def set_status(dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = False  # It would else resume at once.
        dask_worker.status = status

    client.run(set_status, workers=[address])
    while client.cluster.scheduler.workers[address].status != status:
        time.sleep(0.01)


@pytest.mark.parametrize("moment", ["before the fit", "__init__", "receive"])
def test_a_fit_goes_on_when_one_worker_is_paused(in_this_process, monkeypatch, moment):
    """The pause comes first, or as the worker is given its shard, or once it has the shard."""
    from gpustump.cluster.shards import Connection

    with in_this_process(2) as client:
        pause = partial(set_paused, client, min(client.nthreads()), True)
        if moment == "before the fit":
            pause()
        else:
            method = getattr(Connection, moment)
            monkeypatch.setattr(Connection, moment, lambda *given: pause() or method(*given))
        model = AdaBoostClassifier(3).fit(divided(X, [20, 45, 70]), Y)
    assert_same_model(model, AdaBoostClassifier(3).fit(X, Y))


def test_a_fit_says_why_it_waits_when_every_worker_is_paused(in_this_process, monkeypatch):
    monkeypatch.setattr("gpustump.cluster.pieces._BRIEF_PAUSE_SECONDS", 0)
    messages = []
    with in_this_process(1) as client, warnings.catch_warnings(action="always"):
        [worker] = client.nthreads()

        def resume(message, *where):
            messages.append(str(message))
            set_paused(client, worker, False)

        warnings.showwarning = resume
        set_paused(client, worker, True)
        model = AdaBoostClassifier(3).fit(divided(X, [40]), Y)
    assert f"{worker}, which are paused for lack of memory" in messages[0]
    assert_same_model(model, AdaBoostClassifier(3).fit(X, Y))


def test_a_client_that_closes_in_the_middle_of_a_fit(in_this_process, monkeypatch):
    with in_this_process(1) as client:
        closing = "gpustump.adaboost.boosters.ClusterWeights.reweight"
        monkeypatch.setattr(closing, lambda *update: client.close())
        with pytest.raises(RuntimeError, match="Client has closed"):
            AdaBoostClassifier().fit(divided(X, [40]), Y)


def test_a_fit_outlasts_the_schedulers_idle_timeout(in_this_process, monkeypatch):
    from gpustump.adaboost.boosters import ClusterWeights

    reweight = ClusterWeights.reweight
    with in_this_process(1) as client:
        scheduler = client.cluster.scheduler

        def slow_round(*update):
            scheduler.idle_since, scheduler.idle_timeout = None, 1.5
            time.sleep(2.5)
            scheduler.idle_timeout = None
            reweight(*update)

        monkeypatch.setattr(ClusterWeights, "reweight", slow_round)
        model = AdaBoostClassifier(1).fit(divided(X, [40]), Y)
        assert scheduler.status.name == "running"
        assert not [thread for thread in threading.enumerate() if "gpustump" in thread.name]
    assert_same_model(model, AdaBoostClassifier(1).fit(X, Y))


@pytest.mark.emulator
def test_partitions_on_a_gpu_are_trained_on_and_scored_there(in_this_process):
    import cupy

    table = np.column_stack((X, np.arange(90) % 3))
    model, alone = (AdaBoostClassifier(4, categorical_features=[5]) for _ in range(2))
    rows, labels = (
        divided(x, [20, 20, 70]).map_blocks(cupy.asarray, meta=cupy.asarray(x[:0]))
        for x in (table, Y)
    )
    with in_this_process(1):
        model.fit(rows, labels)
    # The emulator's arrays cannot be pickled, so these stay in this thread.
    scores = model.decision_function(rows).compute(scheduler="sync")
    assert model.backend_ == "cupy"
    assert_same_model(model, alone.fit(table, Y))
    assert_array_equal(scores.get(), alone.decision_function(table))


@pytest.mark.emulator
def test_a_worker_trains_on_the_device_that_holds_its_partitions(in_this_process):
    import cupy

    def to_second_device(block):
        with cupy.cuda.Device(1):
            return cupy.asarray(block)

    rows = divided(X, [20, 20, 70]).map_blocks(to_second_device, meta=cupy.asarray(X[:0]))
    with in_this_process(1):
        model = AdaBoostClassifier(4).fit(rows, Y)
    assert_same_model(model, AdaBoostClassifier(4).fit(X, Y))


def test_rows_move_only_to_even_out_the_workers():
    from gpustump.cluster.shards import share_out

    pieces = [SimpleNamespace(number=number, n_rows=10) for number in range(6)]
    holders = [["a"], ["a"], ["a"], ["a"], ["b"], ["gone"]]
    given = share_out(pieces, holders, {"a": 0, "b": 10, "c": 0, "full": 50})
    numbers = {worker: [piece.number for piece in own] for worker, own in given.items()}
    assert numbers == {"a": [0, 1, 2], "b": [4], "c": [3, 5]}
