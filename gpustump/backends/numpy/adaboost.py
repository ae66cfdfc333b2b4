"""AdaBoost in NumPy: row weights, the cost of every split, and the validation loss."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import pairwise
from threading import Lock

import numpy as np
from scipy import sparse

from gpustump.backends.adaboost import (
    LIGHTEST_WEIGHT,
    Profile,
    Span,
    StumpCriterion,
    interpolate,
    is_exponential,
    lay_out_weights,
    logarithm,
    loss_tables,
    position_of,
)
from gpustump.backends.backend import ValidationSet
from gpustump.backends.bins import DenseBins, SparseBins, with_zero_bins
from gpustump.backends.columns import cached_columns
from gpustump.backends.splits import Candidates
from gpustump.inputs.arrays import Bytes, Floats, Integers
from gpustump.inputs.table import row_slices

_BLOCK_ROWS = 1 << 16  # Bounds the temporary arrays, and keeps them in cache.
_BLOCK_CELLS = 1 << 19
_CELLS_PER_THREAD = 1 << 20
_MOST_THREADS = 4  # More would only wait for the interpreter.

_VALIDATION_BLOCK_CELLS = 1 << 14  # Enough to repay NumPy's calls, and few enough to stay in cache.


class HostScanner:
    """Scans the histograms that `read()` gives, (boosters, 2, bins)."""

    def __init__(
        self, read: Callable[[], Integers], candidates: Candidates, criterion: StumpCriterion
    ) -> None:
        self._read = read
        self._exponential = is_exponential(criterion)
        self._offsets = offsets = candidates.offsets
        n_bins = np.diff(offsets)
        features = np.arange(len(n_bins)).repeat(n_bins)  # of each bin
        ordered = np.repeat(~candidates.nominal, n_bins)
        self._penalties = np.where(candidates.allowed[:, 0] & ordered, 0.0, np.inf)
        self._missing_left = np.flatnonzero(candidates.allowed[:, 1] & ordered)
        self._missing_bins = offsets[features[self._missing_left] + 1] - 1
        self._smoothing = candidates.smoothing
        self._directions: Floats | None = None
        if candidates.directions is not None:
            self._directions = candidates.directions.astype(np.float64)

        # The categories that have a branch to themselves, and the features that they belong to.
        self._alone = np.flatnonzero(candidates.allowed[:, 0] & ~ordered)
        self._nominal, self._first_alone, self._owners = np.unique(
            features[self._alone], return_index=True, return_inverse=True
        )

    def scan(self, scales: Sequence[Sequence[float]]) -> Floats:
        self._histograms = self._read()
        self._costs = np.full((len(self._histograms), 2 * self._offsets[-1]), np.inf)
        for histogram, own_scales, costs in zip(self._histograms, scales, self._costs, strict=True):
            self._cost_candidates(histogram, own_scales, costs)
        return np.minimum.reduceat(self._costs, 2 * self._offsets[:-1], axis=1)

    def profile(self, booster: int, feature: int) -> Profile:
        start, stop = self._offsets[feature : feature + 2].tolist()
        return Profile(
            self._histograms[booster, :, start:stop], self._costs[booster, 2 * start : 2 * stop]
        )

    def constrain(self, bin: int, direction: int) -> None:
        assert self._directions is not None
        self._directions[bin] = direction

    def close(self) -> None:
        """There are no threads to let go of."""

    def _cost_candidates(self, histogram: Integers, scales: Sequence[float], costs: Floats) -> None:
        """Write the cost of each allowed candidate in costs[2 * bin + side]."""
        # Every feature's bins add up to the same total. Taking that off each feature's first bin
        # restarts one running sum.
        total = histogram[:, : self._offsets[1]].sum(axis=1, keepdims=True)
        below = histogram.copy()
        below[:, self._offsets[1:-1]] -= total
        np.add.accumulate(below, axis=1, out=below)

        costs[::2] = self._threshold_costs(below, total, scales, slice(None)) + self._penalties
        if len(self._missing_left):
            bins = self._missing_left
            left = below.take(bins, axis=1) + histogram.take(self._missing_bins, axis=1)
            costs[2 * bins + 1] = self._threshold_costs(left, total, scales, bins)
        if len(self._alone):
            alone = histogram.take(self._alone, axis=1)
            rest = total - np.add.reduceat(alone, self._first_alone, axis=1)
            alone_costs = self._branch_costs(*_true_weights(alone, scales))
            rest_costs = self._branch_costs(*_true_weights(rest, scales))
            # Unlike `sum`, `bincount` adds in order, as the other backends do.
            sum_of_alone = np.bincount(self._owners, alone_costs)
            costs[2 * self._offsets[self._nominal]] = sum_of_alone + rest_costs

    def _threshold_costs(
        self, left: Integers, total: Integers, scales: Sequence[float], bins: slice | Integers
    ) -> Floats:
        """The costs of the thresholds above some bins, given what lies to their left."""
        left0, left1 = _true_weights(left, scales)
        right0, right1 = _true_weights(total - left, scales)
        costs = self._branch_costs(left0, left1) + self._branch_costs(right0, right1)
        if self._directions is not None:
            gained = (right1 + self._smoothing) * (left0 + self._smoothing)
            lost = (left1 + self._smoothing) * (right0 + self._smoothing)
            costs[(gained - lost) * self._directions[bins] < 0] = np.inf
        return costs

    def _branch_costs(self, negatives: Floats, positives: Floats) -> Floats:
        if self._exponential:
            return np.sqrt(negatives * positives)
        return np.minimum(negatives, positives)


def _true_weights(sums: Integers, scales: Sequence[float]) -> tuple[Floats, Floats]:
    return sums[0] * scales[0], sums[1] * scales[1]


class NumpyWeights(ABC):
    """The update, apart from how a row's bins are stored."""

    def __init__(
        self,
        bins: DenseBins | SparseBins,
        spans: Sequence[Span],
        weights: Floats | None,
        units: Floats,
    ) -> None:
        self._offsets = offsets = bins.offsets
        self._threads, self._lock = bins.threads, Lock()
        self._n_threads = min(_MOST_THREADS, 1 + bins.by_row.size // _CELLS_PER_THREAD)
        self._spans = spans
        self._weights, table = lay_out_weights(np, spans, weights)
        self._shifts = table[:, -1].tolist()
        # A spare last cell holds the label's total, from which a sparse table's zero bins follow.
        self._sums = np.zeros((len(spans), 2, offsets[-1] + 1), np.int64)
        for booster in range(len(spans)):
            for label, start, stop in self._blocks(booster):
                rows = np.arange(start, stop)
                _, after = self._multiply(booster, rows, units[booster, label])
                self._add(booster, label, rows, after)

    def reweight(self, booster: int, feature: int, factors: Floats) -> None:
        column, changes = self._column(feature), factors != 1.0

        def update(block: tuple[int, int, int]) -> None:
            label, start, stop = block
            rows = np.flatnonzero(changes[label].take(column[start:stop])) + start
            if len(rows):
                own_factors = factors[label].take(column.take(rows))
                before, after = self._multiply(booster, rows, own_factors)
                self._add(booster, label, rows, after - before)

        self._threads.map(update, self._blocks(booster), self._n_threads)

    def histograms(self) -> Integers:
        return self._current().copy()

    def scanner(self, candidates: Candidates, criterion: StumpCriterion) -> HostScanner:
        return HostScanner(self._current, candidates, criterion)

    def _blocks(self, booster: int) -> list[tuple[int, int, int]]:
        """(label, start, stop) of runs of rows that have one label."""
        return [
            (label, start, min(start + _BLOCK_ROWS, last))
            for label, (first, last) in zip((0, 1, 0), pairwise(self._spans[booster]), strict=True)
            for start in range(first, last, _BLOCK_ROWS)
        ]

    def _multiply(self, booster: int, rows: Integers, factors: Floats) -> tuple[Integers, Integers]:
        """Multiply some weights, and return them as the histogram counts them, before and after."""
        places = rows + self._shifts[booster]
        before = self._weights.take(places)
        self._weights[places] = after = np.maximum(before * factors, LIGHTEST_WEIGHT)
        with np.errstate(invalid="ignore"):  # Unscaled weights may be huge, but are not counted.
            return np.ceil(before).astype(np.int64), np.ceil(after).astype(np.int64)

    def _current(self) -> Integers:
        return self._sums[:, :, :-1]

    @abstractmethod
    def _column(self, feature: int) -> Bytes:
        """Every row's bin of one feature."""

    @abstractmethod
    def _add(self, booster: int, label: int, rows: Integers, changes: Integers) -> None:
        """Add each row's change to its bin of every feature."""


class DenseWeights(NumpyWeights):
    """Over every cell of a dense table."""

    def __init__(
        self, bins: DenseBins, spans: Sequence[Span], weights: Floats | None, units: Floats
    ) -> None:
        self._by_row = bins.by_row
        self._columns: dict[int, Bytes] = {}
        # A block's cells as a matrix of ones, with a column for each row of the table.
        n_features = len(bins.offsets) - 1
        height = min(len(bins.by_row), max(1, _BLOCK_CELLS // n_features))
        self._firsts = np.tile(bins.offsets[:-1].astype(np.int32), height)
        self._row_starts = np.arange(height + 1, dtype=np.int32) * n_features
        self._ones = np.ones(len(self._firsts), np.int64)
        super().__init__(bins, spans, weights, units)

    def _column(self, feature: int) -> Bytes:
        if feature not in self._columns:
            self._columns[feature] = self._by_row[:, feature].copy()
        return self._columns[feature]

    def _add(self, booster: int, label: int, rows: Integers, changes: Integers) -> None:
        histogram, n_features = self._sums[booster, label], self._by_row.shape[1]
        for part in row_slices(len(rows), n_features, _BLOCK_CELLS):
            cells = self._by_row.take(rows[part], axis=0).ravel().astype(np.int32)
            cells += self._firsts[: len(cells)]
            if len(cells) < len(histogram):  # A whole new histogram would cost more than they do.
                with self._lock:
                    np.add.at(histogram, cells, changes[part].repeat(n_features))
                continue
            # The same sum as a product, which is quicker and lets other threads run.
            height = part.stop - part.start
            arrays = self._ones[: len(cells)], cells, self._row_starts[: height + 1]
            added = sparse.csc_array(arrays, (len(histogram), height)) @ changes[part]
            with self._lock:
                histogram += added


class SparseWeights(NumpyWeights):
    """Over the stored entries of a sparse table."""

    def __init__(
        self, bins: SparseBins, spans: Sequence[Span], weights: Floats | None, units: Floats
    ) -> None:
        self._bins = bins
        self._cells = bins.cells()
        super().__init__(bins, spans, weights, units)

    def _column(self, feature: int) -> Bytes:
        return self._bins.column(feature)

    def _add(self, booster: int, label: int, rows: Integers, changes: Integers) -> None:
        starts = self._bins.by_row.indptr[rows]
        lengths = self._bins.by_row.indptr[rows + 1] - starts
        shifts = starts - (lengths.cumsum() - lengths)
        entries = np.arange(lengths.sum()) + shifts.repeat(lengths)
        cells = self._cells.take(entries).astype(np.intp)
        with self._lock:
            np.add.at(self._sums[booster, label], cells, np.repeat(changes, lengths))
            self._sums[booster, label, -1] += changes.sum()

    def _current(self) -> Integers:
        return with_zero_bins(self._sums, self._offsets, self._bins.zero_bins)


class NumpyValidationLoss:
    def __init__(self, rows: ValidationSet) -> None:
        self._rows, self._tables = rows, loss_tables()
        self._column = cached_columns(rows.bins, lambda f: rows.bins.column(f).astype(np.intp))
        self._log_odds = np.zeros((rows.n_boosters, len(rows.codes)))
        self._signs = 2.0 * rows.codes - 1

    def add_rounds(self, features: Integers, steps: Floats) -> Integers:
        sums = np.zeros(len(features), np.int64)
        for rounds in row_slices(len(features), self._log_odds.size, _VALIDATION_BLOCK_CELLS):
            history = self._add_steps(features[rounds], steps[rounds])
            n_boosters, n_rounds, n_rows = history.shape
            for rows in row_slices(n_rows, n_boosters * n_rounds, _VALIDATION_BLOCK_CELLS):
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
