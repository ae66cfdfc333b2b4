"""The kernel that takes stumps on one term's sums. Each bag is a lane of its vectors."""

from functools import cache
from typing import Any

import numba
import numpy as np
from numba import float64, int64, types

from gpustump.backends import formulas
from gpustump.backends.gradient import Regions, StumpRule, Stumps
from gpustump.backends.numba.compiler import compiled, inlined
from gpustump.backends.numba.lanes import Bags, full, load, store, where
from gpustump.inputs.arrays import Floats, Integers

_split_gain = inlined(formulas.split_gain)
_newton_step = inlined(formulas.newton_step)


def fit_stumps(sums: Floats, shape: tuple[int, int], regions: Regions, rule: StumpRule) -> Stumps:
    """See `FitStumps`."""
    n_bags = sums.shape[-1]
    values = np.zeros(sums.shape[1:])
    n_rounds, next_gain = _kernel(n_bags)(sums, *shape, *regions, rule, values, (0,) * n_bags)
    return Stumps(values, n_rounds, next_gain)


@cache
def _kernel(n_bags: int) -> Any:
    table = float64[:, :, ::1], int64, int64
    regions = int64[:, ::1], float64[:, ::1]
    rule = numba.typeof(StumpRule(0.0, 0.0, 0.0, 0.0, 0))
    signature = (*table, *regions, rule, float64[:, ::1], types.UniTuple(int64, n_bags))
    return compiled(take_stumps, *signature).get_overload(signature)  # This skips typing each call.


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
