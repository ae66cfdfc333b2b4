"""Kernels that find each value's place among its feature's edges: binning and prediction."""

from typing import Any

import numpy as np
from numba import uint64

from gpustump.backends.numba.compiler import called, inlined
from gpustump.data.arrays import Bytes, Flags, Floats, Integers

_ROWS = 256  # at a time, so that their cells stay in the first-level cache
_FEW_EDGES = 48


@called
def _locate(
    block: Any,
    first: int,
    n_rows: int,
    column: int,
    edges: Any,
    start: int,
    stop: int,
    values: Any,
    bins: Any,
) -> bool:
    """Write the bins of some rows of one column, and say whether any was NaN."""
    n, n_edges = uint64(n_rows), stop - start
    for i in range(n):
        values[i] = block[uint64(first) + i, uint64(column)]
        bins[i] = 0
    if n_edges <= _FEW_EDGES:  # Vector comparisons with every edge.
        for e in range(start, stop):
            edge = edges[e]
            for i in range(n):
                bins[i] += values[i] > edge
    else:  # A binary search without branches, a level at a time so that the rows overlap.
        remaining = n_edges + 1
        while remaining > 1:
            half = remaining // 2
            base = uint64(start + half - 1)
            for i in range(n):
                bins[i] += half * (values[i] > edges[base + bins[i]])
            remaining -= half
    saw_missing = False
    for i in range(n):
        missing = values[i] != values[i]
        bins[i] = n_edges + 1 if missing else bins[i]
        saw_missing |= missing
    return saw_missing


def bin_block(block: Any, edges: Any, starts: Integers, by_row: Bytes) -> None:
    """Write by_row[row, feature] for a (rows, features) block."""
    values, bins = np.empty(_ROWS, block.dtype), np.empty(_ROWS, np.uint32)
    for first in range(0, len(block), _ROWS):
        n_rows = min(_ROWS, len(block) - first)
        for f in range(block.shape[1]):
            _locate(block, first, n_rows, f, edges, starts[f], starts[f + 1], values, bins)
            for i in range(uint64(n_rows)):
                by_row[uint64(first) + i, uint64(f)] = bins[i]


def score_block(
    block: Any,
    columns: Integers,
    edges: Any,
    starts: Integers,
    steps: Floats,
    intercept: Floats,
    scores: Floats,
    saw_missing: Flags,
) -> None:
    """Write scores[row, booster], adding the features in order, and flag those that held a NaN."""
    values, bins = np.empty(_ROWS, block.dtype), np.empty(_ROWS, np.uint32)
    n_boosters = uint64(len(intercept))
    for first in range(0, len(block), _ROWS):
        n_rows = min(_ROWS, len(block) - first)
        top = uint64(first)
        for i in range(uint64(n_rows)):
            for booster in range(n_boosters):
                scores[top + i, booster] = intercept[booster]
        for f in range(len(columns)):
            if _locate(
                block, first, n_rows, columns[f], edges, starts[f], starts[f + 1], values, bins
            ):
                saw_missing[f] = True
            _add_steps(scores, top, uint64(n_rows), steps, uint64(starts[f] + 2 * f), bins)


@inlined
def _add_steps(
    scores: Floats, top: int, n_rows: int, steps: Floats, offset: int, bins: Any
) -> None:
    if scores.shape[1] == 1:
        for i in range(n_rows):
            scores[top + i, 0] += steps[offset + bins[i], 0]
    else:
        for i in range(n_rows):
            for booster in range(uint64(scores.shape[1])):
                scores[top + i, booster] += steps[offset + bins[i], booster]


def transpose_block(by_row: Bytes, start: int, stop: int, by_feature: Bytes) -> None:
    """Copy these rows into by_feature[feature, row]."""
    for first in range(start, stop, _ROWS):
        for f in range(uint64(by_row.shape[1])):
            for row in range(uint64(first), uint64(min(first + _ROWS, stop))):
                by_feature[f, row] = by_row[row, f]


def contribute_block(
    block: Any,
    columns: Integers,
    edges: Any,
    starts: Integers,
    steps: Floats,
    features: Integers,
    parts: Floats,
    saw_missing: Flags,
) -> None:
    """Write parts[row, feature, booster] for the used features, and flag those that held a NaN."""
    values, bins = np.empty(_ROWS, block.dtype), np.empty(_ROWS, np.uint32)
    for first in range(0, len(block), _ROWS):
        n_rows = min(_ROWS, len(block) - first)
        for f in range(len(columns)):
            if _locate(
                block, first, n_rows, columns[f], edges, starts[f], starts[f + 1], values, bins
            ):
                saw_missing[f] = True
            _add_steps(
                parts[:, features[f]],
                uint64(first),
                uint64(n_rows),
                steps,
                uint64(starts[f] + 2 * f),
                bins,
            )
