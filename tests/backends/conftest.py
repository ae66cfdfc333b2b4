import pytest


@pytest.fixture(autouse=True)
def _share_even_small_tables(monkeypatch):
    monkeypatch.setattr("gpustump.backends.numba.weights._CELLS_PER_THREAD", 10_000)
    monkeypatch.setattr("gpustump.backends.numpy.weights._CELLS_PER_THREAD", 10_000)


@pytest.fixture(params=["interpreted", "compiled"])
def gpu_rounds(request, cupy, monkeypatch):
    """Each way in which the host may choose a GPU fit's stumps."""
    compiles = request.param == "compiled"
    monkeypatch.setattr("gpustump.backends.cupy.scanner.compiles_gpu_rounds", lambda _: compiles)
