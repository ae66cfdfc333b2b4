"""Taking stumps on one term's sums, for all bags at once."""

import numpy as np

from gpustump.backends.formulas import newton_step, split_gain
from gpustump.backends.gradient import Regions, StumpRule, Stumps
from gpustump.inputs.arrays import Floats, Integers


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
