import datetime
import sqlite3
from contextlib import closing

import pandas as pd
import pytest


class SQLite:
    """Keeps dates as ISO text, with `separator` before the time."""

    name = "sqlite"
    separator = " "

    def __init__(self):
        self.connection = sqlite3.connect(":memory:")

    def load(self, frame, table='"t"'):
        names = ", ".join('"{}"'.format(name.replace('"', '""')) for name in frame)
        self.connection.execute(f"CREATE TABLE {table} ({names})")
        rows = [list(map(self._cell, row)) for row in frame.astype(object).to_numpy().tolist()]
        marks = ", ".join("?" * frame.shape[1])
        self.connection.executemany(f"INSERT INTO {table} VALUES ({marks})", rows)

    def _cell(self, value):
        if pd.isna(value):
            return None
        if isinstance(value, datetime.datetime):
            return (value.tz_convert("UTC") if value.tzinfo else value).isoformat(self.separator)
        return value.isoformat() if isinstance(value, datetime.date) else value


class DuckDB:
    """Keeps every type, and NaN apart from NULL."""

    name = "duckdb"

    def __init__(self):
        self.connection = pytest.importorskip("duckdb").connect(config={"threads": 1})

    def load(self, frame, table='"t"'):
        import pyarrow as pa

        floats = {name: frame[name].to_numpy() for name in frame if frame[name].dtype.kind == "f"}
        columns = {name: pa.array(floats.get(name, frame[name])) for name in frame}
        self.connection.register("loaded", pa.table(columns))
        self.connection.execute(f"CREATE TABLE {table} AS SELECT * FROM loaded")


@pytest.fixture(params=[SQLite, DuckDB])
def database(request):
    """An empty database of each kind in turn."""
    database = request.param()
    with closing(database.connection):
        yield database


@pytest.fixture
def sqlite():
    """An empty SQLite database, whose columns hold values of any type."""
    database = SQLite()
    with closing(database.connection):
        yield database
