"""The training rows of a growing tree, kept where their bins are.

A tree asks two things of its rows: their weight in every bin, and which branch each one takes.
Both are asked for many runs at once. A run is a stretch of the rows' current order.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.binning.edges import MAX_BINS
from gpustump.inputs.arrays import Array, Bytes, Integers, namespace, starts_of, to_host


@dataclass(frozen=True, eq=False)
class Runs:
    """Run i has the `sizes[i]` rows that follow place `starts[i]` in the current order."""

    starts: Integers
    sizes: Integers

    @classmethod
    def end_to_end(cls, sizes: Integers) -> "Runs":
        """Runs of these sizes, each of which starts where the last one stops."""
        return cls(starts_of(sizes)[:-1], sizes)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, chosen: Integers) -> "Runs":
        """A copy of the runs with these numbers."""
        return Runs(self.starts[chosen], self.sizes[chosen])

    def places(self, xp: Any = np) -> tuple[Array, Array]:
        """For every row of every run in turn: which run it is in, and its place in the order."""
        bounds = starts_of(self.sizes)
        numbers = xp.arange(int(bounds[-1]))
        if xp is np:
            owners = np.arange(len(self)).repeat(self.sizes)
        else:  # CuPy's `repeat` takes its counts from a Python list, one at a time.
            owners = xp.searchsorted(xp.asarray(bounds[1:]), numbers, side="right")
        return owners, numbers + xp.asarray(self.starts - bounds[:-1]).take(owners)


class TreeRows(ABC):
    """Binned rows with integer weights, in an order that only `divide` changes."""

    def __init__(self, xp: Any, n_rows: int) -> None:
        self._order = xp.arange(n_rows, dtype=np.int64)

    @abstractmethod
    def add_up(self, runs: Runs) -> Integers:
        """The weight of each run's rows in each bin, (runs, bins), on the host."""

    def divide(
        self, runs: Runs, features: Integers, branch_of_bin: Bytes, n_branches: Integers
    ) -> Runs:
        """Divide each run by its own feature, and forget all rows that are in no run.

        `branch_of_bin` is (runs, MAX_BINS). The result has a run for each branch of each run in
        turn, even if it is empty.
        """
        xp = namespace(self._order)
        owners, places = runs.places(xp)
        rows = self._order.take(places)
        bins = self._bins_at(rows, xp.asarray(features).take(owners))
        branches = xp.asarray(branch_of_bin).take(owners * MAX_BINS + bins)

        firsts = starts_of(n_branches)
        n_new_runs = int(firsts[-1])
        new_runs = xp.asarray(firsts).take(owners) + branches
        new_runs = new_runs.astype(np.min_scalar_type(n_new_runs))  # Short integers sort faster.
        by_new_run = xp.argsort(new_runs, kind="stable")
        self._order = rows.take(by_new_run)
        numbers = xp.arange(n_new_runs + 1, dtype=new_runs.dtype)
        bounds = to_host(xp.searchsorted(new_runs.take(by_new_run), numbers))
        return Runs.end_to_end(np.diff(bounds))

    @abstractmethod
    def _bins_at(self, rows: Array, features: Array) -> Array:
        """The bin of each row in the feature beside it."""


def dense_bins_at(by_row: Array, rows: Array, features: Array) -> Array:
    """`TreeRows._bins_at` for a C-ordered array that has a row of bins for each row."""
    return by_row.take(rows * by_row.shape[1] + features)


def sparse_bins_at(
    row_starts: Array,
    cells: NDArray[np.uint32],
    offsets: Array,
    zero_bins: Array,
    rows: Array,
    features: Array,
) -> Array:
    """`TreeRows._bins_at` for the arrays of `Entries`, by a binary search in every row at once."""
    if len(cells) == 0:
        return zero_bins.take(features)
    xp = namespace(rows)
    first_cells, last_entry = offsets.take(features), len(cells) - 1
    entries, stops = row_starts.take(rows), row_starts.take(rows + 1)
    longest = int((stops - entries).max())
    for power in reversed(range(longest.bit_length())):
        further = entries + 2**power
        is_earlier = cells.take(xp.minimum(further - 1, last_entry)) < first_cells
        entries = xp.where((further <= stops) & is_earlier, further, entries)
    found = cells.take(xp.minimum(entries, last_entry))
    is_stored = (entries < stops) & (found < offsets.take(features + 1))
    return xp.where(is_stored, found - first_cells, zero_bins.take(features))
