"""A tree as tables, down which a block of rows moves one level at a time.

The descent is a few array operations per level, so it runs on NumPy and CuPy arrays alike.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gpustump.data.arrays import Array, Flags, Integers, namespace, to_host
from gpustump.data.edges import Edges
from gpustump.data.table import Table, row_slices
from gpustump.model.features import Features
from gpustump.model.history import NO_BRANCH

if TYPE_CHECKING:
    from gpustump.model.tree import Fork

_HOST_ROWS = 1 << 14  # A level's arrays then stay in cache.
_HOST_CELLS, _DEVICE_CELLS = 1 << 23, 1 << 26
_LEVELS_BETWEEN_SIFTS = 8


@dataclass(frozen=True, eq=False)
class Routes:
    """Each node has a run of slots, and a row at a node is said to be at the first of them.

    A slot holds where a row goes next. The first two are for numbers up to and above the threshold,
    and the third is for missing values. A categorical feature's bins follow. A row that goes no
    further is sent back to the slot that it is at.
    """

    used: Integers  # the features that are read, rising
    depth: int
    following: Integers  # (slots,)
    nodes: Integers  # (slots,)
    places: Integers  # (slots,), of the node's feature in `used`
    thresholds: Edges  # one per slot
    categorical: Flags  # (slots,)
    forking: Flags  # (slots,)

    @classmethod
    def of(cls, features: Features, forks: Sequence["Fork"], n_nodes: int, depth: int) -> "Routes":
        """Lay out the forks of a tree."""
        exits = [[node] * 3 for node in range(n_nodes)]
        read, thresholds = np.full(n_nodes, -1), np.full(n_nodes, np.inf)
        for node, feature, branch_of_bin, children in forks:
            table, edges = branch_of_bin.tobytes(), features.edges[feature]
            by_bin = table[:-1] if feature in features.schema.categories else b""
            branches = b"\0\1" + table[-1:] + by_bin
            exits[node] = [node if b == NO_BRANCH else children[b] for b in branches]
            read[node] = feature
            if not by_bin and (n_low := table.count(0, 0, -1)) <= len(edges):
                thresholds[node] = edges[n_low - 1]
        used = np.unique(read[read >= 0]) if forks else np.zeros(1, np.int64)
        widths = np.array([len(slots) for slots in exits])
        following = (widths.cumsum() - widths)[[node for slots in exits for node in slots]]
        nodes = np.arange(n_nodes).repeat(widths)
        return cls(
            used,
            depth,
            following,
            nodes,
            used.searchsorted(read)[nodes],
            Edges(thresholds[nodes], np.array([0, len(nodes)])),
            (widths > 3)[nodes],
            (read >= 0)[nodes],
        )

    def descend(
        self, table: Table, columns: Integers, parallel: Callable[..., Any]
    ) -> tuple[Array, Flags]:
        """The node where each row ends, and which of `used` a fork found a value missing in.

        `columns` says where in the table each of `used` is.
        """
        xp = np if table.device is None else namespace(table.block(slice(0, 1)))
        descent = _Descent(self, xp, table.dtype, columns)
        ends = xp.empty(table.n_rows, np.int64)

        def follow(rows: slice) -> None:
            ends[rows] = descent.follow(table.block(rows))

        if xp is np:
            cells = min(_HOST_CELLS, _HOST_ROWS * table.n_features)
            parallel(follow, row_slices(table.n_rows, table.n_features, cells))
        else:
            parallel(follow, table.slices(_DEVICE_CELLS), most=1)
        gaps = self.places[to_host(descent.saw_missing) & self.forking]
        return ends, np.bincount(gaps, minlength=len(self.used)) > 0


class _Descent:
    """The routes, where one table lives and in its float type."""

    def __init__(self, routes: Routes, xp: Any, dtype: np.dtype[Any], columns: Integers) -> None:
        self._xp = xp
        self._depth = routes.depth
        self._columns = xp.asarray(columns)
        self._following, self._nodes = xp.asarray(routes.following), xp.asarray(routes.nodes)
        self._places = xp.asarray(routes.places)
        self._slot_columns = self._columns.take(self._places)
        self._thresholds = _comparable(xp.asarray(routes.thresholds.comparable_to(dtype)))
        self._categorical = xp.asarray(routes.categorical) if routes.categorical.any() else None
        self.saw_missing = xp.zeros(len(routes.nodes), bool)

    def follow(self, block: Array) -> Array:
        """The node where each row of a (rows, features) block ends."""
        rows = self._xp.arange(len(block))
        if block.flags.c_contiguous:
            cells, starts, offsets = block.ravel(), rows * block.shape[1], self._slot_columns
        else:
            cells, starts, offsets = block.T[self._columns].ravel(), rows, self._places * len(block)
        ends = slots = self._xp.zeros(len(block), np.int64)
        for level in range(1, self._depth + 1):
            before, slots = slots, self._step(slots, cells.take(offsets.take(slots) + starts))
            if level % _LEVELS_BETWEEN_SIFTS == 0:  # Most rows end far above the deepest leaf.
                ends[rows] = slots
                moving = np.flatnonzero(slots != before)
                rows, starts, slots = rows.take(moving), starts.take(moving), slots.take(moving)
                if len(rows) == 0:
                    break
        if len(rows) == len(block):
            return self._nodes.take(slots)
        ends[rows] = slots
        return self._nodes.take(ends)

    def _step(self, slots: Array, values: Array) -> Array:
        exits = _comparable(values) > self._thresholds.take(slots)
        if self._categorical is not None:
            exits = np.where(self._categorical.take(slots), values + 3, exits)
        missing = np.isnan(values)
        if missing.any():
            self.saw_missing[slots[missing]] = True
            exits = np.where(missing, 2, exits)
        return self._following.take(slots + exits.astype(np.int64, copy=False))


def _comparable(values: Array) -> Array:
    """CuPy takes tiny float32 values for zero, so there they are compared by sign and magnitude."""
    if isinstance(values, np.ndarray) or values.dtype != np.float32:
        return values
    bits = values.view(np.int32)
    return np.where(bits < 0, -(bits & np.iinfo(np.int32).max), bits)
