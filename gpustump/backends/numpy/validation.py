"""The loss of the validation rows, in NumPy."""

import numpy as np

from gpustump.backends.columns import cached_columns
from gpustump.backends.validation import (
    LabelledRows,
    interpolate,
    logarithm,
    loss_tables,
    position_of,
)
from gpustump.inputs.arrays import Floats, Integers
from gpustump.inputs.table import row_slices

_BLOCK_CELLS = 1 << 14  # Enough to repay NumPy's calls, and few enough to stay in cache.


class NumpyValidationRows:
    def __init__(self, rows: LabelledRows) -> None:
        self._rows, self._tables = rows, loss_tables()
        self._column = cached_columns(rows.bins, lambda f: rows.bins.column(f).astype(np.intp))
        self._log_odds = np.zeros((rows.n_boosters, len(rows.codes)))
        self._signs = 2.0 * rows.codes - 1

    def add_rounds(self, features: Integers, steps: Floats) -> Integers:
        sums = np.zeros(len(features), np.int64)
        for rounds in row_slices(len(features), self._log_odds.size, _BLOCK_CELLS):
            history = self._add_steps(features[rounds], steps[rounds])
            n_boosters, n_rounds, n_rows = history.shape
            for rows in row_slices(n_rows, n_boosters * n_rounds, _BLOCK_CELLS):
                losses = self._losses(history[:, :, rows], rows) * self._rows.weights[rows]
                sums[rounds] += losses.astype(np.int64).sum(axis=1)
        return sums

    def _add_steps(self, features: Integers, steps: Floats) -> Floats:
        """The log odds after each of these rounds, (boosters, rounds, rows)."""
        n_boosters, n_rows = self._log_odds.shape
        history = np.empty((n_boosters, len(features), n_rows))
        for booster, latest in enumerate(self._log_odds):
            for round, feature in enumerate(features[:, booster].tolist()):
                step = steps[round, booster].take(self._column(feature))
                latest = np.add(latest, step, out=history[booster, round])
        self._log_odds = history[:, -1]
        return history

    def _losses(self, log_odds: Floats, rows: slice) -> Floats:
        """(rounds, rows), from the (boosters, rounds, rows) log odds of these rows."""
        if len(log_odds) == 1:
            return interpolate(self._tables.log_loss, position_of(log_odds[0] * self._signs[rows]))
        sigmoids = interpolate(self._tables.sigmoid, position_of(log_odds))
        codes = self._rows.codes[rows]
        own = sigmoids[codes, :, np.arange(len(codes))].T
        total = sum(sigmoids)  # Python's sum keeps to the kernels' order, and NumPy's may not.
        return logarithm(self._tables.log, total / own)
