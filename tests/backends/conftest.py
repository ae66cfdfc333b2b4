import pytest


@pytest.fixture(autouse=True)
def _share_even_small_tables(monkeypatch):
    monkeypatch.setattr("gpustump.backends.numba.weights._CELLS_PER_THREAD", 10_000)
    monkeypatch.setattr("gpustump.backends.numpy.weights._CELLS_PER_THREAD", 10_000)
