"""Every backend's loops for gradient boosting, against plain statements of each."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpustump.additive.losses import REGRESSION_LOSSES, Loss
from gpustump.backends.additive import (
    Cells,
    Derivatives,
    Pass,
    Regions,
    Step,
    StumpRule,
    Targets,
)
from gpustump.backends.choice import open_backend
from gpustump.binning.edges import Edges
from gpustump.inputs.table import ArrayTable
from tests.support import naive_additive
from tests.support.models import on_host

N_ROWS = 700
BINS = np.random.default_rng(0).integers(200, size=(N_ROWS, 2))
LOSSES = {name: Loss.for_numbers(name, 1.5, 0.8) for name in REGRESSION_LOSSES}
LOSSES |= {"logistic": Loss.for_classes(2), "softmax": Loss.for_classes(3)}


@pytest.fixture
def loops(backend):
    with open_backend(backend, 2) as opened:
        edges = Edges.join([np.arange(199) + 0.5] * 2)
        yield opened.row_loops(opened.bin(ArrayTable(BINS * 1.0), edges))


def single():
    return Cells((1,), np.arange(256, dtype=np.uint16)[None] % 200, 200), BINS[:, 1]


def pair():
    groups = np.arange(256, dtype=np.uint16) // 5 % 40
    return Cells((0, 1), np.array([40 * groups, groups]), 1600), BINS // 5 @ [40, 1]


@pytest.mark.parametrize("loss", LOSSES)
def test_a_refresh_takes_the_derivatives_of_the_rows_that_each_bag_trains_on(loops, loss):
    random, n_outputs = np.random.default_rng(1), 3 if loss == "softmax" else 1
    y = random.integers(2 if loss == "logistic" else 3, size=N_ROWS) * 1.0
    weights, held_out_by = (
        2**30 * random.random(N_ROWS),
        random.integers(9, size=N_ROWS, dtype="u1"),
    )
    before, changes = random.normal(size=(2, n_outputs, N_ROWS, 8))
    changes = changes.astype(np.float32)

    scores = loops.upload(before.copy())
    derivatives = Derivatives(*(loops.upload(changes.copy()) for _ in range(3)))
    targets = Targets(LOSSES[loss], *map(loops.upload, (y, weights, held_out_by)))
    loops.refresh(targets, scores, derivatives)

    assert_array_equal(on_host(scores), before + changes)
    assert not on_host(derivatives.changes).any()
    for bag in range(8):
        expected = naive_additive.derivatives(loss, y, (before + changes)[..., bag])
        found = on_host(derivatives.gradients)[..., bag], on_host(derivatives.hessians)[..., bag]
        assert_allclose(found, expected * weights * (held_out_by != bag), rtol=1e-6, atol=4)


@pytest.mark.parametrize("n_bags", [1, 8])
@pytest.mark.parametrize(("stepped", "summed"), [(single, pair), (pair, single)])
def test_a_pass_adds_a_step_and_sums_what_is_then_left(loops, n_bags, stepped, summed):
    random = np.random.default_rng(2)
    shape = 4, N_ROWS, n_bags
    gradients = random.integers(-(2**34), 2**34, shape).astype(np.float32)
    hessians = random.integers(2**34, size=shape).astype(np.float32)
    (step_cells, step_cell), (cells, cell) = stepped(), summed()
    values = random.normal(size=(2, step_cells.n_cells, n_bags)).astype(np.float32)
    step, outputs = Step(step_cells, np.array([0, 2]), values), np.array([2, 3])

    changes = np.zeros(shape, np.float32)
    derivatives = Derivatives(*map(loops.upload, (gradients, hessians, changes.copy())))
    _, sums = loops.add_and_sum(derivatives, [Pass(step), Pass(step, cells, outputs)])

    changes[step.outputs] = 2 * values[:, step_cell]
    assert_array_equal(on_host(derivatives.changes), changes)
    expected = np.zeros(sums.shape)
    for own, output in zip(expected, outputs, strict=True):
        np.add.at(own[0], cell, np.rint(gradients - hessians * changes)[output].astype(float))
        np.add.at(own[1], cell, hessians[output].astype(float))
    assert_array_equal(sums, expected)


@pytest.mark.parametrize("host", ["numpy", "numba"])
@pytest.mark.parametrize("least_gain", [0.0, 3.0])
def test_each_bag_takes_its_best_region_round_after_round(host, least_gain):
    random, shape = np.random.default_rng(3), (5, 4)
    sums = np.array([3 * random.normal(size=(20, 8)), 1 + random.random((20, 8))])
    bounds = np.array([[0, r, c, 4] for r in range(1, 5) for c in range(1, 4)] + [[2, 4, 1, 2]])
    rows, columns = np.divmod(np.arange(20), 4)
    masks = [(a <= rows) & (rows < b) & (c <= columns) & (columns < d) for a, b, c, d in bounds]

    expected = np.zeros((20, 8))
    for bag in range(8):
        gradient, hessian = sums[..., bag]
        for _ in range(6):
            left = gradient - hessian * expected[:, bag]
            gain, outputs = naive_additive.best_stump(masks, left, hessian, smoothing=2.0)
            expected[:, bag] += (0.3 * outputs).clip(-0.4, 0.4) * (gain > least_gain)

    regions, rule = (
        Regions(bounds, np.ones((len(bounds), 8))),
        StumpRule(least_gain, 0.3, 2.0, 0.4, 6),
    )
    with open_backend(host, 1) as backend:
        stumps = backend.stump_fitter()(sums, shape, regions, rule)
    assert_allclose(stumps.values, expected, atol=1e-12)
