"""A tree's rows on the host, added up by NumPy."""

from abc import abstractmethod

import numpy as np

from gpustump.backends.bins import DenseBins, SparseBins, with_zero_bins
from gpustump.backends.trees import Runs, TreeRows, dense_bins_at, sparse_bins_at
from gpustump.inputs.arrays import Array, Integers
from gpustump.inputs.table import row_slices

_BLOCK_CELLS = 1 << 16  # A block's temporaries stay in cache.
_FEWEST_CELLS_PER_THREAD = 1 << 20


class HostTreeRows(TreeRows):
    """Shares long runs among threads. Integer sums commute, so their number changes nothing."""

    def __init__(self, bins: DenseBins | SparseBins, weights: Integers) -> None:
        super().__init__(np, len(weights))
        self._cells_per_row = max(1, bins.by_row.size // len(weights))
        self._offsets, self._threads = bins.offsets, bins.threads
        self._weights = weights

    def _add_up_on_threads(self, runs: Runs, width: int) -> Integers:
        # Each thread fills histograms of its own, which its rows must repay.
        cells_per_thread = max(_FEWEST_CELLS_PER_THREAD, 4 * len(runs) * width)
        n_cells = int(runs.sizes.sum() * self._cells_per_row)
        n_parts = max(1, min(self._threads.count, n_cells // cells_per_thread))

        def add_up_part(part: int) -> Integers:
            first, stop = runs.sizes * part // n_parts, runs.sizes * (part + 1) // n_parts
            sums = np.zeros((len(runs), width), np.int64)
            self._add(Runs(runs.starts + first, stop - first), sums)
            return sums

        total, *others = self._threads.map(add_up_part, range(n_parts))
        for sums in others:
            total += sums
        return total

    @abstractmethod
    def _add(self, runs: Runs, sums: Integers) -> None:
        """Add the weight of every row to its run's line of `sums`, at each of its stored bins."""


class DenseTreeRows(HostTreeRows):
    """The rows of a dense table."""

    def __init__(self, bins: DenseBins, weights: Integers) -> None:
        super().__init__(bins, weights)
        self._by_row = bins.by_row

    def add_up(self, runs: Runs) -> Integers:
        return self._add_up_on_threads(runs, self._offsets[-1])

    def _add(self, runs: Runs, sums: Integers) -> None:
        owners, places = runs.places()
        n_features = self._by_row.shape[1]
        for block in row_slices(len(places), n_features, _BLOCK_CELLS):
            rows = self._order.take(places[block])
            cells = self._by_row.take(rows, axis=0) + self._offsets[:-1]
            cells += owners[block, None] * sums.shape[1]
            np.add.at(sums.ravel(), cells.ravel(), self._weights.take(rows).repeat(n_features))

    def _bins_at(self, rows: Array, features: Array) -> Array:
        return dense_bins_at(self._by_row, rows, features)


class SparseTreeRows(HostTreeRows):
    """The rows of a sparse table. `_add` also puts each run's total after its last bin."""

    def __init__(self, bins: SparseBins, weights: Integers) -> None:
        super().__init__(bins, weights)
        self._row_starts, self._cells = bins.by_row.indptr.astype(np.int64), bins.cells()
        self._zero_bins = bins.zero_bins

    def add_up(self, runs: Runs) -> Integers:
        stored = self._add_up_on_threads(runs, self._offsets[-1] + 1)
        return with_zero_bins(stored, self._offsets, self._zero_bins)

    def _add(self, runs: Runs, sums: Integers) -> None:
        owners, places = runs.places()
        for block in row_slices(len(places), self._cells_per_row, _BLOCK_CELLS):
            rows = self._order.take(places[block])
            weights, firsts = self._weights.take(rows), self._row_starts.take(rows)
            row_of_entry, entries = Runs(firsts, self._row_starts.take(rows + 1) - firsts).places()
            cells = self._cells.take(entries) + owners[block].take(row_of_entry) * sums.shape[1]
            np.add.at(sums.ravel(), cells, weights.take(row_of_entry))
            np.add.at(sums[:, -1], owners[block], weights)

    def _bins_at(self, rows: Array, features: Array) -> Array:
        table = self._row_starts, self._cells, self._offsets, self._zero_bins
        return sparse_bins_at(*table, rows, features)
