"""Choosing the rows that `fit` scores on and does not fit on."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from gpustump.backends.by_class import RowsByClass
from gpustump.cli.tables.rows import Rows
from gpustump.cli.tables.training import TrainingTable
from gpustump.inputs.arrays import Floats
from gpustump.inputs.labels import Labels, read_labels


@dataclass(frozen=True)
class Split:
    """In a table of counts, the sizes are of the rows that its lines stand for."""

    fitted: Rows
    held_out: Rows
    n_fitted: int
    n_held_out: int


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


def hold_out(rows: Rows, by_class: RowsByClass, share: float, seed: int) -> Split | None:
    """Set aside that share of each class. None if the share is 0, or no row can be spared."""
    if share == 0 or len(by_class.rows) <= len(by_class.classes):
        return None
    random = np.random.RandomState(seed)
    if rows.weights is not None and _are_counts(rows.weights, rows):
        # Holding out a whole line would hide every case of one outcome in its group.
        spare = rows.weights.astype(np.int64)
        spare[by_class.rows[by_class.bounds[:-1]]] -= 1  # So that every class is fitted on.
        held = random.binomial(spare, share).astype(np.float64)
        if not held.any():
            return None
        kept = rows.weights - held
        fitted, scored = (replace(rows, weights=own).where(own > 0) for own in (kept, held))
        return Split(fitted, scored, int(kept.sum()), int(held.sum()))
    is_held_out = np.zeros(len(rows), bool)
    is_held_out[by_class.hold_out(share, random).rows] = True
    if not is_held_out.any():
        return None
    fitted, scored = rows.where(~is_held_out), rows.where(is_held_out)
    return Split(fitted, scored, len(fitted), len(scored))


def _are_counts(weights: Floats, rows: Rows) -> bool:
    """Whether each line stands for a number of rows that have its features and its outcome."""
    if (weights % 1).any() or weights.mean() < 2:
        return False
    n_groups = len(rows.features.group_by(rows.features.column_names).aggregate([]))
    return n_groups <= 0.75 * len(rows)
