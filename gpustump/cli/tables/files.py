"""Text and Parquet files, read by DuckDB as columns that are still as the file has them.

DuckDB splits the rows, but does not detect the layout: it would silently take a title for the
header, and read a file that has one short row as a single column. Python decodes and decompresses,
since DuckDB knows few encodings and does not check a gzip file's checksum.
"""

from __future__ import annotations

import codecs
import glob
import gzip
import io
import os
import re
import shutil
import tempfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TextIO

from gpustump.cli.extras import duckdb, pa, pc
from gpustump.cli.options import Header
from gpustump.cli.tables.cells import Cells
from gpustump.cli.tables.layout import (
    NAMES_BETWEEN_SPACES,
    SEPARATORS,
    Row,
    find_footer,
    find_layout,
)
from gpustump.cli.terminal import counted, excerpt
from gpustump.messages import warn

_MAX_COLUMNS = 20_000
_BATCH_CELLS = 2**22
_BATCH_ROWS = 2**17
_PREVIEW_ROWS = 100
_BUFFERS_MB = 256
_COLUMNS_PER_MB = 4
_SPREADSHEETS = (".xls", ".xlsx", ".xlsm", ".ods", ".numbers")
_COMPRESSED = (".gz", ".zst")
_UTF_8 = ("utf-8", "utf-8-sig")
_NEVER_IN_TEXT = "\x1f"
_PADDED_QUOTES = r'^ +"([^"]*)" *$'
_SEPARATOR_NAMES = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_TYPED = ("INT", "INTEGER", "FLOAT", "DOUBLE", "BOOLEAN", "DATE")

_WRONG_ENCODING = "it is not {} text; give its --encoding, such as cp1252, utf-16 or utf-16-le"
_QUOTES_OR_LINE_ENDS = "a quote is never closed, or two kinds of line end are mixed"
# DuckDB's advice is about its own options, so its errors are put in our terms.
_CAUSES = {
    "encoded": _WRONG_ENCODING.format("utf-8"),
    "unterminated quote": _QUOTES_OR_LINE_ENDS,
    "invalid state": _QUOTES_OR_LINE_ENDS,
    "Expected Number of Columns": "a row has more cells than the header; is a quote missing?",
    "Maximum line size": "a row is over 2 MB long; is a quote never closed?",
}


_SETTINGS = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
    "enable_external_file_cache": False,  # It would keep a streamed file in memory.
}


class TableFile(ABC):
    """An open file. Its columns are asked for by position, counting from 0."""

    path: Path
    header: Header
    description: str  # how the file is read, for a person to check
    separator: str | None = None  # None for Parquet
    has_header = True

    def batches(self, positions: Sequence[int]) -> Iterator[dict[int, Cells]]:
        """These columns, some rows at a time."""
        start = 0
        for batch in self._read(positions, whole=False):
            columns = zip(positions, batch.columns, strict=True)
            yield {p: Cells(self.header.names[p], values, start) for p, values in columns}
            start += len(batch)

    def columns(self, positions: Sequence[int]) -> dict[int, Cells]:
        """These columns whole."""
        if not (batches := list(self._read(positions, whole=True))):
            raise ValueError(f"{self.path} has no data rows")
        pieces = pa.Table.from_batches(batches).columns
        del batches  # So that each column's pieces are freed as soon as they are joined.
        return {p: Cells(self.header.names[p], _joined(pieces.pop(0))) for p in positions}

    @abstractmethod
    def _read(self, positions: Sequence[int], whole: bool) -> Iterator[pa.RecordBatch]:
        """These columns, in this order. `whole` says that all the batches will be joined."""


@contextmanager
def open_table(path: Path, encoding: str, wanted: Collection[str]) -> Iterator[TableFile]:
    """Open a file. In a text file, the header is the row that names the wanted columns."""
    check_is_table(path)
    with path.open("rb") as file:
        signature = file.read(4)
    if signature == b"PAR1" and path.suffix.lower() not in (".csv", ".tsv"):
        with closing(_Database(path, path)) as database:
            yield _ParquetFile(database)
    else:
        with _as_plain_utf8(path, encoding) as text, closing(_Database(path, text)) as database:
            yield _TextFile(database, wanted)


