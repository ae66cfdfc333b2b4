"""A number for each value of a column, which is the same in every process and partition."""

import hashlib
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from gpustump.data.arrays import as_array, to_host
from gpustump.data.columns import Labelled, as_labelled, factorize_objects
from gpustump.data.frames import is_labelled, labels_of


def hash_values(given: Any) -> NDArray[np.uint64]:
    """Equal values get equal hashes, and so do all missing values."""
    series = nw.from_native(given, series_only=True, pass_through=True)
    if isinstance(series, nw.Series) and is_labelled(series):
        return _hash_labels(labels_of(series))
    values = np.ravel(to_host(as_array(given)))
    if values.dtype.kind in "biuf":
        return _hash_numbers(values)
    return _hash_labels(factorize_objects(values.astype(object)))


def mix(keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Scramble the bits of each key, as the SplitMix64 generator does."""
    keys = keys + np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


def _hash_numbers(values: NDArray[Any]) -> NDArray[np.uint64]:
    floats = values.astype(np.float64) + 0.0  # This makes -0.0 into 0.0.
    return np.where(np.isnan(floats), np.nan, floats).view(np.uint64)


def _hash_labels(column: Labelled) -> NDArray[np.uint64]:
    column = as_labelled(column)
    hashes = np.empty(len(column.labels) + 1, np.uint64)
    for place, label in enumerate([*column.labels, np.nan]):
        if isinstance(label, str):
            digest = hashlib.blake2b(label.encode(errors="backslashreplace"), digest_size=8)
            hashes[place] = int.from_bytes(digest.digest())
        else:
            hashes[place] = _hash_numbers(np.array([float(label)]))[0]
    return hashes[column.codes]
