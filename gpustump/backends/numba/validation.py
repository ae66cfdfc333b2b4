"""The loss of the validation rows, compiled."""

import numpy as np
from numba.extending import register_jitable

from gpustump.backends import validation
from gpustump.backends.columns import cached_columns
from gpustump.backends.numba.compiler import inlined, run_compiled
from gpustump.backends.validation import LabelledRows, Tables, loss_tables
from gpustump.inputs.arrays import Bytes, Floats, Integers

_interpolate = register_jitable(forceinline=True, error_model="numpy")(validation.interpolate)
_position_of = inlined(validation.position_of)
_logarithm = inlined(validation.logarithm)


class NumbaValidationRows:
    def __init__(self, rows: LabelledRows) -> None:
        self._labels = rows.codes, rows.weights
        self._column = cached_columns(rows.bins, lambda feature: rows.bins.column(feature).copy())
        self._log_odds = np.zeros((rows.n_boosters, len(rows.codes)))
        self._scratch = np.empty((2, len(rows.codes)))

    def add_rounds(self, features: Integers, steps: Floats) -> Integers:
        used = np.unique(features)
        columns = np.array([self._column(feature) for feature in used.tolist()])
        stumps = columns, used.searchsorted(features), steps
        sums = np.empty(len(features), np.int64)
        state = self._log_odds, self._scratch
        run_compiled(add_rounds, *stumps, *self._labels, loss_tables(), *state, sums)
        return sums


def add_rounds(
    columns: Bytes,
    places: Integers,
    steps: Floats,
    codes: Integers,
    weights: Floats,
    tables: Tables,
    log_odds: Floats,
    scratch: Floats,
    sums: Integers,
) -> None:
    """`ValidationRows.add_rounds`, where a stump's bins are `columns[places[round, booster]]`.

    Writes log_odds[booster, row] and sums[round]. `scratch` is (2, rows).
    """
    n_boosters, n_rows = log_odds.shape
    for round in range(len(sums)):
        for booster in range(n_boosters):
            bins, step = columns[places[round, booster]], steps[round, booster]
            for row in range(n_rows):
                log_odds[booster, row] += step[bins[row]]
        if n_boosters == 1:
            sums[round] = _two_class_loss(log_odds[0], codes, weights, tables)
        else:
            sums[round] = _many_class_loss(log_odds, codes, weights, tables, scratch)


@inlined
def _two_class_loss(log_odds: Floats, codes: Integers, weights: Floats, tables: Tables) -> int:
    total = 0
    for row in range(len(codes)):
        own = log_odds[row] if codes[row] == 1 else -log_odds[row]
        total += int(_interpolate(tables.log_loss, _position_of(own)) * weights[row])
    return total


@inlined
def _many_class_loss(
    log_odds: Floats, codes: Integers, weights: Floats, tables: Tables, scratch: Floats
) -> int:
    """Arithmetic has loops of its own, apart from the look-ups, so that it can be vectorised."""
    rows, totals, positions = range(len(codes)), scratch[0], scratch[1]
    for row in rows:
        totals[row] = 0.0
    for booster in range(len(log_odds)):
        for row in rows:
            positions[row] = _position_of(log_odds[booster, row])
        for row in rows:
            totals[row] += _interpolate(tables.sigmoid, positions[row])
    for row in rows:
        totals[row] /= _interpolate(tables.sigmoid, _position_of(log_odds[codes[row], row]))
    total = 0
    for row in rows:
        total += int(_logarithm(tables.log, totals[row]) * weights[row])
    return total
