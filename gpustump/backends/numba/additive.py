"""The additive fit on the CPU: its passes over the rows, and the stumps on one term's sums.

Arrays of rows are (outputs, rows, bags). Each bag is a lane of the kernels' vectors.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import float32, float64, int64, types, uint8, uint16, uint64
from numba.extending import register_jitable
from numpy.typing import NDArray

from gpustump.backends import formulas
from gpustump.backends.additive import Cells, Derivatives, Pass, Regions, StumpRule, Stumps, Targets
from gpustump.backends.backend import Bins
from gpustump.backends.columns import cached_columns
from gpustump.backends.numba.compiler import compiled, inlined
from gpustump.backends.numba.intrinsics import (
    Bags,
    aligned_zeros,
    full,
    load,
    rint,
    store,
    where,
    widen,
)
from gpustump.backends.threads import Threads
from gpustump.inputs.arrays import Bytes, Floats, Integers

_ROWS_PER_THREAD = 50_000  # times the outputs. A pass over fewer is quicker than sharing it.

_BY_BAG = float32[:, :, ::1]
_DERIVATIVES = (_BY_BAG,) * 3
_CELLS = uint8[::1], uint8[::1], uint16[:, ::1]


_callable_in_kernels = register_jitable(forceinline=True, error_model="numpy")
_exp = _callable_in_kernels(formulas.exp)
_weighted = inlined(formulas.weighted)

_BLOCK_VALUES = 512  # of one output, whose scratch arrays stay in the first-level cache


_split_gain = inlined(formulas.split_gain)
_newton_step = inlined(formulas.newton_step)


@cache
def _refresh_kernel(derivatives: Callable[..., Any], is_softmax: bool) -> Any:
    targets = float64, float64[::1], float64[::1], uint8[::1]
    signature = (*targets, float64[:, :, ::1], *_DERIVATIVES, int64, int64)
    return compiled(refresh_for(derivatives, is_softmax), *signature)


@cache
def _add_kernel(n_bags: int) -> Any:
    step = (*_CELLS, int64[::1], _BY_BAG)
    return _for_bags(add_to_rows, n_bags, _BY_BAG, *step, int64, int64)


@cache
def _sum_kernel(n_bags: int) -> Any:
    sums = (*_CELLS, int64[::1], float64[:, :, :, ::1])
    return _for_bags(sum_rows, n_bags, *_DERIVATIVES, *sums, int64, int64)


def _for_bags(kernel: Callable[..., Any], n_bags: int, *arguments: Any) -> Any:
    """The kernel for so many bags, in the form that does not look at each call's types."""
    signature = (*arguments, types.UniTuple(int64, n_bags))
    return compiled(kernel, *signature).get_overload(signature)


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

    def add_and_sum(self, derivatives: Derivatives, passes: Sequence[Pass]) -> list[Floats]:
        _, n_rows, n_bags = derivatives.changes.shape
        add, add_up, bags = _add_kernel(n_bags), _sum_kernel(n_bags), (0,) * n_bags
        arrays = derivatives.gradients, derivatives.hessians, derivatives.changes

        def work(rows: tuple[int, int]) -> list[Floats]:
            all_sums = [aligned_zeros(each.shape_of_sums(n_bags)) for each in passes]
            for (step, cells, outputs), sums in zip(passes, all_sums, strict=True):
                if step is not None:
                    values = step.outputs, np.ascontiguousarray(step.values, np.float32)
                    add(derivatives.changes, *self._read(step.cells), *values, *rows, bags)
                if cells is not None:
                    add_up(*arrays, *self._read(cells), outputs, sums, *rows, bags)
            return all_sums

        n_outputs = sum(max(1, len(each.outputs)) for each in passes)
        totals, *others = self._threads.map(work, self._stretches(n_rows, n_outputs))
        for other in others:
            for total, sums in zip(totals, other, strict=True):
                total += sums
        return totals

    def _read(self, cells: Cells) -> tuple[Any, ...]:
        return self._column(cells.features[0]), self._column(cells.features[-1]), cells.maps

    def _stretches(self, n_rows: int, values_per_row: int) -> list[tuple[int, int]]:
        n_parts = max(1, min(self._threads.count, n_rows * values_per_row // _ROWS_PER_THREAD))
        return [(n_rows * i // n_parts, n_rows * (i + 1) // n_parts) for i in range(n_parts)]


def refresh_for(derivatives: Callable[..., Any], is_softmax: bool) -> Callable[..., None]:
    """The kernel for one loss."""
    _callable_in_kernels(derivatives)

    def refresh_rows(
        parameter: float,
        targets: Floats,
        weights: Floats,
        held_out_by: Bytes,
        scores: Floats,
        gradients: Any,
        hessians: Any,
        changes: Any,
        start: int,
        stop: int,
    ) -> None:
        """Move the changes of some rows into their scores, and write their derivatives.

        Each loop runs over a flat block of rows and bags, so that the compiler can vectorise it.
        """
        n_outputs, _, n_bags = scores.shape
        height = _BLOCK_VALUES // n_bags
        target, weight = np.empty(_BLOCK_VALUES), np.empty(_BLOCK_VALUES)
        shares = np.empty((n_outputs + 2, _BLOCK_VALUES))
        for first in range(start, stop, height):
            last = min(first + height, stop)
            size = uint64((last - first) * n_bags)
            for row in range(first, last):
                for bag in range(n_bags):
                    place = uint64((row - first) * n_bags + bag)
                    target[place] = targets[uint64(row)]
                    weight[place] = 0.0 if held_out_by[uint64(row)] == bag else weights[uint64(row)]
            for output in range(n_outputs):
                score, change = _flat(scores, output, first), _flat(changes, output, first)
                for i in range(size):
                    score[i] += change[i]
                    change[i] = 0
            if is_softmax:
                _write_shares(scores, first, size, shares)

            for output in range(n_outputs):
                score, share, total = (
                    _flat(scores, output, first),
                    shares[output],
                    shares[n_outputs],
                )
                gradient, hessian = _flat(gradients, output, first), _flat(hessians, output, first)
                for i in range(size):
                    if is_softmax:
                        is_class = 1.0 * (target[i] == output)
                        slope, curvature = derivatives(is_class, share[i] / total[i], parameter)
                    else:
                        slope, curvature = derivatives(target[i], score[i], parameter)
                    gradient[i], hessian[i] = _weighted(slope, curvature, weight[i])

    return refresh_rows


@inlined
def _flat(array: Any, output: int, first_row: int) -> Any:
    return array[output, first_row:].reshape(-1)


@inlined
def _write_shares(scores: Floats, first_row: int, size: int, shares: Floats) -> None:
    """Write each class's exp(score - top score), and then their total. The last row is scratch."""
    n_outputs = len(scores)
    total, top = shares[n_outputs], shares[n_outputs + 1]
    for i in range(size):
        total[i], top[i] = 0.0, -np.inf
    for output in range(n_outputs):
        score = _flat(scores, output, first_row)
        for i in range(size):
            top[i] = max(top[i], score[i])
    for output in range(n_outputs):
        score, share = _flat(scores, output, first_row), shares[output]
        for i in range(size):
            share[i] = _exp(score[i] - top[i])
            total[i] += share[i]


def add_to_rows(
    changes: Any,
    first: Bytes,
    second: Bytes,
    maps: Any,
    outputs: Integers,
    step: Any,
    start: int,
    stop: int,
    bags: Bags,
) -> None:
    """Add step[place, cell] to some rows' changes, for the output at each place.

    `first` and `second` are the bins of a term's features, which `maps` turns into its cells.
    """
    for place in range(len(outputs)):
        change, values = changes[outputs[place]], step[place]
        for row in range(uint64(start), uint64(stop)):
            cell = _cell(first, second, maps, row)
            store(change, row, load(change, row, bags) + load(values, cell, bags))


def sum_rows(
    gradients: Any,
    hessians: Any,
    changes: Any,
    first: Bytes,
    second: Bytes,
    maps: Any,
    outputs: Integers,
    sums: Floats,
    start: int,
    stop: int,
    bags: Bags,
) -> None:
    """Add some rows' derivatives to sums[place, :, cell], for the output at each place."""
    for place in range(len(outputs)):
        output, gradient_sums, hessian_sums = outputs[place], sums[place, 0], sums[place, 1]
        gradient, hessian, change = gradients[output], hessians[output], changes[output]
        for row in range(uint64(start), uint64(stop)):
            own_hessian = load(hessian, row, bags)
            own_gradient = rint(load(gradient, row, bags) - own_hessian * load(change, row, bags))
            cell = _cell(first, second, maps, row)
            store(gradient_sums, cell, load(gradient_sums, cell, bags) + widen(own_gradient))
            store(hessian_sums, cell, load(hessian_sums, cell, bags) + widen(own_hessian))


@inlined
def _cell(first: Bytes, second: Bytes, maps: Any, row: int) -> int:
    if len(maps) == 1:
        return int(maps[0, first[row]])
    return int(maps[0, first[row]]) + int(maps[1, second[row]])


def fit_stumps(sums: Floats, shape: tuple[int, int], regions: Regions, rule: StumpRule) -> Stumps:
    """See `FitStumps`."""
    n_bags = sums.shape[-1]
    values = np.zeros(sums.shape[1:])
    n_rounds, next_gain = _stump_kernel(n_bags)(sums, *shape, *regions, rule, values, (0,) * n_bags)
    return Stumps(values, n_rounds, next_gain)


@cache
def _stump_kernel(n_bags: int) -> Any:
    table = float64[:, :, ::1], int64, int64
    regions = int64[:, ::1], float64[:, ::1]
    rule = numba.typeof(StumpRule(0.0, 0.0, 0.0, 0.0, 0))
    return _for_bags(take_stumps, n_bags, *table, *regions, rule, float64[:, ::1])


def take_stumps(
    sums: Floats,
    n_rows: int,
    n_columns: int,
    bounds: Integers,
    priorities: Floats,
    rule: StumpRule,
    values: Floats,
    bags: Bags,
) -> tuple[int, float]:
    """Add the stumps to `values`, and take them off the gradients in `sums[0]`."""
    gradients, hessians, n_bags = sums[0], sums[1], len(bags)
    corners = np.empty(((n_rows + 1) * (n_columns + 1), n_bags))
    region_hessians = np.empty((len(bounds), n_bags))
    chosen = np.empty((6, n_bags))  # each bag's region's four bounds, its number, and its gain

    all_hessian = _sum_corners(hessians, n_rows, n_columns, corners, bags)
    for region in range(len(bounds)):
        store(region_hessians, region, _sum_region(corners, n_columns, bounds, region, bags))

    n_rounds, next_gain = 0, 0.0
    while n_rounds < rule.most_stumps:
        all_gradient = _sum_corners(gradients, n_rows, n_columns, corners, bags)
        unsplit = all_gradient * _newton_step(all_gradient, all_hessian, rule.smoothing)
        best_gain = best = best_gradient = best_hessian = full(0.0, bags)
        for region in range(len(bounds)):
            gradient = _sum_region(corners, n_columns, bounds, region, bags)
            hessian = load(region_hessians, region, bags)
            gain = _split_gain(gradient, hessian, all_gradient, all_hessian, rule.smoothing)
            gain = (gain - unsplit) * load(priorities, region, bags)
            is_better = gain > best_gain
            best_gain, best = where(is_better, gain, best_gain), where(is_better, region, best)
            best_gradient = where(is_better, gradient, best_gradient)
            best_hessian = where(is_better, hessian, best_hessian)

        store(chosen, 4, best)
        store(chosen, 5, best_gain)
        next_gain = 0.0
        for bag in range(n_bags):
            next_gain = max(next_gain, chosen[5, bag])
            for side in range(4):
                chosen[side, bag] = bounds[int(chosen[4, bag]), side]
        if next_gain <= rule.least_gain:
            break

        takes = best_gain > rule.least_gain
        inside = where(takes, _output(best_gradient, best_hessian, rule), 0.0)
        outside = _output(all_gradient - best_gradient, all_hessian - best_hessian, rule)
        outside = where(takes, outside, 0.0)
        top, bottom = load(chosen, 0, bags), load(chosen, 1, bags)
        left, right = load(chosen, 2, bags), load(chosen, 3, bags)
        for row in range(n_rows):
            if_in_columns = where((top <= row) & (bottom > row), inside, outside)
            for column in range(n_columns):
                cell = row * n_columns + column
                stump = where((left <= column) & (right > column), if_in_columns, outside)
                store(values, cell, load(values, cell, bags) + stump)
                moved = stump * load(hessians, cell, bags)
                store(gradients, cell, load(gradients, cell, bags) - moved)
        n_rounds += 1
    return n_rounds, next_gain


@inlined
def _sum_corners(table: Floats, n_rows: int, n_columns: int, corners: Floats, bags: Bags) -> Any:
    """Write the sum of the cells above and left of each corner, and return the sum of all."""
    zero, width = full(0.0, bags), n_columns + 1
    for corner in range(width):
        store(corners, corner, zero)
    for row in range(n_rows):
        along_row = zero
        store(corners, (row + 1) * width, zero)
        for column in range(n_columns):
            along_row = along_row + load(table, row * n_columns + column, bags)
            above = row * width + column + 1
            store(corners, above + width, load(corners, above, bags) + along_row)
    return load(corners, n_rows * width + n_columns, bags)


@inlined
def _sum_region(corners: Floats, n_columns: int, bounds: Integers, region: int, bags: Bags) -> Any:
    top, bottom = bounds[region, 0] * (n_columns + 1), bounds[region, 1] * (n_columns + 1)
    left, right = bounds[region, 2], bounds[region, 3]
    to_bottom = load(corners, bottom + right, bags) - load(corners, bottom + left, bags)
    to_top = load(corners, top + right, bags) - load(corners, top + left, bags)
    return to_bottom - to_top


@inlined
def _output(gradient: Any, hessian: Any, rule: StumpRule) -> Any:
    output = rule.learning_rate * _newton_step(gradient, hessian, rule.smoothing)
    output = where(output > rule.largest_output, rule.largest_output, output)
    return where(output > -rule.largest_output, output, -rule.largest_output)
