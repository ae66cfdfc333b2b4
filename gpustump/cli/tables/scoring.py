"""Reading a table for a fitted model, with each column in the format that it had in training."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sklearn.base import is_classifier

from gpustump.cli.extras import pa
from gpustump.cli.options import Options, numbered_names
from gpustump.cli.tables.cells import Cells, collecting_cell_errors, plain_label
from gpustump.cli.tables.dates import DateFormat
from gpustump.cli.tables.files import TableFile, open_table
from gpustump.cli.tables.formats import Notes, are_codes, infer_kind
from gpustump.cli.tables.notation import Notation
from gpustump.cli.tables.rows import Rows
from gpustump.cli.tables.targets import (
    loss_of,
    read_exposures,
    read_known_classes,
    read_numbers,
    read_offset,
    read_weights,
)
from gpustump.cli.terminal import listing
from gpustump.model.additive import AdditiveModel
from gpustump.model.tree import Tree

_REMEDY = ", as in the table that the model was fitted on"


class ScoringReader:
    """Converts a file's features, in any batches: no batch decides how a column is read.

    Only the features that the model uses are converted. The others must be there, and are passed
    on as missing. `kept` and `outcomes` are the positions of the other columns that the command
    reads: those that it copies, and the target and the weight.
    """

    def __init__(
        self,
        file: TableFile,
        model: AdditiveModel | Tree,
        notes: Notes,
        options: Options,
        kept: Sequence[int] = (),
        outcomes: Sequence[int] = (),
    ) -> None:
        schema = model.features.schema
        self._file, self._outcomes = file, outcomes
        self._names = schema.names or numbered_names(schema.n_features)
        self._used: list[int] = model.used_features.tolist()
        self._exposure = model.fitted_with.exposure if isinstance(model, AdditiveModel) else None
        if self._exposure is not None:
            self._used.append(self._exposure)
        self._positions = self._locate_features(schema.names is not None, kept)
        # In a text file, unused columns may still show its decimal mark or its order of dates.
        fetched = self._used if file.separator is None else range(schema.n_features)
        self._formats = {f: notes.format_of(model.features, f, self._names[f]) for f in fetched}
        self._missing = [*notes.missing, *options.missing]
        self.notation = notes.notation(file, options)
        # One column at least is read, to count the rows by.
        features = [self._positions[feature] for feature in fetched or [0]]
        self.to_read = list(dict.fromkeys([*features, *kept, *outcomes]))

    def read(self, columns: Mapping[int, Cells]) -> Rows:
        """The features of a batch of the columns `to_read`. The first settles the notation."""
        first = columns[self.to_read[0]]
        if first.start == 0:
            self._settle_notation(columns)
        values = [pa.nulls(len(first.values), pa.float64())] * len(self._names)
        with collecting_cell_errors() as attempt:
            for feature in self._used:
                with attempt():
                    values[feature] = self._read_feature(feature, columns)
        return Rows(pa.table(values, self._names))

    def cleaned(self, cells: Cells) -> Cells:
        """The cells, with the words of --missing as missing values."""
        return cells.without(self._missing)

    def _read_feature(self, feature: int, columns: Mapping[int, Cells]) -> pa.Array:
        cells = self.cleaned(replace(columns[self._positions[feature]], name=self._names[feature]))
        if feature == self._exposure:
            return read_exposures(cells, self.notation, self._formats[feature].unit)
        return self._formats[feature].read(cells, self.notation, _REMEDY)

    def _settle_notation(self, columns: Mapping[int, Cells]) -> None:
        def kinds_of(features: Iterable[int]) -> dict[int, str]:
            kinds = {self._positions[feature]: self._formats[feature].kind for feature in features}
            # A model's codes are numbers, and so are written in the file's notation.
            return {p: "number" if kind == "code" else kind for p, kind in kinds.items()}

        outcomes = dict.fromkeys(self._outcomes, "number")
        # Nothing checks the cells of unused columns, so they count only if the others do not tell.
        for kinds in (kinds_of(self._used), outcomes, kinds_of(self._formats.keys() - self._used)):
            samples = [
                (kind, self.cleaned(columns[position]).sample)
                for position, kind in kinds.items()
                if kind in ("number", "date") and columns[position].is_text
            ]
            self.notation = self.notation.settled_by(samples)

    def _locate_features(self, has_names: bool, kept: Sequence[int]) -> list[int]:
        header, path = self._file.header, self._file.path
        found = [header.position(name) if has_names else None for name in self._names]
        # Two features may differ only in letter case, and one column cannot be both.
        uses = Counter(found)
        absent = [
            name
            for name, position in zip(self._names, found, strict=True)
            if position is None or (uses[position] > 1 and name != header.names[position])
        ]
        by_name = None if absent else [position for position in found if position is not None]
        if not self._file.has_header:
            return self._locate_by_place(by_name, kept, "the file has no header")
        if by_name is not None:
            return by_name
        if all(re.fullmatch(r"column\d+", name) for name in self._names):
            return self._locate_by_place(None, kept, "the model has no column names")
        if self._exposure is not None and absent == [self._names[self._exposure]]:
            raise ValueError(
                f"{path} lacks column {absent[0]!r}, the exposure that the model multiplies "
                "its predictions by; add it, with 1 in every row for predictions per unit"
            )
        raise ValueError(
            f"{path} lacks columns that the model was fitted on: {listing(absent)}; "
            f"its header has {listing(header.names)}"
        )

    def _locate_by_place(
        self, as_fitted: list[int] | None, kept: Sequence[int], reason: str
    ) -> list[int]:
        """The places that the features had in a file with no header, or else just their order."""
        every = [position for position, name in enumerate(self._file.header.names) if name]
        every = [position for position in every if position not in self._outcomes]
        not_kept = [position for position in every if position not in kept]
        readings = {
            tuple(columns)
            for columns in (as_fitted, every, not_kept)
            if columns is not None and len(columns) == len(self._names)
        }
        if len(readings) == 1:
            return list(readings.pop())
        raise ValueError(
            f"cannot tell which of the {len(every)} columns of {self._file.path} are the "
            f"model's {len(self._names)}, because {reason}; give just those, in order"
        )


def read_new_rows(
    path: Path,
    estimator: Any,
    notes: Notes,
    options: Options,
    target: str | None,
    weight: str | None,
) -> Rows:
    """A whole table to check a model on. If a target is named, only the rows that have one."""
    named = {"--target": target, "--weight": weight, "--offset": options.offset}
    with open_table(path, options.encoding, estimator.model_.features.schema.names or []) as file:
        outcomes = {
            option: file.header.find(column, f"in {path}, {option}")
            for option, column in named.items()
            if column is not None
        }
        kept = file.header.find_all(list(options.segments), f"in {path}, --segments")
        reader = ScoringReader(file, estimator.model_, notes, options, kept, [*outcomes.values()])
        columns = file.columns(reader.to_read)
    try:
        rows = reader.read(columns)
        if target is not None:
            cells = reader.cleaned(columns[outcomes["--target"]])
            values = _read_target(cells, reader.notation, estimator, notes)
            rows = replace(rows, target=pa.chunked_array([values]))
        if weight is not None:
            cells = reader.cleaned(columns[outcomes["--weight"]])
            rows = replace(rows, weights=read_weights(cells, reader.notation))
        if options.offset is not None:
            cells = reader.cleaned(columns[outcomes["--offset"]])
            rows = replace(rows, offset=read_offset(cells, reader.notation))
        if segments := [reader.cleaned(columns[position]) for position in kept]:
            by_name = {cells.name: _read_segment(cells, reader.notation) for cells in segments}
            rows = replace(rows, segments=pa.table(by_name))
    except ValueError as error:  # A command may read two tables, so say which is at fault.
        raise ValueError(f"in {path}, {error}") from error
    rows = rows.without_missing_targets(f"the target {target!r} of {path}")
    if rows.weights is not None and not rows.weights.any():
        raise ValueError(f"--weight is 0 in every row of {path}; give some rows a weight above 0")
    return rows


def _read_segment(cells: Cells, notation: Notation) -> pa.Array:
    """Numbers and dates are read as such, to be cut into ranges. All else is a category."""
    if not cells.is_text:
        return cells.values
    kind = infer_kind(cells)
    if kind == "date":
        return DateFormat.learn(cells, notation).read(cells, notation, "")
    if kind == "number" and not are_codes(cells):
        return cells.numbers(notation, unit=cells.usual_unit())
    return cells.labels(plain_label)


def _read_target(cells: Cells, notation: Notation, estimator: Any, notes: Notes) -> pa.Array:
    if is_classifier(estimator):
        return read_known_classes(cells, notation, estimator.classes_)
    return read_numbers(cells, notation, notes.units.get(cells.name, ""), loss_of(estimator))
