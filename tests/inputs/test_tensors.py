"""CuPy, PyTorch and JAX arrays, on the host and on a GPU."""

import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpustump.inputs.arrays import as_array
from gpustump.inputs.table import ColumnTable
from tests.support.models import fingerprint, fit, on_host, small_table

# JAX would otherwise take three quarters of the card at once.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

X, Y = small_table()
WEIGHTS = 1.0 + np.arange(len(Y)) % 3
DEVICES = ["cpu", pytest.param("gpu", marks=pytest.mark.card)]


def assert_same_as_numpy(table, labels, weights, on_gpu, **parameters):
    expected = fit(X, Y, WEIGHTS, rounds=4, **parameters)
    model = fit(table, labels, weights, rounds=4, backend="auto", **parameters)
    assert (model.backend_ == "cupy") == on_gpu
    assert fingerprint(model) == fingerprint(expected)
    scores = expected.decision_function(table)
    assert isinstance(scores, np.ndarray) != on_gpu
    assert_array_equal(on_host(scores), expected.decision_function(X))
    assert_array_equal(model.predict(X), expected.predict(table))
    assert model.score(table, labels, weights) == expected.score(X, Y, WEIGHTS)


def torch_tensors(device, dtype="float32"):
    torch = pytest.importorskip("torch")
    place = {"device": "cuda" if device == "gpu" else "cpu", "dtype": getattr(torch, dtype)}
    return [torch.tensor(array).to(**place) for array in (X, Y, WEIGHTS)]


@pytest.mark.parametrize("device", DEVICES)
class TestOtherLibraries:
    @pytest.mark.parametrize(
        "dtype", ["float64", "float32", "float16", "bfloat16", "int64", "uint8"]
    )
    def test_torch(self, device, dtype):
        assert_same_as_numpy(*torch_tensors(device, dtype), on_gpu=device == "gpu")

    def test_torch_tracking_gradients(self, device):
        tensors = [tensor.requires_grad_() * 1 for tensor in torch_tensors(device)]
        assert_same_as_numpy(*tensors, on_gpu=device == "gpu")

    def test_torch_strided(self, device):
        table, labels, weights = (t.repeat_interleave(2, 0) for t in torch_tensors(device))
        table = table.T.contiguous().T
        assert_same_as_numpy(table[1::2], labels[1::2], weights[1::2], on_gpu=device == "gpu")

    @pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int32"])
    def test_jax(self, device, dtype):
        jax = pytest.importorskip("jax")
        place = jax.devices(device)[0]
        arrays = [
            jax.device_put(a.astype(np.float32), place).astype(dtype) for a in (X, Y, WEIGHTS)
        ]
        assert_same_as_numpy(*arrays, on_gpu=device == "gpu")


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "i8", "u1"])
def test_cupy_types(cupy, dtype):
    assert_same_as_numpy(*(cupy.asarray(a.astype(dtype)) for a in (X, Y, WEIGHTS)), on_gpu=True)


def test_cupy_layouts(cupy):
    padded = cupy.asarray(np.repeat(np.repeat(X, 2, axis=0), 3, axis=1))
    backwards = cupy.asarray(X[::-1, ::-1].copy())
    for table in (padded[1::2, 2::3], backwards[::-1, ::-1], cupy.asarray(X.T.copy()).T):
        assert_same_as_numpy(table, Y, WEIGHTS, on_gpu=True)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
@pytest.mark.parametrize("listed", [[1], [0, 1, 2, 3]])
def test_cupy_with_listed_categories(cupy, dtype, listed):
    expected = fit(X // 20, Y, categorical_features=listed)
    table = cupy.asarray((X // 20).astype(dtype))
    model = fit(table, Y, backend="auto", categorical_features=listed)
    assert fingerprint(model) == fingerprint(expected)
    assert_array_equal(model.decision_function(table).get(), expected.decision_function(X // 20))


class Tensor:
    """Another library's array on a GPU. It refuses the exports that PyTorch refuses."""

    def __init__(self, cupy, values):
        self._cupy = cupy
        self._array = cupy.asarray(values)
        self.exported_to = []

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()

    def __dlpack__(self, stream, **options):
        if self._array.device.id != self._cupy.cuda.Device().id:
            raise BufferError("the tensor is on another device")
        if stream == 2:
            raise BufferError("per-thread default stream is not supported.")
        self.exported_to.append(stream)
        return self._array.__dlpack__(stream=stream, **options)


def test_any_library_that_speaks_dlpack(cupy):
    assert_same_as_numpy(*(Tensor(cupy, array) for array in (X, Y, WEIGHTS)), on_gpu=True)


@pytest.mark.emulator
class TestPerThreadDefaultStream:
    @pytest.fixture(autouse=True)
    def _per_thread(self, monkeypatch):
        monkeypatch.setenv("CUPY_CUDA_PER_THREAD_DEFAULT_STREAM", "1")

    @pytest.mark.parametrize("device", [0, 1])
    def test_tensors_are_fitted_and_scored(self, cupy, device):
        with cupy.cuda.Device(device):
            tensors = [Tensor(cupy, array) for array in (X, Y, WEIGHTS)]
        assert_same_as_numpy(*tensors, on_gpu=True)

    def test_the_producer_is_told_which_stream_must_wait(self, cupy):
        tensor = Tensor(cupy, X)
        as_array(tensor)
        with cupy.cuda.Stream.null:
            as_array(tensor)
        with cupy.cuda.Stream(non_blocking=True) as own:
            as_array(tensor)
        assert tensor.exported_to == [1, 1, own.ptr]


@pytest.mark.parametrize("host_backend", ["numpy", "numba"])
def test_a_cpu_backend_takes_a_table_from_the_gpu(cupy, host_backend):
    assert fingerprint(fit(cupy.asarray(X), Y, backend=host_backend)) == fingerprint(fit(X, Y))


@pytest.mark.filterwarnings("ignore:nothing could be learnt")
@pytest.mark.parametrize("listed", [[], [0]])
def test_a_model_that_uses_no_column_still_scores_on_the_gpu(cupy, listed):
    table = cupy.zeros((3, 1))
    model = fit(table, [0, 1, 1], backend="auto", categorical_features=listed)
    assert isinstance(model.predict_proba(table), cupy.ndarray)
    assert model.predict(table).tolist() == [1, 1, 1]


def test_subnormal_numbers_survive_widening_on_the_gpu(cupy):
    values = np.array([0, 1e-45, -1e-45, 1e-39, 1.2e-38, -3.5, np.inf, np.nan], np.float32)
    table = ColumnTable([cupy.asarray(values), cupy.zeros(len(values))], len(values))
    assert_array_equal(table.block(slice(None)).get()[:, 0], values.astype(np.float64))


def test_rare_values_beyond_the_sample_are_found_on_the_gpu(cupy):
    table = np.zeros((34_000, 2), np.float32)
    table[[3, 77, 150], 1] = 1e-45, -1e-45, np.nan
    y, weights = table[:, 1] > 0, np.arange(len(table)) != 5
    model = fit(cupy.asarray(table), y, weights, backend="auto")
    assert fingerprint(model) == fingerprint(fit(table, y, weights))
    assert_array_equal(model.predict(cupy.asarray(table)), y)
