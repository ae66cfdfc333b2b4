"""A number for each value or row, which is the same in every process and partition."""

import hashlib
from typing import Any, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from gpustump.inputs.arrays import Array, as_array, as_float64, device_of, moved
from gpustump.inputs.columns import Labelled, as_labelled, factorize_objects
from gpustump.inputs.source import is_labelled, labels_of
from gpustump.inputs.table import SparseTable, Table

Hashes: TypeAlias = NDArray[np.uint64]

_BLOCK_CELLS, _DEVICE_BLOCK_CELLS = 1 << 16, 1 << 24


def hash_values(given: Any) -> Hashes:
    """Equal values get equal hashes, and so do all missing values. Those on a GPU stay there."""
    series = nw.from_native(given, series_only=True, pass_through=True)
    if isinstance(series, nw.Series) and is_labelled(series):
        return _hash_labels(labels_of(series))
    values = as_array(given)
    with device_of(values):
        if values.dtype.kind in "biuf":
            return _hash_numbers(values.ravel())
        return _hash_labels(factorize_objects(moved(values, np).ravel().astype(object)))


def hash_rows(table: Table) -> Hashes:
    """Rows with equal values get equal hashes, which are where the table is."""
    salts = mix(np.arange(table.n_features, dtype=np.uint64))
    if isinstance(table, SparseTable):
        matrix = table.matrix
        entries = mix(hash_values(matrix.data) ^ salts[matrix.indices]) * (matrix.data != 0)
        running = np.concatenate([np.zeros(1, np.uint64), entries.cumsum()])
        return np.diff(running[matrix.indptr])
    slices = table.slices(_BLOCK_CELLS if table.device is None else _DEVICE_BLOCK_CELLS)
    with table.on_device():
        salts = moved(salts, table.xp)
        blocks = [mix(_hash_numbers(table.block(rows)) ^ salts).sum(axis=1) for rows in slices]
        return np.concatenate(blocks)


def mix(keys: Hashes) -> Hashes:
    """Scramble the bits of each key, as the SplitMix64 generator does."""
    keys = keys + np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


def _hash_numbers(values: Array) -> Hashes:
    floats = as_float64(values) + 0.0  # This makes -0.0 into 0.0.
    return np.where(np.isnan(floats), np.nan, floats).view(np.uint64)


def _hash_labels(column: Labelled) -> Hashes:
    column = as_labelled(column)
    hashes = np.empty(len(column.labels) + 1, np.uint64)
    for place, label in enumerate([*column.labels, np.nan]):
        if isinstance(label, str):
            digest = hashlib.blake2b(label.encode(errors="backslashreplace"), digest_size=8)
            hashes[place] = int.from_bytes(digest.digest())
        else:
            hashes[place] = _hash_numbers(np.array([float(label)]))[0]
    return hashes[column.codes]
