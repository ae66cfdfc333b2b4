"""Reading a table to predict on, with each column read as the model's schema remembers it."""

from __future__ import annotations

import re
import warnings
from argparse import Namespace
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal

from gpustump.cli.extras import pa
from gpustump.cli.tables.cells import Cells, plain_label, tidy
from gpustump.cli.tables.files import open_table
from gpustump.cli.tables.names import numbered_names
from gpustump.cli.tables.notation import Notation
from gpustump.cli.terminal import excerpt, listing
from gpustump.data.schema import Schema


class ScoringTable:
    """A file's rows in batches. No batch decides a type, so a row reads the same in any batch."""

    def __init__(self, schema: Schema, decimal_commas: bool, options: Namespace) -> None:
        self._schema, self._path = schema, options.table
        self._names = schema.names or numbered_names(schema.n_features)
        self._file = open_table(options.table, options.encoding, schema.names or [])
        self._kept = self._file.header.find_all(options.keep, "--keep")
        self.kept_names = [self._file.header.names[position] for position in self._kept]
        self._positions = self._locate_features()
        points_may_group = decimal_commas or self._file.separator == ";"
        self._notation = Notation(options.decimal, options.date_order, points_may_group)
        self._vocabularies = {
            feature: _Vocabulary(self._names[feature], categories.labels)
            for feature, categories in schema.categories.items()
            if not categories.labels or any(isinstance(x, str) for x in categories.labels)
        }

    def __iter__(self) -> Iterator[tuple[pa.Table, list[Cells]]]:
        """Each batch's features, and its columns to keep."""
        start, n_features = 0, len(self._names)
        names = [*self._names, *self.kept_names]
        for batch in self._file.batches(self._positions + self._kept):
            columns = [Cells(*column, start) for column in zip(names, batch.columns, strict=True)]
            features, kept = columns[:n_features], columns[n_features:]
            if start == 0:
                self._settle_notation(features)
            values = [self._read(feature, cells) for feature, cells in enumerate(features)]
            yield pa.table(values, self._names), kept
            start += len(batch)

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
        raise ValueError(
            f"{self._path} lacks columns that the model was fitted on: {listing(absent)}; "
            f"its header has {listing(header.names)}"
        )

    def _locate_by_place(self, as_fitted: list[int] | None, reason: str) -> list[int]:
        """The places that the features had in a file with no header, or else just their order."""
        every = [position for position, name in enumerate(self._file.header.names) if name]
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

    def _settle_notation(self, features: list[Cells]) -> None:
        def samples(unit: str) -> Iterator[pa.Array]:
            for feature, cells in enumerate(features):
                is_measured = cells.is_text and feature not in self._vocabularies
                if is_measured and self._schema.units.get(feature, "number") == unit:
                    yield cells.sample

        self._notation = self._notation.settled_by(samples("number"), samples("date"))

    def _read(self, feature: int, cells: Cells) -> pa.Array:
        if feature in self._vocabularies:
            return cells.labels(self._vocabularies[feature].label)
        if feature in self._schema.categories:
            return cells.exact_numbers(self._notation).dictionary_encode()
        unit = self._schema.units.get(feature, "number")
        read = {"number": cells.numbers, "date": cells.dates, "duration": cells.durations}[unit]
        return read(self._notation)


class _Vocabulary:
    """Finds the training label that a cell stands for, even if saving the file respelled it."""

    def __init__(self, column: str, labels: Sequence[object]) -> None:
        if not all(isinstance(label, str) for label in labels):
            raise ValueError(
                f"the model's column {column!r} mixes text and numbers as categories, which a file "
                "cannot tell apart; fit it as text, or predict from Python"
            )
        self._column, self._labels = column, set(labels)
        self._respelled: dict[object, list[str]] = defaultdict(list)
        for label in map(str, labels):
            self._respelled[_meaning(label)].append(label)
        self._warned = False

    def label(self, cell: str) -> str | None:
        for spelling in (cell, tidy(cell)):
            if spelling in self._labels:
                return spelling
        if len(candidates := self._respelled.get(_meaning(cell), [])) == 1:
            return candidates[0]
        if (unseen := plain_label(cell)) is not None and not self._warned:
            self._warned = True
            warnings.warn(
                f"column {self._column!r} has categories that training did not, such as "
                f"{excerpt(unseen)}; they are scored as the training average",
                stacklevel=1,
            )
        return unseen


def _meaning(label: str) -> object:
    """What survives a spreadsheet or a typed file: 02134 becomes 2134.0, and True becomes TRUE."""
    label = tidy(label)
    if re.fullmatch(r"-?\d+(\.0*)?", label):
        return Decimal(label)
    return label.lower() if label.lower() in ("true", "false") else label
