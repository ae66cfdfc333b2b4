"""How the CuPy backend treats the device: its limits, memory and streams, and a round's cost."""

import numpy as np
import pytest
from scipy import sparse

from gpustump import AdaBoostClassifier
from gpustump.backends.cupy.kernels import update_shape


def make_problem(n_rows=3000, n_features=40, n_classes=2):
    X = np.random.default_rng(0).normal(size=(n_rows, n_features)).astype(np.float32)
    return X, (X[:, :n_classes] + X[:, -n_classes:]).argmax(axis=1)


def fit(X, y, n_estimators=6, backend="cupy"):
    return AdaBoostClassifier(n_estimators, backend=backend).fit(X, y)


@pytest.fixture
def emulated(cupy):
    """The emulated card, whose work can be counted."""
    from tests.support.emulator import card

    card.reset()
    yield card
    card.reset()


@pytest.fixture
def pool(cupy):
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    return pool


@pytest.mark.parametrize("kib", [48, 64, 99, 227])
def test_any_shared_memory_limit_gives_the_same_model(cupy, monkeypatch, kib):
    limit = min(cupy.cuda.Device().attributes["MaxSharedMemoryPerBlockOptin"], kib << 10)
    shape = update_shape(limit, 40)
    assert shape.shared_bytes <= limit
    monkeypatch.setattr("gpustump.backends.cupy.adaboost.update_shape", lambda *_: shape)
    assert fit(*make_problem()).stumps_ == fit(*make_problem(), backend="numpy").stumps_


@pytest.mark.emulator
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_round_is_two_launches_and_one_wait_for_all_classes(
    emulated, gpu_rounds, container, n_classes
):
    X, y = make_problem(2000, 9, n_classes)
    counters = "kernel_launches", "synchronisations", "allocations", "array_operations"

    def count(n_rounds):
        emulated.reset_counters()
        AdaBoostClassifier(n_rounds, algorithm="real", backend="cupy").fit(container(X), y)
        return np.array([getattr(emulated, counter) for counter in counters])

    assert (count(15) - count(5)).tolist() == [2 * 10, 10, 0, 0]


@pytest.mark.emulator
def test_the_card_holds_under_80_bytes_a_row_of_28_features(emulated, monkeypatch):
    X, y = make_problem(100_000, 28)
    monkeypatch.setattr("gpustump.adaboost.sample.SAMPLE_ROWS", 1000)
    monkeypatch.setattr("gpustump.backends.cupy.device._HOST_BLOCK_BYTES", 1 << 16)
    emulated.memory_limit = emulated.bytes_in_use + 80 * len(X)  # so 250M rows take under 20 GB
    assert AdaBoostClassifier(1, backend="cupy", n_jobs=1).fit(X, y).n_estimators_ == 1


@pytest.mark.emulator
def test_work_goes_to_the_device_of_the_input(emulated, cupy):
    X, y = make_problem(300, 5)
    with cupy.cuda.Device(1):
        on_second = cupy.asarray(X)
    emulated.reset_counters()
    assert fit(on_second, cupy.asarray(y)).predict_proba(on_second).device.id == 1
    assert {launch.device_id for launch in emulated.launches} == {1}
    assert cupy.cuda.Device().id == 0


@pytest.mark.emulator
def test_weights_may_be_on_another_device_than_the_table(emulated, cupy):
    X, y = make_problem(300, 5)
    weights = np.linspace(0, 2, 300, dtype=np.float32)
    with cupy.cuda.Device(1):
        on_second = cupy.asarray(weights)
    on_card = AdaBoostClassifier(3).fit(cupy.asarray(X), y, on_second)
    on_host = AdaBoostClassifier(3, backend="numpy").fit(X, y, weights)
    assert np.array_equal(on_card.decision_function(X), on_host.decision_function(X))


