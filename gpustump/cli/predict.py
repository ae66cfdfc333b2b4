"""`gpustump predict`, and the CSV that it writes."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, BinaryIO

from sklearn.base import is_classifier
from tqdm import tqdm

from gpustump.atomic import replacing
from gpustump.cli.extras import pa, pc, pcsv
from gpustump.cli.options import Options, check_destinations, numbered_names
from gpustump.cli.points import CardOptions
from gpustump.cli.tables.cells import Cells
from gpustump.cli.tables.files import open_table
from gpustump.cli.tables.formats import Notes
from gpustump.cli.tables.notation import NUMBER, matches
from gpustump.cli.tables.rows import Rows
from gpustump.cli.tables.scoring import ScoringReader
from gpustump.cli.terminal import listing
from gpustump.estimators.loading import load
from gpustump.export.migrations.upgrades import with_noted_exposure

_LIKE_A_FORMULA = r"^\s*[-+=@]."
_NEEDS_QUOTES = '[,"\r\n]'


def run(options: Options) -> None:
    """Write one line of CSV for each row of the table, holding one batch in memory at a time."""
    check_destinations([options.out], [options.model, options.table])
    options.require_one_of("good", "points", "reasons")
    estimator = with_noted_exposure(load(options.model))
    notes = Notes.from_json(estimator.notes_, options.model)
    model, schema = estimator.model_, estimator.model_.features.schema
    if schema.names is None:
        estimator.feature_names_in_ = numbered_names(schema.n_features)
    outputs = _Outputs(estimator, CardOptions.read(options, estimator))

    with open_table(options.table, options.encoding, schema.names or []) as table:
        kept = table.header.find_all(options.keep, "--keep")
        reader = ScoringReader(table, model, notes, options, kept)
        kept_names = [table.header.names[position] for position in kept]
        if clashes := [name for name in kept_names if name in outputs.names()]:
            raise ValueError(f"--keep {listing(clashes)} would repeat a column of the output")
        batches = (
            [*(_as_written(batch[p]) for p in kept), *outputs.columns(reader.read(batch))]
            for batch in table.batches(reader.to_read)
        )
        _write_csv(options.out, kept_names + outputs.names(), batches)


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
            rows.features, card.reasons, good=card.good, groups=card.groups, against=card.against
        )
        return [pa.array(column, pa.large_string()) for column in names.T]


def _as_written(cells: Cells) -> pa.Array:
    """Text stays as it is written, so that an ID keeps its leading zeros and all its digits."""
    if cells.is_text:
        return pc.utf8_trim_whitespace(cells.values).cast(pa.large_string())
    return cells.values


def _write_csv(path: Path | None, names: list[str], batches: Iterator[list[pa.Array]]) -> None:
    """Write to the file, or else to standard output."""
    hidden = (path is None and sys.stdout.isatty()) or not sys.stderr.isatty()
    with (
        nullcontext(sys.stdout.buffer) if path is None else replacing(path) as file,
        tqdm(desc="predicting", unit=" rows", unit_scale=True, disable=hidden) as progress,
    ):
        # The header waits for the first batch, so that most faults leave no output at all.
        columns = next(batches, None)
        _write_rows(file, [pa.array([name], pa.large_string()) for name in names])
        while columns is not None:
            _write_rows(file, columns)
            progress.update(len(columns[0]))
            columns = next(batches, None)


def _write_rows(file: BinaryIO, columns: Sequence[pa.Array]) -> None:
    """Write these columns as lines of UTF-8 CSV, in which no cell is a spreadsheet formula."""
    columns = [_inert(column) if column.type == pa.large_string() else column for column in columns]
    text = (column for column in columns if column.type == pa.large_string())
    # Arrow quotes either all text or none, and most tables read better with none.
    quoted = any(pc.any(pc.match_substring_regex(cells, _NEEDS_QUOTES)).as_py() for cells in text)
    options = pcsv.WriteOptions(include_header=False, quoting_style="needed" if quoted else "none")
    lines = pa.BufferOutputStream()
    pcsv.write_csv(pa.table(columns, [""] * len(columns)), lines, options)
    file.write(lines.getvalue())


def _inert(text: pa.Array) -> pa.Array:
    """A spreadsheet takes a cell that starts with an apostrophe for text."""
    formula = pc.match_substring_regex(text, "(?s)" + _LIKE_A_FORMULA)
    if not pc.any(formula).as_py():
        return text
    formula = pc.and_not(formula, matches(text, "|".join(NUMBER.values())))
    return pc.if_else(formula, pc.utf8_replace_slice(text, 0, 0, "'"), text)
