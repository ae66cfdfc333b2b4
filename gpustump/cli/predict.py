"""`gpustump predict`."""

from __future__ import annotations

import sys
from argparse import Namespace
from contextlib import nullcontext
from typing import Any, BinaryIO

from tqdm import tqdm

from gpustump.atomic import replacing
from gpustump.cli.extras import pa, pc
from gpustump.cli.output import check_destination, write_csv_rows
from gpustump.cli.tables.cells import Cells
from gpustump.cli.tables.files import open_table
from gpustump.cli.tables.names import numbered_names
from gpustump.cli.tables.notes import Notes
from gpustump.cli.tables.scoring import ScoringTable
from gpustump.cli.terminal import listing
from gpustump.export.format.saved import read_saved
from gpustump.storage import build_estimator


def run(options: Namespace) -> None:
    """Write one line of CSV for each row of the table, holding one batch in memory at a time."""
    check_destination(options.out, options.model, options.table)
    model, saved = read_saved(options.model, lambda saved: (build_estimator(saved), saved))
    notes = Notes.from_json(saved.notes, options.model)
    features = saved.model.features
    if features.schema.names is None:
        model.feature_names_in_ = numbered_names(features.schema.n_features)
    with open_table(options.table, options.encoding, features.schema.names or []) as file:
        table = ScoringTable(file, features, saved.model.used_features.tolist(), notes, options)
        _write_output(model, table, options)


def _write_output(model: Any, table: ScoringTable, options: Namespace) -> None:
    on_screen = options.out is None and sys.stdout.isatty()
    hidden = on_screen or not sys.stderr.isatty()
    with (
        nullcontext(sys.stdout.buffer) if options.out is None else replacing(options.out) as file,
        tqdm(desc="predicting", unit=" rows", unit_scale=True, disable=hidden) as progress,
    ):
        _write_predictions(model, table, file, progress)


def _write_predictions(model: Any, table: ScoringTable, file: BinaryIO, progress: Any) -> None:
    labels = [str(label) for label in model.classes_]
    outputs = ["prediction", *(f"probability_{label}" for label in labels)]
    if clashes := [name for name in table.kept_names if name in outputs]:
        raise ValueError(f"--keep {listing(clashes)} would repeat a column of the output")
    # The header waits for the first batch, so that most faults leave no output at all.
    header = [pa.array([name], pa.large_string()) for name in table.kept_names + outputs]
    for features, kept in table:
        probabilities = model.predict_proba(features)
        predicted = pa.array(labels, pa.large_string()).take(probabilities.argmax(axis=1))
        if header:
            write_csv_rows(file, header)
            header = []
        write_csv_rows(file, [*map(_copy, kept), predicted, *map(pa.array, probabilities.T)])
        progress.update(len(predicted))
    if header:
        write_csv_rows(file, header)


def _copy(cells: Cells) -> pa.Array:
    """Text stays as it is written, so that an ID keeps its leading zeros and all its digits."""
    if cells.is_text:
        return pc.utf8_trim_whitespace(cells.values).cast(pa.large_string())
    return cells.values
