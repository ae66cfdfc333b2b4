"""`gpustump report`."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gpustump import AdditiveRegressor, load

pytest.importorskip("jinja2")
pytest.importorskip("matplotlib")


def test_the_page_is_the_one_that_python_writes(cli, loans):
    cli("fit loans.csv --target outcome --n-estimators 1 --drop age --out model.json")
    options = "--weight amount --segments age home --points 600 50 20 --good repaid"
    result = cli(f"report model.json loans.csv --target outcome {options} --out report.html")
    X = pd.read_csv(loans)
    report = load("model.json").report(
        X, X["outcome"], X["amount"], segments=["age", "home"], points=(600, 50, 20), good="repaid"
    )
    report.save("expected.html")
    assert Path("report.html").read_bytes() == Path("expected.html").read_bytes()
    assert float(result.line("auc")) == pytest.approx(report.metrics["auc"], abs=1e-4)


def test_an_offset_comes_from_a_column(cli):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.integers(0, 2, 200), "before": random.normal(size=200)})
    table["y"] = table["x"] + table["before"] + random.normal(size=200)
    model = AdditiveRegressor(n_bags=1, backend="numpy")
    model.fit(table[["x"]], table["y"], offset=table["before"]).save("model.json")
    table.loc[:9, "y"] = None
    table.to_csv("rows.csv", index=False)
    command = "report model.json rows.csv --target y --out report.html"
    assert "name its column with --offset" in cli.error(command)
    result, rest = cli(command, "--offset", "before", "--segments", "x"), table[10:]
    errors = rest["y"] - model.predict(rest, offset=rest["before"])
    assert float(result.line("deviance")) == pytest.approx(np.mean(errors**2), rel=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [("--out report.html --segments sex", "--segments 'sex'"), ("--out loans.csv", "loans.csv")],
)
def test_a_fault_leaves_no_page(cli, loans, options, message):
    cli("fit loans.csv --target outcome --n-estimators 1 --out model.json")
    assert re.search(message, cli.error(f"report model.json loans.csv --target outcome {options}"))
    assert not Path("report.html").exists()
