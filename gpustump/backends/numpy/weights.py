"""Row weights and their histograms, updated only where a weight changes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import pairwise
from threading import Lock

import numpy as np
from scipy import sparse

from gpustump.backends.dense import DenseBins
from gpustump.backends.numpy.scanner import HostScanner
from gpustump.backends.plans import lay_out_weights
from gpustump.backends.seam import LIGHTEST_WEIGHT, Candidates, Span, StumpCriterion
from gpustump.backends.sparse import SparseBins, with_zero_bins
from gpustump.inputs.arrays import Bytes, Floats, Integers
from gpustump.inputs.table import row_slices

_BLOCK_ROWS = 1 << 16  # Bounds the temporary arrays, and keeps them in cache.
_BLOCK_CELLS = 1 << 19
_CELLS_PER_THREAD = 1 << 20
_MOST_THREADS = 4  # More would only wait for the interpreter.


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