@pytest.mark.emulator
@pytest.mark.parametrize("name", ["numpy", "numba"])
def test_a_cpu_backend_reads_a_device_that_is_not_current(emulated, cupy, name):
    X, y = make_problem(300, 5)
    with cupy.cuda.Device(1):
        on_second = cupy.asarray(X.round().astype(np.int64))
    assert fit(on_second, y, backend=name).decision_function(on_second).device.id == 1


@pytest.mark.emulator
def test_host_input_goes_to_the_current_device_and_stream(emulated, cupy):
    with cupy.cuda.Device(1), cupy.cuda.Stream(non_blocking=True) as stream:
        emulated.reset_counters()
        fit(*make_problem(300, 5))
    assert {launch.device_id for launch in emulated.launches} == {1}
    assert {launch.stream for launch in emulated.launches if launch.name == "scan"} == {stream}


def test_a_stream_chosen_by_use_stays_current(cupy):
    stream = cupy.cuda.Stream(non_blocking=True).use()
    try:
        fit(*make_problem(300, 5))
        assert cupy.cuda.get_current_stream().ptr == stream.ptr
    finally:
        cupy.cuda.Stream.null.use()


def test_a_stream_that_does_not_block_gives_the_same_scores(cupy):
    X, y = make_problem()
    with cupy.cuda.Stream(non_blocking=True):
        on_device = cupy.asarray(X) * 2
        scores = fit(on_device, cupy.asarray(y)).decision_function(on_device).get()
    assert np.array_equal(scores, fit(X * 2, y, backend="numpy").decision_function(X * 2))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_fit_leaves_nothing_on_the_device(pool, container):
    X, y = make_problem()
    before = pool.total_bytes()
    model = fit(container(X), y)
    model.predict(container(X))
    assert pool.total_bytes() <= before


@pytest.mark.parametrize("place", ["host", "card"])
def test_labels_weights_and_held_out_rows_leave_the_device_too(cupy, pool, place):
    given = [*make_problem(), np.linspace(0, 2, 3000)]
    if place == "card":
        given = [cupy.asarray(array) for array in given]
    before = pool.total_bytes()
    AdaBoostClassifier(3, early_stopping=True, backend="cupy").fit(*given)
    assert pool.total_bytes() <= before


def test_running_out_of_memory_names_the_need_and_spoils_no_later_fit(pool):
    X, y = make_problem(20_000)
    before = pool.used_bytes()
    pool.set_limit(pool.total_bytes() + (1 << 20))
    try:
        with pytest.raises(MemoryError, match=r"needs 2\.6 MiB.*backend='numba'") as caught:
            fit(X, y)
    finally:
        pool.set_limit(0)
    assert caught.traceback  # still held, as a notebook would hold it
    assert pool.used_bytes() <= before
    assert fit(X[:500], y[:500]).n_estimators_ == 6


@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError])
def test_an_error_in_a_launch_ends_the_fit(gpu_rounds, pool, monkeypatch, error):
    from gpustump.backends.cupy.adaboost import CupyScanner

    scan, n_scans = CupyScanner.scan, []

    def failing(scanner, scales):
        n_scans.append(1)
        if len(n_scans) == 3:
            raise error("the third scan")
        return scan(scanner, scales)

    monkeypatch.setattr(CupyScanner, "scan", failing)
    before = pool.used_bytes()
    with pytest.raises(error, match="the third scan"):
        fit(*make_problem(300, 5))
    assert len(n_scans) == 3
    assert pool.used_bytes() <= before


@pytest.mark.card
def test_cells_past_two_to_the_31_are_reached(cupy):
    n_rows = 80_000_000
    X, y = cupy.zeros((n_rows, 28), np.float32), np.zeros(n_rows, bool)
    X[-5:, -1], y[-5:] = 1, True
    model = fit(X, y)
    assert (model.stumps_[-1].feature, model.stumps_[-1].error) == (27, 0)
    assert np.array_equal(model.predict(X), y)
