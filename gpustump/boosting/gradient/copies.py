"""Finding out whether a table's rows were copied, as oversampling or a bootstrap does.

A held-out row whose copy is trained on rewards a model for memorising it, and the fit never stops.
"""

import numpy as np
from numpy.typing import NDArray

from gpustump.data.arrays import Array, namespace, to_host
from gpustump.data.dataset import Dataset
from gpustump.data.hashing import hash_values, mix
from gpustump.data.partition import Partition
from gpustump.data.table import SparseTable

_MOST_ROWS = 100_000  # Step functions can memorise little of a larger table.
_BLOCK_CELLS = 1 << 16
_LEAST_REPEATED_SHARE = 0.25  # of some class's different rows; a bootstrap repeats 42%
_FEWEST_REPEATED = 10
_LEAST_AGREEMENT = 0.98


def has_copies(dataset: Dataset) -> bool:
    """Whether many rows are repeated, target and all, where chance would not repeat them."""
    if dataset.totals.n_rows > _MOST_ROWS:
        return False
    parts = dataset.partitions.ask_partitions(_describe_rows)
    rows, targets, classes = np.concatenate(parts, axis=1)
    n_different = len(np.unique(rows))
    if n_different == len(rows) or _repeats_are_natural(dataset, n_different):
        return False

    _, firsts, counts = np.unique(rows ^ mix(targets), return_index=True, return_counts=True)
    if n_different < _LEAST_AGREEMENT * len(firsts):  # Equal rows have outcomes of their own.
        return False
    class_of_row = classes[firsts].astype(np.int64)
    n_repeated = np.bincount(class_of_row, counts > 1)
    enough = np.maximum(_FEWEST_REPEATED, _LEAST_REPEATED_SHARE * np.bincount(class_of_row))
    return bool((n_repeated >= enough).any())


def _repeats_are_natural(dataset: Dataset, n_different: int) -> bool:
    """Whether the columns allow few other rows, or each row is a category, as in a price list."""
    n_bins = np.diff(dataset.edges.offsets) - 1  # but for that of missing values
    # As with shared birthdays, n rows meet by chance among fewer than n squared combinations.
    if np.log(n_bins).sum() <= 2 * np.log(n_different):
        return True
    return any(n_bins[feature] >= n_different for feature in dataset.schema.categories)


def hash_rows(partition: Partition) -> NDArray[np.uint64]:
    """A number for each training row, which is equal for rows with equal features."""
    table = partition.table
    if partition.n_training_rows == 0:
        return np.empty(0, np.uint64)
    salts = mix(np.arange(table.n_features, dtype=np.uint64))
    if isinstance(table, SparseTable):
        matrix = table.matrix
        entries = mix(hash_values(matrix.data) ^ salts[matrix.indices]) * (matrix.data != 0)
        running = np.concatenate([np.zeros(1, np.uint64), entries.cumsum()])
        return partition.in_training(np.diff(running[matrix.indptr]))
    with table.on_device():
        blocks = [_hash_block(table.block(rows), salts) for rows in table.slices(_BLOCK_CELLS)]
    return partition.in_training(np.concatenate(blocks))


def _hash_block(block: Array, salts: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """A block on a GPU stays there."""
    xp = namespace(block)
    floats = block.astype(np.float64) + 0.0  # This makes -0.0 into 0.0.
    bits = xp.where(xp.isnan(floats), np.nan, floats).view(np.uint64)
    return to_host(mix(bits ^ xp.asarray(salts)).sum(axis=1))


def _describe_rows(partition: Partition) -> NDArray[np.uint64]:
    """Each training row's hash, the hash of its target, and its class: (3, rows)."""
    classes = partition.in_training(partition.labels.codes).astype(np.uint64)
    values = partition.in_training(partition.values)
    targets = classes if values is None else hash_values(values)
    return np.array([hash_rows(partition), targets, classes])
