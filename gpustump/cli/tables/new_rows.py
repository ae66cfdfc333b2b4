"""Reading a whole table to check a fitted model on, exactly as `predict` would read it."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from gpustump.cli.extras import pa
from gpustump.cli.models import loss_of
from gpustump.cli.tables.cells import FileColumn
from gpustump.cli.tables.notation import Notation
from gpustump.cli.tables.notes import Notes
from gpustump.cli.tables.rows import Rows
from gpustump.cli.tables.scoring import Batch, open_scoring_table
from gpustump.cli.tables.targets import read_known_classes, read_numbers, read_weights
from gpustump.inputs.arrays import Floats


def read_new_rows(
    path: Path,
    estimator: Any,
    notes: Notes,
    options: Namespace,
    target: str | None,
    weight: str | None = None,
) -> Rows:
    """The table's rows. If a target column is named, only those that have a target."""
    named = {"target": target, "weight": weight}
    others = {role: column for role, column in named.items() if column is not None}
    with open_scoring_table(path, estimator.model_, notes, options, others=others) as table:
        try:
            parts = [_with_target(batch, estimator, notes) for batch in table]
        except ValueError as error:  # A command may read two tables, so say which is at fault.
            raise ValueError(f"in {path}, {error}") from error
    if not parts:
        raise ValueError(f"{path} has no data rows")
    rows = _stacked(parts).without_missing_targets(f"the target {target!r} of {path}")
    if rows.weights is not None and not rows.weights.any():
        raise ValueError(f"--weight is 0 in every row of {path}; give some rows a weight above 0")
    return rows


def _with_target(batch: Batch, estimator: Any, notes: Notes) -> Rows:
    rows = batch.rows
    if "target" in batch.others:
        target = _read_target(batch.others["target"], batch.notation, estimator, notes)
        rows = replace(rows, target=pa.chunked_array([target]))
    if "weight" in batch.others:
        rows = replace(rows, weights=read_weights(batch.others["weight"], batch.notation))
    return rows


def _read_target(cells: FileColumn, notation: Notation, estimator: Any, notes: Notes) -> pa.Array:
    if is_classifier(estimator):
        return read_known_classes(cells, notation, estimator.classes_)
    return read_numbers(cells, notation, notes.units.get(cells.name, ""), loss_of(estimator))


def _stacked(parts: list[Rows]) -> Rows:
    # A column of codes may be whole numbers in one batch and have a fraction in another.
    features = pa.concat_tables([part.features for part in parts], promote_options="permissive")
    targets = [part.target.chunk(0) for part in parts if part.target is not None]
    return Rows(
        features,
        pa.chunked_array(targets) if targets else None,
        _joined([part.weights for part in parts]),
    )


def _joined(parts: list[Floats | None]) -> Floats | None:
    arrays = [part for part in parts if part is not None]
    return np.concatenate(arrays) if arrays else None
