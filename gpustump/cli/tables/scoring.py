"""Reading a table to predict on, with each column read as the model's schema remembers it."""

from __future__ import annotations

import re
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gpustump.cli.extras import pa
from gpustump.cli.names import numbered_names
from gpustump.cli.tables.cells import FileColumn, collecting_cell_errors
from gpustump.cli.tables.dates import DateReader, first_year_around, refuse_other_centuries
from gpustump.cli.tables.files import TableFile, open_table
from gpustump.cli.tables.labels import label_or_missing
from gpustump.cli.tables.notation import Notation
from gpustump.cli.tables.notes import Notes
from gpustump.cli.tables.rows import Rows
from gpustump.cli.tables.targets import read_exposures
from gpustump.cli.terminal import listing
from gpustump.model.additive import AdditiveModel
from gpustump.model.features import Features
from gpustump.model.tree import Tree


@dataclass(frozen=True)
class Batch:
    """Some rows of a file."""

    rows: Rows
    kept: list[FileColumn]
    others: dict[str, FileColumn]  # by role, such as "target"
    notation: Notation


@contextmanager
def open_scoring_table(
    path: Path,
    model: AdditiveModel | Tree,
    notes: Notes,
    options: Namespace,
    keep: Sequence[str] = (),
    others: Mapping[str, str] | None = None,
) -> Iterator[ScoringTable]:
    """Open a file for a model. `others` names more columns to fetch, by their roles."""
    with open_table(path, options.encoding, model.features.schema.names or []) as file:
        yield ScoringTable(file, path, model, notes, options, keep, others or {})


