"""Running the command line in this process, in an empty folder."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path

import pytest

from gpustump.cli import main

ROOT = Path(__file__).parents[2]


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def rows(self):
        return list(csv.DictReader(io.StringIO(self.out, newline="")))

    def column(self, name):
        return [row[name] for row in self.rows]

    def line(self, first_word):
        """The words after this one, on the first line of the report that starts with it."""
        lines = (line.split() for line in self.out.splitlines())
        return " ".join(next(words[1:] for words in lines if words[:1] == [first_word]))


class CommandLine:
    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, command, *more):
        """The result of a command that must succeed."""
        result = self._run(command, more)
        assert result.status == 0, result.err
        return result

    def error(self, command, *more):
        """The one line of a command that must fail."""
        result = self._run(command, more)
        assert result.status != 0
        (line,) = result.err.splitlines()
        assert line.startswith("gpustump: error: ")
        return line

    def _run(self, command, more):
        words = [*command.split(), *map(str, more)]
        if words[0] == "fit" and "--backend" not in words:
            words += ["--backend", "numpy"]  # Which never waits for a compiler.
        try:
            status = main(words)
        except SystemExit as exit:
            status = exit.code
        return Result(status, *self._capsys.readouterr())


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    pytest.importorskip("duckdb")
    monkeypatch.chdir(tmp_path)
    return CommandLine(capsys)


@pytest.fixture
def write(tmp_path):
    """Writes text exactly as given, or lines, or a dict of columns as Parquet."""

    def write(name, content, encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        if isinstance(content, dict):
            parquet = pytest.importorskip("pyarrow.parquet")
            parquet.write_table(pytest.importorskip("pyarrow").table(content), path)
        else:
            text = content if isinstance(content, str) else "\n".join(content) + "\n"
            path.write_bytes(text.encode(encoding))
        return path

    return write


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture
def loans(write):
    """The first 200 of the example's loans, as loans.csv."""
    return write("loans.csv", (ROOT / "examples" / "loans.csv").read_text().splitlines()[:201])
