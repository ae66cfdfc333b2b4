"""DuckDB, confined to the one file that the user named."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gpustump.cli.extras import duckdb, pa
from gpustump.cli.tables.decoding import not_encoded_as

_SETTINGS = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
    "enable_external_file_cache": False,  # It would keep a streamed file in memory.
}

_QUOTES_OR_LINE_ENDS = "a quote is never closed, or two kinds of line end are mixed"
_CAUSES = {
    "encoded": not_encoded_as("utf-8"),
    "unterminated quote": _QUOTES_OR_LINE_ENDS,
    "invalid state": _QUOTES_OR_LINE_ENDS,
    "Expected Number of Columns": "a row has more cells than the header; is a quote missing?",
    "Maximum line size": "a row is over 2 MB long; is a quote never closed?",
}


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


class FileDatabase:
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

    def limit_memory(self, megabytes: int) -> None:
        """DuckDB keeps the text that it has read until it reaches this limit."""
        self._connection.execute(f"SET memory_limit = '{megabytes}MB'")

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
        """DuckDB's advice is about its own options, so give the cause in our terms."""
        message = str(error)
        causes = (cause for sign, cause in _CAUSES.items() if sign in message)
        cause = next(causes, "") or message.partition("\n")[0]
        line = re.search(r"CSV Error on Line: (\d+)", message)
        place = f"{self.path} at line {line[1]}" if line else self.path
        return ValueError(f"cannot read {place}: {cause}")
