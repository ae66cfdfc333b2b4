"""Text and Parquet files, as batches of columns that are still as the file has them."""

from __future__ import annotations

import re
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeAlias

from gpustump.cli.extras import pa, pc
from gpustump.cli.names import Header
from gpustump.cli.tables.database import FileDatabase, literal
from gpustump.cli.tables.decoding import as_plain_utf8
from gpustump.cli.tables.layout import (
    NAMES_BETWEEN_SPACES,
    SEPARATORS,
    Row,
    find_footer,
    find_layout,
)
from gpustump.cli.terminal import counted, excerpt

MAX_COLUMNS = 20_000
_BATCH_CELLS = 2**22
_BATCH_ROWS = 2**17
_PREVIEW_ROWS = 100
_BUFFERS_MB = 256
_COLUMNS_PER_MB = 4
_SPREADSHEETS = (".xls", ".xlsx", ".xlsm", ".ods", ".numbers")
_NEVER_IN_TEXT = "\x1f"
_PADDED_QUOTES = r'^ +"([^"]*)" *$'
_SEPARATOR_NAMES = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_TYPED = ("INT", "INTEGER", "FLOAT", "DOUBLE", "BOOLEAN", "DATE")


class TextFile:
    """A CSV or TSV file. Every cell comes as text, and blank rows are passed over."""

    def __init__(self, database: FileDatabase, wanted: Collection[str]) -> None:
        self._database = database
        lines, self._strict = self._first_lines()
        separators = (" ",) if re.fullmatch(NAMES_BETWEEN_SPACES, lines[0]) else SEPARATORS
        self._widths = {s: _columns_to_read(lines, s) for s in separators}
        widest = max(self._widths.values()) - 1
        _check_width(widest, database.path)
        database.limit_memory(_BUFFERS_MB + widest // _COLUMNS_PER_MB)
        present = [s for s in separators if self._widths[s] > 2] or [","]
        readings = {s: rows for s in present if (rows := self._first_rows(s))}
        if not readings:
            raise ValueError(f"{database.path} is empty")
        self._layout = find_layout(readings, wanted)
        self.separator: str | None = self._layout.separator
        self.header = Header(self._layout.names)
        self.has_header = self._layout.has_header
        first_rows = readings[self.separator][self._layout.first_row :]
        self._footer = find_footer(database.source, self._layout, first_rows)
        self._widths[self.separator] = _columns_to_read(lines + self._footer, self.separator)

    def describe(self) -> str:
        """How the file was read, for a person to check."""
        above = self._layout.first_row - self.has_header
        parts = [f"separated by {_SEPARATOR_NAMES[self._layout.separator]}"]
        parts += [f"{counted(above, 'title row')} skipped"] if above else []
        if self._footer:
            parts.append(f"{counted(len(self._footer), 'footer line')} skipped")
        return ", ".join(parts + ([] if self.has_header else ["no header"]))

    def batches(self, positions: Sequence[int]) -> Iterator[pa.RecordBatch]:
        """These columns, in this order."""
        separator, width = self._layout.separator, len(self._layout.names)
        # A cell that the row lacks is NULL, where an empty one is ''.
        ragged = f"c{width - 1} IS NULL OR c{width} IS NOT NULL"
        whole_row = f"concat_ws({literal(separator)}, {self._cells(separator)})"
        query = (
            f"SELECT {', '.join(f'c{position}' for position in positions)}, "
            f"CASE WHEN {ragged} THEN {whole_row} END FROM {self._scan(separator, self._strict)}"
        )
        start = -self._layout.first_row
        batches = self._database.batches(query, _batch_rows(positions))
        for batch in _without_last_rows(batches, len(self._footer)):
            data = batch.slice(max(0, -start))
            self._refuse_ragged_rows(data.columns[-1], max(0, start))
            start += len(batch)
            if len(data):
                cells = list(map(_unquoted, data.columns[:-1]))
                yield pa.record_batch(cells, data.column_names[:-1])
        if self._footer:
            warnings.warn(
                f"skipped {counted(len(self._footer), 'line')} after the end of the table in "
                f"{self._database.path}, starting with {excerpt(self._footer[0])}",
                stacklevel=1,
            )

    def columns(self, positions: Sequence[int]) -> list[pa.Array]:
        """These columns whole, or none if there are no rows."""
        return _joined(self.batches(positions))

    def _refuse_ragged_rows(self, ragged: pa.Array, start: int) -> None:
        if ragged.null_count < len(ragged):
            index = pc.indices_nonzero(ragged.is_valid())[0].as_py()
            raise ValueError(
                f"data row {start + index + 1} of {self._database.path} does not have "
                f"{counted(len(self._layout.names), 'cell')}: {excerpt(ragged[index].as_py())}; "
                "remove notes and totals, and put quotes around a cell that holds the separator"
            )

    def _first_lines(self) -> tuple[list[str], bool]:
        """The first lines, and whether DuckDB's strict mode can read them.

        That mode catches stray quotes, which would swallow rows, but refuses mixed line ends.
        """
        query = "FROM {} LIMIT " + str(_PREVIEW_ROWS)
        try:
            rows, strict = self._database.rows(query.format(self._lines(strict=True))), True
        except ValueError:
            rows, strict = self._database.rows(query.format(self._lines(strict=False))), False
        return [line or "" for (line,) in rows] or [""], strict

    def _lines(self, strict: bool) -> str:
        return self._read_csv(_NEVER_IN_TEXT, "", 1, strict) + " WHERE trim(c0) <> ''"

    def _first_rows(self, separator: str) -> list[Row]:
        rows = self._database.rows(f"FROM {self._scan(separator, False)} LIMIT {_PREVIEW_ROWS}")
        filled = ([cell for cell in row if cell is not None] for row in rows)
        return [[re.sub(_PADDED_QUOTES, r"\1", cell).strip() for cell in row] for row in filled]

    def _cells(self, separator: str) -> str:
        return ", ".join(f"c{position}" for position in range(self._widths[separator]))

    def _scan(self, separator: str, strict: bool) -> str:
        width = self._widths[separator]
        # In a file of one column, "" is a row with a missing value.
        blank = (
            "c0 IS NULL" if width == 2 else rf"concat({self._cells(separator)}) SIMILAR TO '\s*'"
        )
        filled = f"CASE WHEN ascii(c0) > 32 THEN true ELSE NOT ({blank}) END"
        return self._read_csv(separator, '"', width, strict) + f" WHERE {filled}"

    def _read_csv(self, separator: str, quote: str, width: int, strict: bool) -> str:
        """DuckDB's own detection is off: it takes a title for the header without a word."""
        columns = ", ".join(f"c{position}: 'VARCHAR'" for position in range(width))
        return (
            f"read_csv({self._database.pattern}, auto_detect = false, header = false, "
            f"delim = {literal(separator)}, quote = '{quote}', escape = '{quote}', "
            f"columns = {{{columns}}}, nullstr = '\x1e', null_padding = true, parallel = false, "
            f"strict_mode = {strict}, hive_partitioning = false)"
        )


class ParquetFile:
    """A Parquet file. Numbers, booleans and dates keep their types, and the rest comes as text."""

    separator = None
    has_header = True

    def __init__(self, database: FileDatabase) -> None:
        self._database = database
        self._scan = f"read_parquet({database.pattern}, hive_partitioning = false)"
        columns = database.rows(f"DESCRIBE FROM {self._scan}")
        _check_width(len(columns), database.path)
        self._types = [column[1] for column in columns]
        # pandas stores an index that has no name as a column.
        names = [column[0] for column in columns]
        self.header = Header(["" if name.startswith("__index_level_") else name for name in names])

    def describe(self) -> str:
        """How the file was read, for a person to check."""
        return "Parquet"

    def batches(self, positions: Sequence[int]) -> Iterator[pa.RecordBatch]:
        """These columns, in this order."""
        return self._database.batches(self._select(positions), _batch_rows(positions))

    def columns(self, positions: Sequence[int]) -> list[pa.Array]:
        """These columns whole, or none if there are no rows. Large batches save a copy."""
        [(n_rows,)] = self._database.rows(f"SELECT count(*) FROM {self._scan}")
        return _joined(self._database.batches(self._select(positions), n_rows))

    def _select(self, positions: Sequence[int]) -> str:
        columns = ", ".join(f"#{position + 1}{self._cast(position)}" for position in positions)
        return f"SELECT {columns} FROM {self._scan}"

    def _cast(self, position: int) -> str:
        kind = self._types[position]
        if kind.endswith("]") or kind.startswith(("STRUCT", "MAP")):
            raise ValueError(
                f"column {self.header.names[position]!r} holds nested values ({kind}); "
                "give each part a column, or leave it out"
            )
        if kind == "TIME WITH TIME ZONE":  # Parquet has no offsets, only a mark that says UTC.
            return "::TIME::TEXT"
        return (
            "" if kind.endswith(_TYPED) or kind.startswith(("DECIMAL", "TIMESTAMP")) else "::TEXT"
        )


TableFile: TypeAlias = TextFile | ParquetFile


def check_is_table(path: Path) -> None:
    """Refuse a path that cannot be a table, without reading it."""
    if not path.is_file():
        problem = "is not a regular file" if path.exists() else "does not exist"
        raise ValueError(f"{path} {problem}; give the path of one local CSV, TSV or Parquet file")
    if path.suffix.lower() in _SPREADSHEETS:
        raise ValueError(f"{path} is a spreadsheet; save the sheet as CSV")


@contextmanager
def open_table(path: Path, encoding: str, wanted: Collection[str]) -> Iterator[TableFile]:
    """Open a file. In a text file, the header is the row that names the wanted columns."""
    check_is_table(path)
    with path.open("rb") as file:
        signature = file.read(4)
    if signature == b"PAR1" and path.suffix.lower() not in (".csv", ".tsv"):
        with closing(FileDatabase(path, path)) as database:
            yield ParquetFile(database)
    else:
        with as_plain_utf8(path, encoding) as text, closing(FileDatabase(path, text)) as database:
            yield TextFile(database, wanted)


def _columns_to_read(lines: list[str], separator: str) -> int:
    """One more than any of these lines needs, so that a long row shows."""
    return max(line.count(separator) for line in lines) + 2


def _without_last_rows(batches: Iterator[pa.RecordBatch], n_rows: int) -> Iterator[pa.RecordBatch]:
    """Hold that many rows back at all times, so that the last ones never come out."""
    held: list[pa.RecordBatch] = []
    for batch in batches:
        rows = pa.Table.from_batches([*held, batch])
        n_ready = max(0, len(rows) - n_rows)
        yield from rows.slice(0, n_ready).to_batches()
        held = [rest for rest in rows.slice(n_ready).to_batches() if len(rest)]


def _batch_rows(positions: Sequence[int]) -> int:
    return min(_BATCH_ROWS, _BATCH_CELLS // len(positions))


def _unquoted(cells: pa.Array) -> pa.Array:
    """DuckDB sees a quote after one space, but not after several."""
    if not pc.any(pc.starts_with(cells, " ")).as_py():
        return cells
    return pc.replace_substring_regex(cells, _PADDED_QUOTES, r"\1")


def _joined(stream: Iterator[pa.RecordBatch]) -> list[pa.Array]:
    if len(batches := list(stream)) < 2:
        return batches[0].columns if batches else []
    chunks = pa.Table.from_batches(batches).columns
    del batches  # So that each column's pieces are freed as soon as they are joined.
    return [chunks.pop(0).combine_chunks() for _ in range(len(chunks))]


def _check_width(n_columns: int, path: Path) -> None:
    if n_columns > MAX_COLUMNS:
        raise ValueError(
            f"{path} has {n_columns:,} columns, and the command line reads at most "
            f"{MAX_COLUMNS:,}; fit it from Python"
        )
