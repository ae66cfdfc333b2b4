"""The loss of the validation rows, compiled."""

import math

import numpy as np
from numba.extending import register_jitable

from gpustump.backends import validation
from gpustump.backends.columns import cached_columns
from gpustump.backends.interface import Backend
from gpustump.backends.numba.compiler import inlined, run_compiled
from gpustump.backends.validation import LabelledRows, Tables, ValidationRows, loss_tables
from gpustump.data.arrays import Bytes, Floats, Integers

register_jitable(forceinline=True, error_model="numpy")(validation.interpolate)
_at_log_odds = inlined(validation.at_log_odds)
_logarithm = inlined(validation.logarithm)


class _Rows:
    def __init__(self, rows: LabelledRows) -> None:
        self._labels = rows.codes, rows.weights
        self._column = cached_columns(rows.bins, lambda feature: rows.bins.column(feature).copy())
        self._log_odds = np.zeros((rows.n_boosters, len(rows.codes)))
        self._totals = np.empty(len(rows.codes))

    def add_rounds(self, features: Integers, steps: Floats) -> Integers:
        used = np.unique(features)
        columns = np.array([self._column(feature) for feature in used.tolist()])
        stumps = columns, used.searchsorted(features), steps
        sums = np.empty(len(features), np.int64)
        state = self._log_odds, self._totals
        run_compiled(add_rounds, *stumps, *self._labels, loss_tables(), *state, sums)
        return sums


def open_rows(backend: Backend, rows: LabelledRows) -> ValidationRows:
    """See `open_validation_rows`."""
    return _Rows(rows)


def add_rounds(
    columns: Bytes,
    places: Integers,
    steps: Floats,
    codes: Integers,
    weights: Floats,
    tables: Tables,
    log_odds: Floats,
    totals: Floats,
    sums: Integers,
) -> None:
    """`ValidationRows.add_rounds`, where a stump's bins are `columns[places[round, booster]]`.

    Writes log_odds[booster, row] and sums[round]. `totals` is room for a number for each row.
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
            sums[round] = _many_class_loss(log_odds, codes, weights, tables, totals)


@inlined
def _two_class_loss(log_odds: Floats, codes: Integers, weights: Floats, tables: Tables) -> int:
    total = 0
    for row in range(len(codes)):
        own = log_odds[row] if codes[row] == 1 else -log_odds[row]
        total += int(_at_log_odds(tables.log_loss, own) * weights[row])
    return total


@inlined
def _many_class_loss(
    log_odds: Floats, codes: Integers, weights: Floats, tables: Tables, totals: Floats
) -> int:
    for row in range(len(codes)):
        totals[row] = 0.0
    for booster in range(len(log_odds)):
        for row in range(len(codes)):
            totals[row] += _at_log_odds(tables.sigmoid, log_odds[booster, row])
    total = 0
    for row in range(len(codes)):
        own = _at_log_odds(tables.sigmoid, log_odds[codes[row], row])
        mantissa, exponent = math.frexp(totals[row] / own)
        total += int(_logarithm(tables.log, mantissa, exponent) * weights[row])
    return total
