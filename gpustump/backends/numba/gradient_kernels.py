"""The kernels of gradient boosting that read every row. Arrays are (outputs, rows, bags)."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import uint64
from numba.extending import register_jitable

from gpustump.backends import formulas
from gpustump.backends.numba.compiler import inlined
from gpustump.backends.numba.lanes import Bags, load, rint, store, widen
from gpustump.inputs.arrays import Bytes, Floats, Integers

_callable_in_kernels = register_jitable(forceinline=True, error_model="numpy")
_exp = _callable_in_kernels(formulas.exp)
_weighted = inlined(formulas.weighted)

_BLOCK_VALUES = 512  # of one output, whose scratch arrays stay in the first-level cache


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


def add_and_sum_rows(
    gradients: Any,
    hessians: Any,
    changes: Any,
    step_first: Bytes,
    step_second: Bytes,
    step_maps: Any,
    step_outputs: Integers,
    step_values: Any,
    first: Bytes,
    second: Bytes,
    maps: Any,
    outputs: Integers,
    sums: Floats,
    start: int,
    stop: int,
    bags: Bags,
) -> None:
    """Add a step to some rows' changes, and add their derivatives to sums[output, :, cell].

    `first` and `second` are the bins of a term's features, which `maps` turns into its cells.
    """
    rows = range(uint64(start), uint64(stop))
    for output in range(len(changes)):
        in_step, in_sums = _place_of(output, step_outputs), _place_of(output, outputs)
        gradient, hessian, change = gradients[output], hessians[output], changes[output]
        if in_sums < 0 and in_step >= 0:
            values = step_values[in_step]
            for row in rows:
                cell = _cell(step_first, step_second, step_maps, row)
                store(change, row, load(change, row, bags) + load(values, cell, bags))
        elif in_sums >= 0:
            values = step_values[in_step] if in_step >= 0 else change[:0]
            gradient_sums, hessian_sums = sums[in_sums, 0], sums[in_sums, 1]
            for row in rows:
                own_change = load(change, row, bags)
                if in_step >= 0:
                    cell = _cell(step_first, step_second, step_maps, row)
                    own_change = own_change + load(values, cell, bags)
                    store(change, row, own_change)
                own_hessian = load(hessian, row, bags)
                own_gradient = rint(load(gradient, row, bags) - own_hessian * own_change)
                cell = _cell(first, second, maps, row)
                store(gradient_sums, cell, load(gradient_sums, cell, bags) + widen(own_gradient))
                store(hessian_sums, cell, load(hessian_sums, cell, bags) + widen(own_hessian))


@inlined
def _place_of(output: int, outputs: Integers) -> int:
    for place in range(len(outputs)):
        if outputs[place] == output:
            return place
    return -1


@inlined
def _cell(first: Bytes, second: Bytes, maps: Any, row: int) -> int:
    if len(maps) == 1:
        return int(maps[0, first[row]])
    return int(maps[0, first[row]]) + int(maps[1, second[row]])
