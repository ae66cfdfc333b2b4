import datetime
import sqlite3
from contextlib import closing

import pandas as pd
import pytest

from tests.support.postgres import find_programs, running_server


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


class PostgreSQL:
    """Keeps times to the microsecond. Nothing is committed, so each test finds it empty."""

    name = "postgres"

    def __init__(self, address):
        import psycopg

        self.connection = psycopg.connect(**address)
        self.connection.execute("SET jit = off")  # as docs/deploy.md advises

    def load(self, frame, table='"t"'):
        types = [self._type(frame[name]) for name in frame]
        names = ['"{}"'.format(name.replace('"', '""')) for name in frame]
        columns = ", ".join(map(" ".join, zip(names, types, strict=True)))
        self.connection.execute(f"CREATE TABLE {table} ({columns})")
        cells = [self._cells(frame[name]) for name in frame]
        with self.connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
            for row in zip(*cells, strict=True):
                copy.write_row(row)

    def _type(self, column):
        if column.dtype == "float32":
            return "REAL"
        if isinstance(column.dtype, pd.DatetimeTZDtype):
            return "TIMESTAMPTZ"
        return {
            "boolean": "BOOLEAN",
            "date": "DATE",
            "datetime64": "TIMESTAMP",
            "floating": "DOUBLE PRECISION",
            "integer": "BIGINT",
            "timedelta64": "INTERVAL",
        }.get(pd.api.types.infer_dtype(column), "TEXT")

    def _cells(self, column):
        if column.dtype.kind == "f":
            return column.tolist()
        cells = [None if pd.isna(cell) else cell for cell in column.astype(object)]
        return [x.to_pytimedelta() if isinstance(x, pd.Timedelta) else x for x in cells]


@pytest.fixture(scope="session")
def postgres_address():
    """How to connect to this process's own server."""
    pytest.importorskip("psycopg")
    if (programs := find_programs()) is None:
        pytest.skip("needs PostgreSQL's server programs")
    with running_server(programs) as address:
        yield address


@pytest.fixture(params=["sqlite", "duckdb", "postgres"])
def database(request):
    """An empty database of each kind in turn."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def postgres(postgres_address):
    """An empty PostgreSQL database."""
    database = PostgreSQL(postgres_address)
    with closing(database.connection):
        yield database


@pytest.fixture
def duckdb():
    """An empty DuckDB database."""
    database = DuckDB()
    with closing(database.connection):
        yield database


@pytest.fixture
def sqlite():
    """An empty SQLite database, whose columns hold values of any type."""
    database = SQLite()
    with closing(database.connection):
        yield database
