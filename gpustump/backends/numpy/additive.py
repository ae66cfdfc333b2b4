"""The additive fit in NumPy: its passes over the rows, and the stumps on one term's sums."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.backends import formulas
from gpustump.backends.additive import (
    Cells,
    Derivable,
    Derivatives,
    Pass,
    Regions,
    StumpRule,
    Stumps,
    Targets,
)
from gpustump.backends.backend import Bins
from gpustump.backends.columns import cached_columns
from gpustump.backends.formulas import newton_step, split_gain
from gpustump.backends.threads import Threads
from gpustump.inputs.arrays import Floats, Integers
from gpustump.inputs.table import row_slices

_BLOCK_VALUES = 1 << 16  # A block's temporaries stay in cache.


class Loops:
    """`RowLoops`, a block of rows at a time."""

    def __init__(self, bins: Bins, threads: Threads) -> None:
        self._column = cached_columns(bins, lambda feature: bins.column(feature).copy())
        self._threads = threads

    def upload(self, array: NDArray[Any]) -> NDArray[Any]:
        return array

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
        return np.zeros(shape, dtype)

    def refresh(self, targets: Targets, scores: Floats, derivatives: Derivatives) -> None:
        n_outputs, n_rows, n_bags = scores.shape

        def refresh_block(rows: slice) -> None:
            scores[:, rows] += derivatives.changes[:, rows]
            derivatives.changes[:, rows] = 0
            trains = targets.held_out_by[rows, None] != np.arange(n_bags)
            weights = targets.weights[rows, None] * trains
            gradients, hessians = _derivatives(
                targets.loss, targets.values[rows, None], scores[:, rows]
            )
            gradients, hessians = formulas.weighted(gradients, hessians, weights)
            derivatives.gradients[:, rows], derivatives.hessians[:, rows] = gradients, hessians

        self._threads.map(refresh_block, row_slices(n_rows, n_outputs * n_bags, _BLOCK_VALUES))

    def add_and_sum(self, derivatives: Derivatives, passes: Sequence[Pass]) -> list[Floats]:
        return [self._make_pass(derivatives, each) for each in passes]

    def _make_pass(self, derivatives: Derivatives, each: Pass) -> Floats:
        _, n_rows, n_bags = derivatives.changes.shape
        step, cells, outputs = each
        sums = np.zeros(each.shape_of_sums(n_bags))
        for rows in row_slices(n_rows, n_bags, _BLOCK_VALUES):
            if step is not None:
                cell_of_row = self._cell_of_row(step.cells, rows)
                for output, values in zip(step.outputs, step.values, strict=True):
                    derivatives.changes[output, rows] += values.take(cell_of_row, axis=0)
            if cells is None:
                continue
            slots = (self._cell_of_row(cells, rows)[:, None] * n_bags + np.arange(n_bags)).ravel()
            for output, own_sums in zip(outputs, sums, strict=True):
                hessians = derivatives.hessians[output, rows]
                moved = hessians * derivatives.changes[output, rows]
                gradients = np.rint(derivatives.gradients[output, rows] - moved)
                for total, values in zip(own_sums, (gradients, hessians), strict=True):
                    total += np.bincount(slots, values.ravel(), total.size).reshape(total.shape)
        return sums

    def _cell_of_row(self, cells: Cells, rows: slice) -> Integers:
        axes = zip(cells.features, cells.maps.astype(np.int64), strict=True)
        return np.sum([own.take(self._column(feature)[rows]) for feature, own in axes], axis=0)


def _derivatives(loss: Derivable, values: Floats, scores: Floats) -> tuple[Any, Any]:
    if loss.link.name == "softmax":
        is_class = values == np.arange(len(scores))[:, None, None]
        values, scores = is_class * 1.0, formulas.softmax(scores)
    return loss.derivatives(values, scores, loss.parameter)


def fit_stumps(sums: Floats, shape: tuple[int, int], regions: Regions, rule: StumpRule) -> Stumps:
    """See `FitStumps`."""
    gradients, hessians = sums.reshape(2, *shape, -1)
    bags = np.arange(sums.shape[-1])
    rows, columns = np.arange(shape[0])[:, None, None], np.arange(shape[1])[:, None]
    hessian, all_hessian = sum_regions(hessians, regions.bounds)
    values = np.zeros(gradients.shape)
    n_rounds, next_gain = 0, 0.0
    while n_rounds < rule.most_stumps:
        gradient, all_gradient = sum_regions(gradients, regions.bounds)
        unsplit = all_gradient * newton_step(all_gradient, all_hessian, rule.smoothing)
        gains = split_gain(gradient, hessian, all_gradient, all_hessian, rule.smoothing)
        gains = (gains - unsplit) * regions.priorities
        best = gains.argmax(axis=0)
        next_gain = max(float(gains.max()), 0.0)
        if next_gain <= rule.least_gain:
            break

        takes = gains[best, bags] > rule.least_gain
        own_gradient, own_hessian = gradient[best, bags], hessian[best, bags]
        inside = _output(own_gradient, own_hessian, rule) * takes
        outside = _output(all_gradient - own_gradient, all_hessian - own_hessian, rule) * takes
        top, bottom, left, right = regions.bounds[best].T
        in_region = (top <= rows) & (rows < bottom) & (left <= columns) & (columns < right)
        stump = np.where(in_region, inside, outside)
        values += stump
        gradients -= stump * hessians
        n_rounds += 1
    return Stumps(values.reshape(sums.shape[1:]), n_rounds, next_gain)


def sum_regions(table: Floats, bounds: Integers) -> tuple[Floats, Floats]:
    """The sum of a (rows, columns, ...) table over each region, and over all its cells."""
    corners = np.zeros((table.shape[0] + 1, table.shape[1] + 1, *table.shape[2:]))
    corners[1:, 1:] = table.cumsum(axis=1).cumsum(axis=0)
    top, bottom, left, right = bounds.T
    to_bottom = corners[bottom, right] - corners[bottom, left]
    to_top = corners[top, right] - corners[top, left]
    return to_bottom - to_top, corners[-1, -1]


def _output(gradient: Floats, hessian: Floats, rule: StumpRule) -> Floats:
    output = rule.learning_rate * newton_step(gradient, hessian, rule.smoothing)
    return output.clip(-rule.largest_output, rule.largest_output)
