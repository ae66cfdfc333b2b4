"""Gradient boosting's passes over the rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.backends import formulas
from gpustump.backends.backend import Bins
from gpustump.backends.columns import cached_columns
from gpustump.backends.gradient import Cells, Derivable, Derivatives, Step, Targets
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

    def add_and_sum(
        self, derivatives: Derivatives, step: Step | None, cells: Cells | None, outputs: Integers
    ) -> Floats:
        _, n_rows, n_bags = derivatives.changes.shape
        sums = np.zeros((len(outputs), 2, 0 if cells is None else cells.n_cells, n_bags))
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