def check_is_table(path: Path) -> None:
    """Refuse a path that cannot be a table, without reading it."""
    if not path.is_file():
        problem = "is not a regular file" if path.exists() else "does not exist"
        raise ValueError(f"{path} {problem}; give the path of one local CSV, TSV or Parquet file")
    if path.suffix.lower() in _SPREADSHEETS:
        raise ValueError(f"{path} is a spreadsheet; save the sheet as CSV")


class _Database:
    """Runs queries on one file, which they refer to by `pattern`.

    Messages name `path`, which the user gave. `source` is that file, or a plain copy of its text.
    """

    def __init__(self, path: Path, source: Path) -> None:
        self.path, self.source = path, source
        try:
            exact = os.fsencode(source.absolute()).decode()  # The same in every locale.
        except UnicodeDecodeError:
            raise ValueError(
                f"the path {source} is not UTF-8, as DuckDB needs; rename it"
            ) from None
        # An absolute path is never a URL, and an escaped one matches only itself.
        self.pattern = literal(glob.escape(exact))
        self._connection = connect(exact, glob.escape(exact))

    def close(self) -> None:
        """Let go of the file, which Windows cannot remove while it is open."""
        self._connection.close()

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        """The whole result of a small query."""
        try:
            return self._connection.execute(query).fetchall()
        except duckdb.Error as error:
            raise self._unreadable(error) from error

    def batches(self, query: str, n_rows: int) -> Iterator[pa.RecordBatch]:
        """The result in file order, this many rows at a time."""
        try:
            yield from self._connection.sql(query).to_arrow_reader(max(1, n_rows))
        except (duckdb.Error, OSError) as error:  # Arrow passes DuckDB's errors on as OSError.
            raise self._unreadable(error) from error

    def _unreadable(self, error: Exception) -> ValueError:
        message = str(error)
        causes = (cause for sign, cause in _CAUSES.items() if sign in message)
        cause = next(causes, "") or message.partition("\n")[0]
        line = re.search(r"CSV Error on Line: (\d+)", message)
        place = f"{self.path} at line {line[1]}" if line else self.path
        return ValueError(f"cannot read {place}: {cause}")


