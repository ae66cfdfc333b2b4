"""`fit --test`: scores on a second table."""

from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from gpustump.cli.tables import files

FIT = "fit old.csv --target y --test new.csv --out model.json"


@pytest.fixture
def old(write):
    return write("old.csv", ["x,y"] + ["1,no", "2,yes"] * 10)


def test_the_scores_are_those_of_what_predict_gives(cli, loans):
    table = pd.read_csv(loans)
    table[:120].to_csv("old.csv", index=False)
    table[120:].iloc[:, ::-1].rename(columns=str.upper).to_csv("new.csv", sep=";", index=False)
    result = cli("fit old.csv --target 10 --test new.csv --decimal point --out model.json")
    assert "Scores on 80 rows of new.csv" in result.out
    assert result.line("Saved").endswith("all 120 rows.")
    predicted = cli("predict model.json new.csv --decimal point").column("probability_repaid")
    truth, chances = table["outcome"][120:] == "repaid", list(map(float, predicted))
    assert result.line("AUC") == f"{roc_auc_score(truth, chances):.4f}"
    assert result.line("log").startswith(f"loss {log_loss(truth, chances):.4f}")


def test_the_model_decides_what_the_columns_are(cli, write):
    write("old.csv", ["zip,y"] + ["02134,01", "94110,02"] * 10)
    write("new.parquet", {"zip": [2134, 94110], "y": [1, 2]})
    result = cli("fit old.csv --target y --test new.parquet")
    assert result.line("accuracy").startswith("1.0000")


def test_batches_of_different_types_are_joined(cli, write, monkeypatch):
    monkeypatch.setattr(files, "_BATCH_ROWS", 2)
    write("old.csv", ["code,y"] + ["1,true", "2,false"] * 10)
    write("new.csv", ["code,y", "1,TRUE", "2,0", "1,1", "2,false", "1.5,", "1,true"])
    result = cli(f"{FIT} --categorical code")
    assert result.line("accuracy").startswith("1.0000")
    assert "left out 1 row where the target 'y' of new.csv is missing" in result.err


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        (["x,y", "1,no", "2,maybe"], "", "in new.csv, column 'y' has 'maybe' in data row 2"),
        (["x,y", "1,no", "two,yes"], "", "in new.csv, column 'x' has 'two' in data row 2"),
        (["x,z", "1,no"], "", "in new.csv, --target 'y' is not a column"),
        (["x,y", "1,"], "", "the target 'y' of new.csv has no values"),
        (["x,y"], "", "new.csv has no data rows"),
        (["x,y", "1,no"], "--refit", "leave out --holdout and --refit"),
        (["x,y", "1,no"], "--holdout 0.3", "leave out --holdout and --refit"),
        (["x,y", "1,no"], "--out new.csv", "would overwrite an input"),
        (["x,y", "1,no"], "--test absent.csv", "absent.csv does not exist"),
    ],
)
def test_a_fault_in_the_test_table_saves_no_model(cli, old, write, lines, options, message):
    write("new.csv", lines)
    assert message in cli.error(f"{FIT} {options}")
    assert not Path("model.json").exists()
