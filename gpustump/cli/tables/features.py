"""Converting each feature of a training table to its kind."""

from __future__ import annotations

import warnings
from dataclasses import dataclass

from gpustump.cli.extras import pa
from gpustump.cli.tables.cells import CellError, FileColumn, plain_label
from gpustump.cli.tables.dates import DateReader, first_year_of, refuse_other_centuries
from gpustump.cli.tables.identifiers import counts_rows, is_named_id, rises_on_every_row
from gpustump.cli.tables.kinds import Kind, are_codes
from gpustump.cli.tables.labels import find_lookalikes, put_in_order
from gpustump.cli.tables.notation import Notation
from gpustump.cli.tables.roles import Roles
from gpustump.cli.terminal import listing
from gpustump.inputs.categories import tidy

_REMEDY = ", or list the column in --categorical or --drop"


@dataclass(frozen=True)
class Feature:
    """A converted column, and how the file wrote it."""

    values: pa.Array
    kind: Kind
    unit: str = ""
    first_year: int | None = None  # if it has two-digit years
    zoned: bool | None = None  # if it has dates with times


@dataclass(frozen=True)
class FeatureReader:
    """Reads the features of one file."""

    roles: Roles
    notation: Notation
    first_year: int | None
    verbatim: bool  # Labels that Parquet stores are kept so, for Python and SQL to find again.

    def read(self, position: int, cells: FileColumn, kind: Kind) -> Feature:
        """Convert a column, or raise a `CellError`."""
        if position in self.roles.levels:
            return self._ordered(cells, kind, self.roles.levels[position])
        if kind in ("text", "code"):
            return Feature(self._labels(cells), kind)
        if kind == "date":
            return self._dates(cells)
        if kind == "duration":
            return Feature(cells.durations(self.notation, _REMEDY), kind)
        if position in self.roles.categorical:
            return Feature(cells.exact_numbers(self.notation, _REMEDY).dictionary_encode(), "code")
        unit = cells.usual_unit()
        try:
            return Feature(cells.numbers(self.notation, _REMEDY, unit), kind, unit)
        except CellError:
            if position in self.roles.meant_as_numbers or not are_codes(cells):
                raise
        return Feature(self._labels(cells), "text")

    def why_unused(self, position: int, name: str, feature: Feature) -> str | None:
        """The reason to leave a column out, if there is one. A mere suspicion gives a warning."""
        if feature.values.null_count == len(feature.values):
            return "it has no values"
        if feature.kind != "number" or feature.unit or position in self.roles.meant_as_numbers:
            return None
        if counts_rows(feature.values):
            return "it only counts the rows; --numeric keeps it"
        if is_named_id(name, feature.values):
            return "it is an ID; --numeric keeps it"
        if rises_on_every_row(feature.values):
            warnings.warn(
                f"column {name!r} looks like an ID, which would teach the model only the order of "
                "the rows; list it in --drop, or in --numeric if it is a measurement",
                stacklevel=1,
            )
        return None

    def _labels(self, cells: FileColumn) -> pa.Array:
        labels = cells.labels(str if self.verbatim else plain_label)
        if alike := find_lookalikes(labels):
            warnings.warn(
                f"column {cells.name!r} has {listing(alike)}, read as different categories",
                stacklevel=1,
            )
        return labels

    def _ordered(self, cells: FileColumn, kind: Kind, levels: list[str]) -> Feature:
        def label(cell: str) -> str | None:
            if self.verbatim:
                return cell
            return tidy(cell) if tidy(cell) in levels else plain_label(cell)  # NA may be a level.

        if kind == "number":
            labels = cells.exact_numbers(self.notation).dictionary_encode()
        else:
            labels = cells.labels(label)
        return Feature(put_in_order(cells, labels, levels), "ordered")

    def _dates(self, cells: FileColumn) -> Feature:
        first_year = first_year_of(cells, self.notation, self.first_year)
        reader = DateReader(first_year)
        dates = reader.read(cells, self.notation, _REMEDY)
        if first_year is not None:
            refuse_other_centuries(cells, dates, first_year)
        return Feature(dates, "date", first_year=first_year, zoned=reader.zoned)