class _TextFile(TableFile):
    """A CSV or TSV file. Every cell comes as text, and blank rows are passed over."""

    def __init__(self, database: _Database, wanted: Collection[str]) -> None:
        self._database, self.path = database, database.path
        lines, self._strict = self._first_lines()
        readings = self._first_rows_by_separator(lines)
        self._layout = layout = find_layout(readings, wanted)
        self.separator, self.has_header = layout.separator, layout.has_header
        self.header = Header(layout.names)
        first_rows = readings[layout.separator][layout.first_row :]
        self._footer = find_footer(database.source, layout, first_rows)
        self._n_cells = _cells_to_read(lines + self._footer, layout.separator)
        self.description = self._describe()

    def _describe(self) -> str:
        parts = [f"separated by {_SEPARATOR_NAMES[self._layout.separator]}"]
        if n_titles := self._layout.first_row - self.has_header:
            parts.append(f"{counted(n_titles, 'title row')} skipped")
        if self._footer:
            parts.append(f"{counted(len(self._footer), 'footer line')} skipped")
        if not self.has_header:
            parts.append("no header")
        return ", ".join(parts)

    def _read(self, positions: Sequence[int], whole: bool) -> Iterator[pa.RecordBatch]:
        separator, width = self._layout.separator, len(self._layout.names)
        # A cell that the row lacks is NULL, where an empty one is ''.
        ragged = f"c{width - 1} IS NULL OR c{width} IS NOT NULL"
        whole_row = f"concat_ws({literal(separator)}, {_cell_names(range(self._n_cells))})"
        query = (
            f"SELECT {_cell_names(positions)}, CASE WHEN {ragged} THEN {whole_row} END "
            f"FROM {self._filled_rows(separator, self._n_cells, self._strict)}"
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
            warn(
                f"skipped {counted(len(self._footer), 'line')} after the end of the table in "
                f"{self.path}, starting with {excerpt(self._footer[0])}"
            )

    def _refuse_ragged_rows(self, ragged: pa.Array, start: int) -> None:
        if ragged.null_count < len(ragged):
            index = pc.indices_nonzero(ragged.is_valid())[0].as_py()
            raise ValueError(
                f"data row {start + index + 1} of {self.path} does not have "
                f"{counted(len(self._layout.names), 'cell')}: {excerpt(ragged[index].as_py())}; "
                "remove notes and totals, and put quotes around a cell that holds the separator"
            )

    def _first_lines(self) -> tuple[list[str], bool]:
        """The first lines, and whether DuckDB's strict mode can read them.

        That mode catches stray quotes, which would swallow rows, but refuses mixed line ends.
        """

        def read(strict: bool) -> list[str]:
            source = self._read_csv(_NEVER_IN_TEXT, "", 1, strict)
            rows = self._database.rows(f"FROM {source} WHERE trim(c0) <> '' LIMIT {_PREVIEW_ROWS}")
            return [line for (line,) in rows] or [""]

        try:
            return read(strict=True), True
        except ValueError:
            return read(strict=False), False

    def _first_rows_by_separator(self, lines: list[str]) -> dict[str, list[Row]]:
        """The first rows, as each separator that these lines hold would divide them."""
        separators = (" ",) if re.fullmatch(NAMES_BETWEEN_SPACES, lines[0]) else SEPARATORS
        present = [s for s in separators if any(s in line for line in lines)] or [","]
        widths = {separator: _cells_to_read(lines, separator) for separator in present}
        widest = max(widths.values()) - 1
        _check_width(widest, self.path)
        # DuckDB keeps the text that it has read until it reaches this limit.
        self._database.rows(f"SET memory_limit = '{_BUFFERS_MB + widest // _COLUMNS_PER_MB}MB'")
        readings = {}
        for separator, n_cells in widths.items():
            source = self._filled_rows(separator, n_cells, strict=False)
            if rows := self._database.rows(f"FROM {source} LIMIT {_PREVIEW_ROWS}"):
                readings[separator] = list(map(_trimmed, rows))
        if not readings:
            raise ValueError(f"{self.path} is empty")
        return readings

    def _filled_rows(self, separator: str, n_cells: int, strict: bool) -> str:
        blank = rf"concat({_cell_names(range(n_cells))}) SIMILAR TO '\s*'"
        if n_cells == 2:  # In a file of one column, "" is a row with a missing value.
            blank = "c0 IS NULL"
        filled = f"CASE WHEN ascii(c0) > 32 THEN true ELSE NOT ({blank}) END"
        return self._read_csv(separator, '"', n_cells, strict) + f" WHERE {filled}"

    def _read_csv(self, separator: str, quote: str, n_cells: int, strict: bool) -> str:
        columns = ", ".join(f"c{position}: 'VARCHAR'" for position in range(n_cells))
        return (
            f"read_csv({self._database.pattern}, auto_detect = false, header = false, "
            f"delim = {literal(separator)}, quote = '{quote}', escape = '{quote}', "
            f"columns = {{{columns}}}, nullstr = '\x1e', null_padding = true, parallel = false, "
            f"strict_mode = {strict}, hive_partitioning = false)"
        )


class _ParquetFile(TableFile):
    """A Parquet file. Numbers, booleans and dates keep their types, and the rest comes as text."""

    description = "Parquet"

    def __init__(self, database: _Database) -> None:
        self._database, self.path = database, database.path
        self._source = f"read_parquet({database.pattern}, hive_partitioning = false)"
        columns = database.rows(f"DESCRIBE FROM {self._source}")
        _check_width(len(columns), self.path)
        self._types = [column[1] for column in columns]
        # pandas stores an index that has no name as a column.
        names = [column[0] for column in columns]
        self.header = Header(["" if name.startswith("__index_level_") else name for name in names])

    def _read(self, positions: Sequence[int], whole: bool) -> Iterator[pa.RecordBatch]:
        n_rows = _batch_rows(positions)
        if whole:  # One batch saves a copy.
            [(n_rows,)] = self._database.rows(f"SELECT count(*) FROM {self._source}")
        columns = ", ".join(f"#{position + 1}{self._cast(position)}" for position in positions)
        return self._database.batches(f"SELECT {columns} FROM {self._source}", n_rows)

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


@contextmanager
def _as_plain_utf8(path: Path, encoding: str) -> Iterator[Path]:
    """The file itself if it will do, else a private copy that lasts as long as the block.

    The copy is whole before any row is read, so a damaged file gives no rows at all.
    """
    if path.suffix.lower() not in _COMPRESSED and codecs.lookup(encoding).name in _UTF_8:
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="gpustump-") as folder:
        copy = Path(folder, "table.txt")
        _write_copy(path, encoding, copy)
        yield copy


