import pytest


@pytest.fixture(autouse=True)
def _share_even_small_tables(monkeypatch):
    monkeypatch.setattr("gpustump.backends.numba.weights._CELLS_PER_THREAD", 10_000)
    monkeypatch.setattr("gpustump.backends.numpy.weights._CELLS_PER_THREAD", 10_000)


@pytest.fixture
def emulated(cupy):
    """The emulated card, whose work can be counted."""
    from tests.support.emulator import card

    card.reset()
    yield card
    card.reset()
