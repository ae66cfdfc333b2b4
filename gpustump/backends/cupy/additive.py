"""The additive fit's passes over the rows, on the device."""

import math
from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from gpustump.backends.additive import Cells, Derivatives, Pass, Targets
from gpustump.backends.backend import Bins
from gpustump.backends.columns import cached_columns
from gpustump.backends.cupy.device import (
    CupyBins,
    kernel,
    resident_blocks,
    to_device,
    upload_together,
)
from gpustump.backends.cupy.kernels import ADDITIVE
from gpustump.binning.edges import MAX_BINS
from gpustump.inputs.arrays import Array, Floats, starts_of, to_host

_THREADS = 256  # THREADS in additive.cu
_ROWS_PER_THREAD = 16  # at least, to repay clearing and flushing a block's sums
_NULL = np.uint64(0)


class Loops:
    """`RowLoops`. Any number of passes take one upload, a launch each, and one download."""

    def __init__(self, bins: Bins) -> None:
        def read(feature: int) -> Array:
            if isinstance(bins, CupyBins):
                return bins.device_column(feature)
            return to_device(bins.column(feature))  # The host fills in a sparse column.

        self._column = cached_columns(bins, read)
        self._most_blocks = resident_blocks(kernel(ADDITIVE, "add_and_sum"), _THREADS)

    def upload(self, array: NDArray[Any]) -> Array:
        return to_device(array)

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return cupy.zeros(shape, dtype)

    def refresh(self, targets: Targets, scores: Array, derivatives: Derivatives) -> None:
        _, n_rows, n_bags = scores.shape
        loss = np.int64(targets.loss.cuda_number), np.float64(targets.loss.parameter)
        by_row = targets.values, targets.weights, targets.held_out_by
        arrays = scores, derivatives.gradients, derivatives.hessians, derivatives.changes
        arguments = (*loss, *by_row, *map(np.int64, scores.shape), *arrays)
        kernel(ADDITIVE, "refresh")((-(-n_rows * n_bags // _THREADS),), (_THREADS,), arguments)

    def add_and_sum(self, derivatives: Derivatives, passes: Sequence[Pass]) -> list[Floats]:
        n_outputs, n_rows, n_bags = derivatives.changes.shape
        tables = upload_together(*(table for each in passes for table in _tables(each, n_outputs)))
        shapes = [each.shape_of_sums(n_bags) for each in passes]
        starts = starts_of([math.prod(shape) for shape in shapes]).tolist()
        sums = cupy.zeros(starts[-1], np.int64)

        arrays = derivatives.gradients, derivatives.hessians, derivatives.changes
        n_blocks = min(self._most_blocks, -(-n_rows * n_bags // (_THREADS * _ROWS_PER_THREAD)))
        launch = kernel(ADDITIVE, "add_and_sum")
        for number, (step, cells, _) in enumerate(passes):
            places, step_maps, values, maps = tables[4 * number : 4 * number + 4]
            rows = (*arrays, np.int64(n_rows), np.int32(n_bags), places)
            to_add = (*self._cells(None if step is None else step.cells, step_maps), values)
            to_sum = (*self._cells(cells, maps), _NULL if cells is None else sums[starts[number] :])
            launch((n_blocks, n_outputs), (_THREADS,), (*rows, *to_add, *to_sum))

        on_host = to_host(sums).astype(np.float64) if sums.size else np.zeros(0)
        by_pass = np.split(on_host, starts[1:-1])
        return [own.reshape(shape) for own, shape in zip(by_pass, shapes, strict=True)]

    def _cells(self, cells: Cells | None, maps: Array) -> tuple[Any, ...]:
        if cells is None:
            return _NULL, _NULL, maps, np.int32(0)
        first, second = self._column(cells.features[0]), self._column(cells.features[-1])
        return first, second, maps, np.int32(cells.n_cells)


def _tables(each: Pass, n_outputs: int) -> tuple[NDArray[Any], ...]:
    """What the kernel reads of a pass: each output's places, the step, and the cells to sum by."""
    step, cells, outputs = each
    places = np.full((2, n_outputs), -1, np.int32)
    places[1, outputs] = np.arange(len(outputs))
    if step is None:
        return places, _both_maps(None), np.zeros(1, np.float32), _both_maps(cells)
    places[0, step.outputs] = np.arange(len(step.outputs))
    return places, _both_maps(step.cells), step.values, _both_maps(cells)


def _both_maps(cells: Cells | None) -> NDArray[np.int32]:
    maps = np.zeros((2, MAX_BINS), np.int32)
    if cells is not None:
        maps[: len(cells.maps)] = cells.maps
    return maps
