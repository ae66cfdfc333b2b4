"""Choosing the rows that `fit` scores on and does not fit on."""

from __future__ import annotations

import numpy as np

from gpustump.boosting.by_class import RowsByClass
from gpustump.cli.tables.training import TrainingTable
from gpustump.data.arrays import Flags
from gpustump.data.labels import Labels, read_labels


def sort_by_class(table: TrainingTable) -> RowsByClass:
    """The rows of each class, but for those of weight 0. A target of numbers has one class."""
    rows, target = table.rows, f"the target {table.target_name!r}"
    if table.has_classes:
        labels = read_labels(rows.target, len(rows), target)
    else:
        labels = Labels(np.zeros(1), np.zeros(len(rows), np.uint8))
    by_class = RowsByClass.sort(labels, rows.weights)
    has_rows = np.diff(by_class.bounds) > 0
    if table.has_classes and has_rows.sum() < 2:
        raise ValueError(f"{target} needs rows of at least two classes")
    if not has_rows.any():
        raise ValueError("--weight is 0 in every row; give some rows a weight above 0")
    bounds = np.append(0, by_class.bounds[1:][has_rows])
    return RowsByClass(by_class.classes[has_rows], by_class.rows, bounds, by_class.weights)


def hold_out(n_rows: int, by_class: RowsByClass, share: float, seed: int) -> Flags:
    """Mark that share of each class, unless no class has a row to spare."""
    is_held_out = np.zeros(n_rows, bool)
    if share > 0 and len(by_class.rows) > len(by_class.classes):
        held_out = by_class.hold_out(share, np.random.RandomState(seed))
        is_held_out[held_out.rows] = True
    return is_held_out
