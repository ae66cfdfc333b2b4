"""`explain`, `compare`, and the command as a process."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from gpustump import DecisionStumpClassifier, GreedyTreeClassifier, __version__, load
from gpustump.cli import compare


@pytest.fixture
def model(cli, loans):
    cli("fit loans.csv --target outcome --n-estimators 10 --out model.json")
    return load("model.json")


def test_explain_prints_the_scorecard(cli, model):
    assert cli("explain model.json").out == f"{model.scorecard()}\n"
    assert cli("explain model.json --points 600 50 20").out == f"{model.scorecard((600, 50, 20))}\n"


@pytest.mark.parametrize("kind", [DecisionStumpClassifier, GreedyTreeClassifier])
def test_explain_prints_the_rules_of_a_tree(cli, kind):
    kind(backend="numpy").fit([[1], [2], [4]], ["no", "no", "yes\n"]).save("tree.json")
    assert cli("explain tree.json").out.splitlines() == [
        "all rows: no (2 of 3)",
        "|  x[0] <= 3: no (2 of 2)",
        "|  x[0] > 3: yes\\n (1 of 1)",
    ]
    for option in ("--sql t", "--plot tree.png", "--points 600 50 20"):
        assert f"{option.split()[0]} needs boosted" in cli.error(f"explain tree.json {option}")


def test_the_sql_gives_the_probabilities_of_predict(cli, model):
    database = pytest.importorskip("duckdb").connect()
    database.execute("CREATE TABLE loans AS FROM 'loans.csv'")
    query = cli("explain model.json --sql loans --keep age").out
    ages, _, probabilities = zip(*database.execute(query).fetchall(), strict=True)
    expected = cli("predict model.json loans.csv --keep age")
    assert list(map(str, ages)) == expected.column("age")
    assert probabilities == pytest.approx(list(map(float, expected.column("probability_repaid"))))


def test_columns_for_the_sql_to_keep_may_be_joined_by_commas(cli, model):
    expected = model.to_sql("loans", keep=["id", "age"])
    assert cli("explain model.json --sql loans --keep id,age").out == f"{expected}\n"


def test_explain_draws_a_plot(cli, model):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    cli("explain model.json --plot plot.svg")
    pyplot.close("all")
    assert "credit_score" in Path("plot.svg").read_text()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("explain loans.csv", "loans.csv is not a gpustump model"),
        ("explain absent.json", "absent.json: No such file or directory"),
        ("explain model.json --keep age", "needs --sql"),
        ("explain model.json --plot model.json", "would overwrite an input"),
        ("compare loans.csv", "give both TABLE and --target"),
        ("compare --repeats 0", "repeats must be an integer"),
        ("predict model.json", "required: TABLE; see gpustump predict --help"),
    ],
)
def test_a_mistake_is_one_line(cli, model, command, message):
    assert message in cli.error(command)


def test_compare_times_a_table(cli, loans):
    result = cli("compare loans.csv --target outcome --n-estimators 3 --backends numpy")
    assert result.line("Timing") == "3 rounds on 200 rows and 9 features of loans.csv"
    assert result.line("numpy").endswith("1.0x")


def test_compare_says_why_a_backend_cannot_run(cli, monkeypatch):
    monkeypatch.setattr(compare, "SYNTHETIC_SHAPE", (50, 2))
    reasons = {"cupy": "no driver", "numba": "not installed"}
    monkeypatch.setattr("gpustump.estimators.compare.why_unusable", reasons.get)
    result = cli("compare --n-estimators 3 --repeats 1")
    assert result.line("Timing").endswith("50 rows and 2 features of synthetic data")
    assert result.line("cupy") == "cannot run here: no driver"


def test_only_reading_a_table_needs_the_extra(cli, model, monkeypatch):
    for name in ("duckdb", "pyarrow"):
        monkeypatch.setitem(sys.modules, name, None)
    assert "base" in cli("explain model.json").out
    assert "needs duckdb, which is in gpustump's cli" in cli.error("predict model.json loans.csv")


@pytest.mark.parametrize(
    ("option", "output"), [("--version", f"gpustump {__version__}\n"), ("--help", "predict")]
)
def test_help_and_version_import_no_library(root, option, output):
    command = [sys.executable, "-X", "importtime", "-m", "gpustump", option]
    result = subprocess.run(command, cwd=root, capture_output=True, text=True, check=True)
    assert output in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "argparse" in imported
    assert not imported & {"numpy", "sklearn", "duckdb", "pyarrow"}


def test_a_closed_pipe_ends_the_command_quietly(root, model, loans):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "gpustump", "predict", loans.with_name("model.json"), loans]
    result = subprocess.run(command, cwd=root, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (result.returncode, result.stderr) == (141, b"")
