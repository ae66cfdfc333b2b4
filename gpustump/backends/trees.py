"""What a tree asks of the hardware.

While it grows, it asks its rows for their weight in every bin, and for the branch that each takes.
Both are asked for many runs at once. A run is a stretch of the rows' current order.

To predict, it has rows follow its `Routes`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gpustump.binning.edges import MAX_BINS, Edges
from gpustump.inputs.arrays import Array, Bytes, Flags, Integers, namespace, starts_of, to_host

# A node's exits. A categorical feature has one more for each of its bins, from FIRST_CATEGORY on.
LOW, HIGH, MISSING, FIRST_CATEGORY = range(4)

_LEVELS_BETWEEN_SIFTS = 8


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


@dataclass(frozen=True, eq=False)
class Routes:
    """Each node has a slot for each of its exits, and a row at a node is at the first of them.

    A slot holds where a row goes next. A row that goes no further is sent back to where it is.
    """

    used: Integers  # the features that are read, rising
    depth: int
    following: Integers  # (slots,)
    nodes: Integers  # (slots,)
    places: Integers  # (slots,), of the node's feature in `used`
    thresholds: Edges  # one per slot
    categorical: Flags  # (slots,)
    forking: Flags  # (slots,)


class Descent(Protocol):
    """Moves the rows of one table down a tree."""

    saw_missing: Array  # (slots,): whether a row at the slot had no value

    def follow(self, block: Array) -> Array:
        """The slot where each row of a (rows, features) block ends."""


class ArrayDescent:
    """The routes, where one table lives and in its float type. Rows move a level at a time."""

    def __init__(self, routes: Routes, xp: Any, dtype: np.dtype[Any], columns: Integers) -> None:
        self._xp = xp
        self._depth = routes.depth
        self._columns = xp.asarray(columns)
        self._following = xp.asarray(routes.following)
        self._places = xp.asarray(routes.places)
        self._slot_columns = self._columns.take(self._places)
        self._thresholds = _comparable(xp.asarray(routes.thresholds.comparable_to(dtype)))
        self._categorical = xp.asarray(routes.categorical) if routes.categorical.any() else None
        self.saw_missing = xp.zeros(len(routes.nodes), bool)

    def follow(self, block: Array) -> Array:
        cells, row_starts, slot_offsets = self._flattened(block)
        rows = self._xp.arange(len(block))
        ends = self._xp.zeros(len(block), np.int64)
        slots = ends.copy()
        for level in range(1, self._depth + 1):
            before = slots
            slots = self._step(slots, cells.take(row_starts + slot_offsets.take(slots)))
            if level % _LEVELS_BETWEEN_SIFTS == 0:  # Most rows end far above the deepest leaf.
                ends[rows] = slots
                moving = np.flatnonzero(slots != before)
                rows, slots = rows.take(moving), slots.take(moving)
                row_starts = row_starts.take(moving)
                if len(rows) == 0:
                    break
        if len(rows) == len(block):
            return slots
        ends[rows] = slots
        return ends

    def _flattened(self, block: Array) -> tuple[Array, Array, Array]:
        """The block as one array, in which a row's value is at its start plus its slot's offset."""
        rows = self._xp.arange(len(block))
        if block.flags.c_contiguous:
            return block.ravel(), rows * block.shape[1], self._slot_columns
        return block.T[self._columns].ravel(), rows, self._places * len(block)

    def _step(self, slots: Array, values: Array) -> Array:
        exits = _comparable(values) > self._thresholds.take(slots)
        if self._categorical is not None:
            exits = np.where(self._categorical.take(slots), FIRST_CATEGORY + values, exits)
        missing = np.isnan(values)
        if missing.any():
            self.saw_missing[slots[missing]] = True
            exits = np.where(missing, MISSING, exits)
        return self._following.take(slots + exits.astype(np.int64, copy=False))


def _comparable(values: Array) -> Array:
    """CuPy takes tiny float32 values for zero, so there they are compared by sign and magnitude."""
    if isinstance(values, np.ndarray) or values.dtype != np.float32:
        return values
    bits = values.view(np.int32)
    return np.where(bits < 0, -(bits & np.iinfo(np.int32).max), bits)