def _write_copy(path: Path, encoding: str, copy: Path) -> None:
    try:
        with _open_text(path, encoding) as text, copy.open("w", encoding="utf-8", newline="") as to:
            shutil.copyfileobj(text, to)
    except UnicodeError:
        cause = _WRONG_ENCODING.format(encoding)
        if path.suffix.lower() in _COMPRESSED:
            cause += ", or get it again if it is damaged"
        raise ValueError(f"cannot read {path}: {cause}") from None
    except (OSError, EOFError, zlib.error) as error:
        if isinstance(error, OSError) and error.errno is not None:  # such as a full disk
            raise ValueError(
                f"cannot unpack {path} in {copy.parent.parent}: {error.strerror}; "
                "set TMPDIR to a folder with room for its text"
            ) from None
        raise ValueError(
            f"cannot read {path}: it is damaged or cut short ({error}); get the file again"
        ) from None


def _open_text(path: Path, encoding: str) -> TextIO:
    suffix = path.suffix.lower()
    if suffix == ".gz":
        return gzip.open(path, "rt", encoding=encoding, newline="")
    if suffix == ".zst":
        return io.TextIOWrapper(pa.input_stream(path, "zstd"), encoding, newline="")
    return path.open(encoding=encoding, newline="")


def _check_width(n_columns: int, path: Path) -> None:
    if n_columns > _MAX_COLUMNS:
        raise ValueError(
            f"{path} has {n_columns:,} columns, and the command line reads at most "
            f"{_MAX_COLUMNS:,}; fit it from Python"
        )


def _cells_to_read(lines: list[str], separator: str) -> int:
    """One more than any of these lines needs, so that a long row shows."""
    return max(line.count(separator) for line in lines) + 2


def _cell_names(positions: Iterable[int]) -> str:
    return ", ".join(f"c{position}" for position in positions)


def _batch_rows(positions: Sequence[int]) -> int:
    return min(_BATCH_ROWS, _BATCH_CELLS // len(positions))


def _without_last_rows(batches: Iterator[pa.RecordBatch], n_rows: int) -> Iterator[pa.RecordBatch]:
    """Hold that many rows back at all times, so that the last ones never come out."""
    held: list[pa.RecordBatch] = []
    for batch in batches:
        rows = pa.Table.from_batches([*held, batch])
        n_ready = max(0, len(rows) - n_rows)
        yield from rows.slice(0, n_ready).to_batches()
        held = [rest for rest in rows.slice(n_ready).to_batches() if len(rest)]


def _unquoted(cells: pa.Array) -> pa.Array:
    """DuckDB sees a quote after one space, but not after several."""
    if not pc.any(pc.starts_with(cells, " ")).as_py():
        return cells
    return pc.replace_substring_regex(cells, _PADDED_QUOTES, r"\1")


def _trimmed(row: Iterable[str | None]) -> Row:
    return [re.sub(_PADDED_QUOTES, r"\1", cell).strip() for cell in row if cell is not None]


def _joined(pieces: pa.ChunkedArray) -> pa.Array:
    return pieces.chunk(0) if pieces.num_chunks == 1 else pieces.combine_chunks()


def connect(*readable: str) -> duckdb.DuckDBPyConnection:
    """A database in memory that can read these paths, and no other file or address."""
    connection = duckdb.connect(config=dict(_SETTINGS))
    paths = ", ".join(map(literal, readable))
    connection.execute(
        f"SET allowed_paths = [{paths}]; SET enable_external_access = false;"
        "SET enable_progress_bar = false; SET TimeZone = 'UTC'"
    )
    return connection


def evaluate(expression: str, cells: pa.Array) -> pa.Array:
    """The value of an SQL expression for each `cell`."""
    with connect() as database:
        rows = database.from_arrow(pa.table({"cell": cells}))
        return rows.select(expression).to_arrow_table().column(0).combine_chunks()


def literal(text: str) -> str:
    """The text as an SQL string. Binding it instead would make DuckDB import pandas."""
    return "'" + text.replace("'", "''") + "'"
