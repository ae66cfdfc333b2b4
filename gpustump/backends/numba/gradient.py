"""Gradient boosting's passes over the rows, shared among threads."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import float32, float64, int64, types, uint8, uint16
from numpy.typing import NDArray

from gpustump.backends.backend import Bins
from gpustump.backends.columns import cached_columns
from gpustump.backends.gradient import Cells, Derivatives, Step, Targets
from gpustump.backends.numba import gradient_kernels
from gpustump.backends.numba.compiler import compiled
from gpustump.backends.numba.lanes import aligned_zeros
from gpustump.backends.threads import Threads
from gpustump.binning.edges import MAX_BINS
from gpustump.inputs.arrays import Floats, Integers

_ROWS_PER_THREAD = 50_000  # times the outputs. A pass over fewer is quicker than sharing it.

_DERIVATIVES = (float32[:, :, ::1],) * 3
_CELLS = uint8[::1], uint8[::1], uint16[:, ::1]
_NO_CELLS = np.empty(0, np.uint8), np.empty(0, np.uint8), np.empty((0, MAX_BINS), np.uint16)
_NO_OUTPUTS, _NO_VALUES = np.empty(0, np.int64), np.empty((0, 0, 0), np.float32)


@cache
def _refresh_kernel(derivatives: Callable[..., Any], is_softmax: bool) -> Any:
    targets = float64, float64[::1], float64[::1], uint8[::1]
    signature = (*targets, float64[:, :, ::1], *_DERIVATIVES, int64, int64)
    return compiled(gradient_kernels.refresh_for(derivatives, is_softmax), *signature)


@cache
def _sum_kernel(n_bags: int) -> Any:
    step = (*_CELLS, int64[::1], float32[:, :, ::1])
    sums = (*_CELLS, int64[::1], float64[:, :, :, ::1])
    signature = (*_DERIVATIVES, *step, *sums, int64, int64, types.UniTuple(int64, n_bags))
    return compiled(gradient_kernels.add_and_sum_rows, *signature).get_overload(signature)


class Loops:
    """`RowLoops`. Each thread takes a stretch of the rows, and has sums of its own."""

    def __init__(self, bins: Bins, threads: Threads) -> None:
        self._column = cached_columns(bins, lambda feature: bins.column(feature).copy())
        self._threads = threads

    def upload(self, array: NDArray[Any]) -> NDArray[Any]:
        return np.require(array, requirements=["C", "W", "A"])

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
        return aligned_zeros(shape, dtype)

    def refresh(self, targets: Targets, scores: Floats, derivatives: Derivatives) -> None:
        loss = targets.loss
        kernel = _refresh_kernel(loss.derivatives, loss.link.name == "softmax")
        by_row = targets.values, targets.weights, targets.held_out_by
        arrays = scores, derivatives.gradients, derivatives.hessians, derivatives.changes
        n_outputs, n_rows, n_bags = scores.shape
        stretches = self._stretches(n_rows, n_outputs * n_bags)
        self._threads.map(lambda rows: kernel(loss.parameter, *by_row, *arrays, *rows), stretches)

    def add_and_sum(
        self, derivatives: Derivatives, step: Step | None, cells: Cells | None, outputs: Integers
    ) -> Floats:
        _, n_rows, n_bags = derivatives.changes.shape
        kernel, bags = _sum_kernel(n_bags), (0,) * n_bags
        arrays = derivatives.gradients, derivatives.hessians, derivatives.changes
        to_add: tuple[Any, ...] = (*_NO_CELLS, _NO_OUTPUTS, _NO_VALUES)
        if step is not None:
            values = np.ascontiguousarray(step.values, np.float32)
            to_add = (*self._read(step.cells), step.outputs, values)
        to_sum = _NO_CELLS if cells is None else self._read(cells)
        shape = len(outputs), 2, 0 if cells is None else cells.n_cells, n_bags

        def work(rows: tuple[int, int]) -> Floats:
            sums = aligned_zeros(shape)
            kernel(*arrays, *to_add, *to_sum, outputs, sums, *rows, bags)
            return sums

        first, *others = self._threads.map(work, self._stretches(n_rows, max(1, len(outputs))))
        for other in others:
            first += other
        return first

    def _read(self, cells: Cells) -> tuple[Any, ...]:
        return self._column(cells.features[0]), self._column(cells.features[-1]), cells.maps

    def _stretches(self, n_rows: int, values_per_row: int) -> list[tuple[int, int]]:
        n_parts = max(1, min(self._threads.count, n_rows * values_per_row // _ROWS_PER_THREAD))
        return [(n_rows * i // n_parts, n_rows * (i + 1) // n_parts) for i in range(n_parts)]
