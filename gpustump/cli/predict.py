"""`gpustump predict`."""

from __future__ import annotations

import sys
from argparse import Namespace
from contextlib import nullcontext
from typing import Any, BinaryIO

from sklearn.base import is_classifier
from tqdm import tqdm

from gpustump.atomic import replacing
from gpustump.cli.arguments import require_one_of
from gpustump.cli.extras import pa, pc
from gpustump.cli.names import numbered_names
from gpustump.cli.output import check_destination, write_csv_rows
from gpustump.cli.points import CardOptions
from gpustump.cli.tables.cells import FileColumn
from gpustump.cli.tables.notes import Notes
from gpustump.cli.tables.rows import Rows
from gpustump.cli.tables.scoring import ScoringTable, open_scoring_table
from gpustump.cli.terminal import listing
from gpustump.estimators.loading import load
from gpustump.export.migrations.upgrades import with_noted_exposure


def run(options: Namespace) -> None:
    """Write one line of CSV for each row of the table, holding one batch in memory at a time."""
    check_destination(options.out, options.model, options.table)
    require_one_of(options, "good", "points", "reasons")
    estimator = with_noted_exposure(load(options.model))
    notes = Notes.from_json(estimator.notes_, options.model)
    model = estimator.model_
    if model.features.schema.names is None:
        estimator.feature_names_in_ = numbered_names(model.features.schema.n_features)
    outputs = _Outputs(estimator, CardOptions.read(options, estimator))

    on_screen = options.out is None and sys.stdout.isatty()
    hidden = on_screen or not sys.stderr.isatty()
    with (
        open_scoring_table(options.table, model, notes, options, keep=options.keep) as table,
        nullcontext(sys.stdout.buffer) if options.out is None else replacing(options.out) as file,
        tqdm(desc="predicting", unit=" rows", unit_scale=True, disable=hidden) as progress,
    ):
        _write_predictions(outputs, table, file, progress)


class _Outputs:
    """The columns that follow the kept ones."""

    def __init__(self, estimator: Any, card: CardOptions) -> None:
        card.require_good(estimator)
        self._estimator, self._card = estimator, card
        self._labels = list(map(str, estimator.classes_)) if is_classifier(estimator) else []

    def names(self) -> list[str]:
        names = ["prediction", *(f"probability_{label}" for label in self._labels)]
        if self._card.points and len(self._labels) > 2 and self._card.good is None:
            names += [f"points_{label}" for label in self._labels]
        elif self._card.points:
            names.append("points")
        return names + [f"reason_{rank + 1}" for rank in range(self._card.reasons)]

    def columns(self, rows: Rows) -> list[pa.Array]:
        return [*self._predictions(rows), *self._points(rows), *self._reasons(rows)]

    def _predictions(self, rows: Rows) -> list[pa.Array]:
        if not self._labels:
            return [pa.array(self._estimator.predict(rows.features))]
        probabilities = self._estimator.predict_proba(rows.features)
        likeliest = pa.array(self._labels, pa.large_string()).take(probabilities.argmax(axis=1))
        return [likeliest, *map(pa.array, probabilities.T)]

    def _points(self, rows: Rows) -> list[pa.Array]:
        card = self._card
        if not card.points:
            return []
        points = self._estimator.points(
            rows.features, card.points, good=card.good, whole=card.whole
        )
        return [pa.array(column) for column in points.reshape(len(rows), -1).T]

    def _reasons(self, rows: Rows) -> list[pa.Array]:
        card = self._card
        if not card.reasons:
            return []
        names, _ = self._estimator.reasons(
            rows.features, card.reasons, good=card.good, groups=card.groups
        )
        return [pa.array(column, pa.large_string()) for column in names.T]


def _write_predictions(
    outputs: _Outputs, table: ScoringTable, file: BinaryIO, progress: Any
) -> None:
    names = outputs.names()
    if clashes := [name for name in table.kept_names if name in names]:
        raise ValueError(f"--keep {listing(clashes)} would repeat a column of the output")
    # The header waits for the first batch, so that most faults leave no output at all.
    header = [pa.array([name], pa.large_string()) for name in table.kept_names + names]
    for batch in table:
        columns = [*map(_as_written, batch.kept), *outputs.columns(batch.rows)]
        if header:
            write_csv_rows(file, header)
            header = []
        write_csv_rows(file, columns)
        progress.update(len(batch.rows))
    if header:
        write_csv_rows(file, header)


def _as_written(cells: FileColumn) -> pa.Array:
    """Text stays as it is written, so that an ID keeps its leading zeros and all its digits."""
    if cells.is_text:
        return pc.utf8_trim_whitespace(cells.values).cast(pa.large_string())
    return cells.values
