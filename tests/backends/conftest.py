import pytest


@pytest.fixture(autouse=True)
def _share_even_small_tables(monkeypatch):
    monkeypatch.setattr("gpustump.backends.numba.adaboost._CELLS_PER_THREAD", 10_000)
    monkeypatch.setattr("gpustump.backends.numpy.adaboost._CELLS_PER_THREAD", 10_000)


@pytest.fixture(params=["interpreted", "compiled"])
def gpu_rounds(request, cupy, monkeypatch):
    """Each way in which the host may choose a GPU fit's stumps."""
    compiles = request.param == "compiled"
    monkeypatch.setattr("gpustump.backends.cupy.adaboost.compiles_gpu_rounds", lambda _: compiles)
