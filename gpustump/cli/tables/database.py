"""DuckDB, confined to the one file that the user named."""

from __future__ import annotations

from gpustump.cli.extras import duckdb, pa

_SETTINGS = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
    "enable_external_file_cache": False,  # It would keep a streamed file in memory.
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