class ScoringTable:
    """A file's rows in batches. No batch decides a type, so a row reads the same in any batch.

    Only the features that the model uses are converted. The others must be there, and are passed
    on as missing.
    """

    def __init__(
        self,
        file: TableFile,
        path: Path,
        model: AdditiveModel | Tree,
        notes: Notes,
        options: Namespace,
        keep: Sequence[str],
        others: Mapping[str, str],
    ) -> None:
        features, schema, used = model.features, model.features.schema, model.used_features.tolist()
        self._exposure = model.fitted_with.exposure if isinstance(model, AdditiveModel) else None
        if self._exposure is not None:
            used.append(self._exposure)
        self._schema, self._path = schema, path
        self._file, self._used, self._notes = file, used, notes
        self._missing = [*notes.missing, *options.missing]
        self._names = schema.names or numbered_names(schema.n_features)
        self._kept = self._file.header.find_all(keep, "--keep")
        self.kept_names = [self._file.header.names[position] for position in self._kept]
        self._others = {
            role: file.header.find(name, f"in {path}, --{role}") for role, name in others.items()
        }
        self._positions = self._locate_features()
        points_may_group = notes.decimal_commas or self._file.separator == ";"
        self._notation = Notation(
            options.decimal, options.date_order, points_may_group, notes.years_lead
        )
        self._texts = {f for f, found in schema.categories.items() if found.holds_text}
        self._date_readers = {
            feature: self._date_reader(feature, features, options.first_year)
            for feature in used
            if schema.units.get(feature) == "date"
        }

    def __iter__(self) -> Iterator[Batch]:
        fetched, header = self._features_to_fetch(), self._file.header
        feature_positions = [self._positions[feature] for feature in fetched]
        positions = list(dict.fromkeys([*feature_positions, *self._kept, *self._others.values()]))
        start = 0
        for batch in self._file.batches(positions):
            values = dict(zip(positions, batch.columns, strict=True))
            columns = {p: FileColumn(header.names[p], values[p], start) for p in positions}
            features = {
                feature: FileColumn(self._names[feature], values[position], start).without(
                    self._missing
                )
                for feature, position in zip(fetched, feature_positions, strict=True)
            }
            others = {
                role: columns[position].without(self._missing)
                for role, position in self._others.items()
            }
            if start == 0:
                self._settle_notation(features, others)
            rows = self._convert(features, len(batch))
            yield Batch(rows, [columns[p] for p in self._kept], others, self._notation)
            start += len(batch)

    def _features_to_fetch(self) -> list[int]:
        """In a text file, unused columns may still show its decimal mark or its order of dates."""
        if self._file.separator is not None:
            return list(range(len(self._names)))
        return self._used or [0]  # One column at least, to count the rows by.

    def _convert(self, features: dict[int, FileColumn], n_rows: int) -> Rows:
        values = [pa.nulls(n_rows, pa.float64())] * len(self._names)
        with collecting_cell_errors() as attempt:
            for feature in self._used:
                with attempt():
                    values[feature] = self._read(feature, features[feature])
        return Rows(pa.table(values, self._names))

    def _date_reader(self, feature: int, features: Features, given: int | None) -> DateReader:
        """Two-digit years are read as in fitting, or else as the years around training's dates."""
        name = self._names[feature]
        first_year = given or self._notes.first_years.get(name)
        first_year = first_year or first_year_around(features.edges[feature])
        zoned = self._notes.zoned.get(name)
        if zoned is None and feature in self._schema.local_times:
            zoned = True
        return DateReader(first_year, zoned)

    def _locate_features(self) -> list[int]:
        header, named = self._file.header, self._schema.names is not None
        found = [header.position(name) if named else None for name in self._names]
        # Two features may differ only in letter case, and one column cannot be both.
        uses = Counter(found)
        absent = [
            name
            for name, position in zip(self._names, found, strict=True)
            if position is None or (uses[position] > 1 and name != header.names[position])
        ]
        by_name = None if absent else [position for position in found if position is not None]
        if not self._file.has_header:
            return self._locate_by_place(by_name, "the file has no header")
        if by_name is not None:
            return by_name
        if all(re.fullmatch(r"column\d+", name) for name in self._names):
            return self._locate_by_place(None, "the model has no column names")
        if self._exposure is not None and absent == [self._names[self._exposure]]:
            raise ValueError(
                f"{self._path} lacks column {absent[0]!r}, the exposure that the model multiplies "
                "its predictions by; add it, with 1 in every row for predictions per unit"
            )
        raise ValueError(
            f"{self._path} lacks columns that the model was fitted on: {listing(absent)}; "
            f"its header has {listing(header.names)}"
        )

    def _locate_by_place(self, as_fitted: list[int] | None, reason: str) -> list[int]:
        """The places that the features had in a file with no header, or else just their order."""
        every = [position for position, name in enumerate(self._file.header.names) if name]
        every = [position for position in every if position not in self._others.values()]
        not_kept = [position for position in every if position not in self._kept]
        readings = {
            tuple(columns)
            for columns in (as_fitted, every, not_kept)
            if columns is not None and len(columns) == len(self._names)
        }
        if len(readings) == 1:
            return list(readings.pop())
        raise ValueError(
            f"cannot tell which of the {len(every)} columns of {self._path} are the model's "
            f"{len(self._names)}, because {reason}; give just those, in order"
        )

    def _settle_notation(
        self, features: dict[int, FileColumn], others: dict[str, FileColumn]
    ) -> None:
        def samples(chosen: list[int], unit: str) -> Iterator[pa.Array]:
            for feature in chosen:
                is_measured = features[feature].is_text and feature not in self._texts
                if is_measured and self._schema.units.get(feature, "number") == unit:
                    yield features[feature].sample

        # Nothing checks the cells of unused columns, so they count only if the others do not tell.
        unused = sorted(features.keys() - self._used - self._schema.categories.keys())
        other_samples = [cells.sample for cells in others.values() if cells.is_text]
        self._notation = (
            self._notation.settled_by(samples(self._used, "number"), samples(self._used, "date"))
            .settled_by(other_samples, dates=[])
            .settled_by(samples(unused, "number"), samples(unused, "date"))
        )

    def _read(self, feature: int, cells: FileColumn) -> pa.Array:
        if feature in self._texts:
            known = self._schema.categories[feature].vocabulary
            return cells.labels(partial(label_or_missing, known=known))
        if feature in self._schema.categories:
            return cells.exact_numbers(self._notation).dictionary_encode()
        if feature in self._date_readers:
            dates = self._date_readers[feature].read(cells, self._notation)
            if first_year := self._notes.first_years.get(cells.name):
                refuse_other_centuries(cells, dates, first_year)
            return dates
        if self._schema.units.get(feature) == "duration":
            return cells.durations(self._notation)
        unit = self._notes.units.get(cells.name, "")
        if feature == self._exposure:
            return read_exposures(cells, self._notation, unit)
        return cells.numbers(self._notation, ", as in the table that the model was fitted on", unit)
