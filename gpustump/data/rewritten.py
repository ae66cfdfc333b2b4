"""Tables in which some columns are replaced, or added, by functions of the original columns."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gpustump.data.arrays import Array, Integers, namespace
from gpustump.data.special import is_code
from gpustump.data.table import ColumnTable, SparseTable, Table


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
