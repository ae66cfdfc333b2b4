"""Special values: codes such as -999, which get a bin each and stand outside a column's order."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gpustump.inputs.arrays import Array, Flags, Floats, Integers, namespace
from gpustump.inputs.categories import to_float32
from gpustump.inputs.table import ColumnTable, SparseTable, Table

MAX_CODES = 100
"""Of one column. Each takes two edges."""

# A hair is wide enough to survive a database that reads a number a rounding or two off.
_RELATIVE_HAIR = 2.0**-40
_LEAST_HAIR = 2.0**-100


def bounds(code: float) -> tuple[float, float]:
    """Two edges a hair apart, such that `low < x <= high` holds the code as float64 and float32.

    >>> low, high = bounds(-999)
    >>> -999.000001 < low < -999 == high
    True
    """
    lowest, highest = sorted((float(code), to_float32(float(code))))
    return lowest - max(abs(lowest) * _RELATIVE_HAIR, _LEAST_HAIR), highest


def is_code(values: Array, code: float) -> Array:
    """Which of these floats fall into the code's bin."""
    low, high = bounds(code)
    values = values.astype(np.float64, copy=False)
    return (values > low) & (values <= high)


def with_bins_for(codes: Sequence[float], edges: Floats) -> Floats:
    """The edges, with a bin for each code. An edge that would divide such a bin is dropped."""
    for low, high in map(bounds, codes):
        edges = np.concatenate([edges[edges < low], [low, high], edges[edges > high]])
    return edges


def bins_of_codes(codes: Sequence[float], edges: Floats) -> Integers:
    """The bin that each code falls into."""
    return edges.searchsorted(np.array(codes, np.float64))


def outside_order(codes: Sequence[float], edges: Floats) -> Flags:
    """Which bins are those of the codes, or of missing values."""
    flags = np.zeros(len(edges) + 2, bool)
    flags[bins_of_codes(codes, edges)] = True
    flags[-1] = True
    return flags


class Rewrite(NamedTuple):
    """A column that is a function of one original column. The function must be picklable."""

    source: int
    convert: Callable[[Array], Array]


def without_codes(values: Array, codes: tuple[float, ...]) -> Array:
    """The values, with a missing one in place of each special value."""
    result = values.copy()
    for code in codes:
        result[is_code(values, code)] = np.nan
    return result


def rewritten(table: Table, rewrites: Mapping[int, Rewrite]) -> Table:
    """The table with these columns. Those beyond its last are added, and must leave no gap."""
    if not isinstance(table, SparseTable):
        return _RewrittenTable(table, rewrites)
    by_column = table.matrix.tocsc().astype(table.dtype, copy=False)
    new_columns = []
    for source, convert in rewrites.values():
        new_columns.append(sparse.csc_array(convert(by_column[:, [source]].toarray())))
    places = np.arange(max(table.n_features, max(rewrites) + 1))
    places[list(rewrites)] = table.n_features + np.arange(len(rewrites))
    matrix = sparse.hstack([by_column, *new_columns], format="csc")[:, places]
    return SparseTable(sparse.csr_array(matrix))


def hidden(table: Table, features: list[int]) -> Table:
    """The table with every row alike in these columns, so that no split can use them."""
    if not isinstance(table, SparseTable):
        return _RewrittenTable(table, {f: Rewrite(f, _all_missing) for f in features})
    matrix = table.matrix.copy()
    matrix.data[np.isin(matrix.indices, features)] = 0
    matrix.eliminate_zeros()
    return SparseTable(matrix)


def ordinary_values(table: Table, codes: Mapping[int, tuple[float, ...]]) -> Table:
    """Only these columns, dense and on the host, without their special values."""
    columns = table.columns(np.array(list(codes), np.int64), slice(0, table.n_rows))
    return ColumnTable(list(map(without_codes, columns, codes.values())), table.n_rows)


def _all_missing(values: Array) -> Array:
    return namespace(values).full_like(values, np.nan)


class _RewrittenTable(Table):
    """Each block is rewritten as it is read, so the whole table is never copied."""

    def __init__(self, original: Table, rewrites: Mapping[int, Rewrite]) -> None:
        self._original, self._rewrites = original, rewrites
        self.n_rows = original.n_rows
        self.n_features = max(original.n_features, max(rewrites) + 1)
        self.dtype, self.device = original.dtype, original.device

    def block(self, rows: slice | Integers) -> Array:
        original = self._original.block(rows)
        by_column = namespace(original).empty((self.n_features, len(original)), self.dtype)
        by_column[: self._original.n_features] = original.T
        for feature, (source, convert) in self._rewrites.items():
            by_column[feature] = convert(original[:, source])
        return by_column.T

    def narrow(self, features: Integers) -> tuple[Table, Integers]:
        if self._rewrites.keys().isdisjoint(features.tolist()):
            return self._original.narrow(features)
        return self, features

    def slices(self, cells: int) -> list[slice]:
        return self._original.slices(cells)
