"""What each kind of work costs the emulated card: launches, waits, and bytes sent to the host."""

import re

import numpy as np
import pytest
from scipy import sparse

from gpustump import AdaBoostClassifier, AdditiveRegressor
from gpustump.backends.adaboost import Span
from gpustump.backends.additive import Cells, Derivatives, Pass, Step
from gpustump.backends.backend import ValidationSet
from gpustump.backends.choice import open_backend
from gpustump.backends.cupy.kernels import all_sources
from gpustump.binning.edges import MAX_BINS, Edges
from gpustump.inputs.table import ArrayTable, SparseTable

pytestmark = pytest.mark.emulator

X = np.random.default_rng(0).normal(size=(500, 4)).round(1)
Y = (X.sum(axis=1) + np.random.default_rng(1).normal(size=500) > 0).astype(np.int64)
EDGES = Edges.join([np.arange(-1.5, 2)] * 4)


@pytest.fixture
def emulated(cupy):
    from tests.support.emulator import card

    card.reset_counters()
    return card


def traffic(card):
    """The launches, waits and bytes to the host since the last call."""
    counts = card.kernel_launches, card.synchronisations, card.bytes_to_host
    card.reset_counters()
    return counts


def test_the_sanitizers_script_launches_every_kernel(emulated):
    from ci.every_kernel import run_every_kernel

    run_every_kernel(n_rows=131, n_features=4)
    code = "".join(source.code() for source in all_sources())
    kernels = re.findall(r"__global__ void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)\(", code)
    assert len(kernels) == code.count("__global__")
    assert {launch.name for launch in emulated.launches} == set(kernels)


def test_sparse_binning_is_one_launch_and_nothing_comes_back(emulated):
    matrix = sparse.csr_array(X)
    with open_backend("cupy", 1) as backend:
        traffic(emulated)
        bins = backend.bin(SparseTable(matrix), EDGES)
        assert traffic(emulated) == (1, 1, 0)
        bins.take(np.arange(500)[::-1]).weigh([Span(0, 200, 500, 500)], None, np.ones((1, 2)))
        assert traffic(emulated) == (0, 0, 0)  # The entries are reordered on the card.


@pytest.mark.parametrize("table", [ArrayTable(X), SparseTable(sparse.csr_array(X))])
@pytest.mark.parametrize("n_boosters", [1, 3])
def test_validating_a_batch_is_one_upload_one_launch_and_one_wait(emulated, table, n_boosters):
    with open_backend("cupy", 1) as backend:
        labelled = ValidationSet(backend.bin(table, EDGES), Y, np.ones(500), n_boosters)
        rows = backend.validation_loss(labelled)
        traffic(emulated)
        rows.add_rounds(np.zeros((9, n_boosters), np.int64), np.ones((9, n_boosters, MAX_BINS)))
        assert emulated.array_operations == 1
        assert traffic(emulated) == (1, 1, 9 * 8)


def test_early_stopping_brings_one_number_a_round_to_the_host(emulated):
    def bytes_to_host(**validation):
        model = AdaBoostClassifier(6, early_stopping=bool(validation), backend="cupy")
        assert model.fit(X, Y, **validation).n_estimators_ == 6
        return traffic(emulated)[2]

    bytes_to_host()  # The first fit also probes the card.
    assert bytes_to_host(X_val=X, y_val=Y) - bytes_to_host() == 6 * 8


def test_additive_passes_share_one_wait_and_return_only_their_sums(emulated):
    cells = Cells((0,), np.arange(MAX_BINS, dtype=np.uint16)[None], 6)
    outputs, n_bags = np.arange(2), 3
    step = Step(cells, outputs, np.ones((2, 6, n_bags), np.float32))
    with open_backend("cupy", 1) as backend:
        loops = backend.row_loops(backend.bin(ArrayTable(X), EDGES))
        derivatives = Derivatives(*(loops.zeros((2, 500, n_bags), np.float32) for _ in range(3)))
        traffic(emulated)
        sums = loops.add_and_sum(derivatives, [Pass(step, cells, outputs)] * 3)
        assert traffic(emulated) == (3, 1, 3 * sums[0].nbytes)
        loops.add_and_sum(derivatives, [Pass(step)])
        assert traffic(emulated) == (1, 0, 0)


@pytest.mark.parametrize("n_held", [3, 6])
def test_an_additive_pass_launches_the_blocks_that_the_card_holds(emulated, monkeypatch, n_held):
    monkeypatch.setattr(emulated, "blocks_per_multiprocessor", n_held)
    cells = Cells((0,), np.arange(MAX_BINS, dtype=np.uint16)[None], 6)
    with open_backend("cupy", 1) as backend:
        loops = backend.row_loops(backend.bin(ArrayTable(np.tile(X, (32, 1))), EDGES))
        derivatives = Derivatives(*(loops.zeros((1, 16_000, 8), np.float32) for _ in range(3)))
        loops.add_and_sum(derivatives, [Pass(None, cells, np.arange(1))])
    assert emulated.launches[-1].grid[0] == n_held * emulated.multiprocessors


def test_an_additive_fit_does_not_wait_for_every_term(emulated, monkeypatch):
    from gpustump.backends.cupy.additive import Loops

    random = np.random.default_rng(0)
    wide = random.integers(4, size=(1000, 24))
    y = wide.sum(axis=1) + random.normal(size=1000)
    waits, terms, add_and_sum = [], [], Loops.add_and_sum

    def counted(loops, derivatives, passes):
        traffic(emulated)
        sums = add_and_sum(loops, derivatives, passes)
        waits.append(traffic(emulated)[1])
        terms.append(sum(each.cells is not None for each in passes))
        return sums

    monkeypatch.setattr(Loops, "add_and_sum", counted)
    AdditiveRegressor(smoothness=0, n_bags=1, max_rounds=100, backend="cupy").fit(wide, y)
    assert max(terms) == 24 * 23 // 2  # All the pairs are ranked with one wait.
    assert 3 * sum(waits) < sum(terms) - max(terms)
