"""A credit analyst's job: a short scorecard that is edited, monitored, applied and exported."""

import csv
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gpustump import AdaBoostClassifier, GreedyTreeClassifier, load

POINTS = "--points 600 50 20"
QUICK = "--n-bags 1 --max-rounds 30 --interactions 0"


@pytest.fixture
def model(cli, loans):
    cli("fit loans.csv --target outcome --n-estimators 20 --holdout 0 --out model.json")
    return load("model.json")


def numbers(result, column):
    return np.array(result.column(column), float)


def read_card(path):
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def write_card(path, lines):
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, lines[0])
        writer.writeheader()
        writer.writerows(lines)


def test_the_commands_in_the_manual_run(cli, root, loans, write):
    write("examples/loans.csv", loans.read_text())
    page = (root / "docs" / "command-line.md").read_text(encoding="utf-8")
    commands = re.findall(r"(?m)^gpustump ((?:fit|predict|explain) .*)", page)
    assert len(commands) > 5
    for command in commands:
        cli(f"{command} {QUICK}" if "--model additive" in command else command)
    assert read_card("decisions.csv")[0]["points"].isdecimal()


@pytest.mark.parametrize(
    "options",
    [
        "--target outcome",
        f"--target outcome --model additive {QUICK} --refit --increasing credit_score",
        f"--target credit_score --model regression {QUICK} --weight age",
    ],
)
def test_max_lines_shortens_the_saved_model(cli, loans, options):
    result = cli(f"fit loans.csv {options} --max-lines 6 --min-share 0.15 --out model.json")
    base, *lines = load("model.json").scorecard()
    assert 0 < len(lines) <= 6
    assert f"a scorecard of {len(lines)} lines" in result.line("Backend:")
    assert all(line.count >= 0.15 * base.count or "missing" in line.condition for line in lines)


def test_a_short_model_is_refitted_with_the_exposure(cli, write):
    write("t.csv", ["area,years,claims"] + ["town,1,6", "country,4,8"] * 100)
    cli(f"fit t.csv --target claims --exposure years --max-lines 2 --out model.json {QUICK}")
    predicted = numbers(cli("predict model.json t.csv"), "prediction")
    assert predicted[:2] == pytest.approx([6, 8], rel=0.02)


def test_the_scores_are_of_the_short_model(cli, loans):
    result = cli("fit loans.csv --target outcome --max-lines 2 --test loans.csv --out model.json")
    rows = cli("predict model.json loans.csv --keep outcome").rows
    assert len({row["probability_repaid"] for row in rows}) == 2
    accuracy = np.mean([row["prediction"] == row["outcome"] for row in rows])
    assert result.line("accuracy").startswith(f"{accuracy:.4f}")


@pytest.mark.parametrize("good", ["repaid", "default"])
def test_points_follow_from_the_odds_of_the_good_class(cli, model, good):
    result = cli(f"predict model.json loans.csv {POINTS} --good {good.upper()}")
    chances = numbers(result, f"probability_{good}")
    expected = 600 + 20 * np.log2(chances / (1 - chances) / 50)
    assert numbers(result, "points") == pytest.approx(expected)


def test_predict_and_sql_agree_on_whole_points_and_reasons(cli, model):
    options = f"{POINTS} --whole --good default --reasons 3 --group money=Income,debt_to_income"
    predicted = cli(f"predict model.json loans.csv {options}")
    database = pytest.importorskip("duckdb").connect()
    database.execute("CREATE TABLE loans AS FROM 'loans.csv'")
    from_sql = database.execute(cli(f"explain model.json --sql loans {options}").out).df()
    assert list(map(int, predicted.column("points"))) == from_sql["points"].tolist()
    for name in ("reason_1", "reason_2", "reason_3"):
        assert predicted.column(name) == from_sql[name].fillna("").tolist()
    assert "money" in predicted.column("reason_1")
    assert "income" not in predicted.column("reason_1")


def test_reasons_are_named_as_text_and_end_when_a_row_has_no_more(cli, write):
    write("t.csv", ["=cmd(),y"] + ["1,bad", "2,fine"] * 10)
    cli("fit t.csv --target y --out model.json")
    bad, fine, *_ = cli("predict model.json t.csv --reasons 2 --good fine").rows
    assert (bad["reason_1"], bad["reason_2"], fine["reason_1"]) == ("'=cmd()", "", "")
    cli("explain model.json --csv card.csv")
    assert not any(cell.startswith("=") for line in read_card("card.csv") for cell in line.values())
    cli("explain model.json --edited card.csv --out same.json")
    assert cli("predict same.json t.csv").out == cli("predict model.json t.csv").out


def test_a_regression_has_reasons_but_no_points(cli, write):
    write("t.csv", ["x,y"] + ["1,0.5", "2,9.5"] * 10)
    cli(f"fit t.csv --target y --out model.json {QUICK}")
    assert "needs --good and one of 'low'" in cli.error("predict model.json t.csv --reasons 1")
    assert cli("predict model.json t.csv --reasons 1 --good high").column("reason_1")[:2] == [
        "x",
        "",
    ]
    assert cli("predict model.json t.csv --reasons 1 --good low").column("reason_1")[:2] == [
        "",
        "x",
    ]
    assert "predicts a number" in cli.error(f"predict model.json t.csv {POINTS}")


def test_with_three_classes_points_are_for_each_or_for_the_good_one(cli, write):
    write("t.csv", ["x,y"] + ["1,1", "2,2", "3,3"] * 10)
    cli("fit t.csv --target y --n-estimators 4 --out model.json")
    each = cli(f"predict model.json t.csv {POINTS}")
    one = cli(f"predict model.json t.csv {POINTS} --good 2")
    assert list(each.rows[0])[-3:] == ["points_1", "points_2", "points_3"]
    assert one.column("points") == each.column("points_2")
    assert "needs --good and one of 1, 2, 3" in cli.error("predict model.json t.csv --reasons 1")


def test_an_edited_card_is_a_model_that_keeps_the_notes(cli, write):
    write("t.csv", ["rate,y"] + ["5%,no", "9%,yes", "9%,no", "5%,no", "5%,yes"] * 10)
    cli("fit t.csv --target y --holdout 0 --out model.json")
    cli(f"explain model.json {POINTS} --whole --csv card.csv")
    base, low, high = read_card("card.csv")
    low["high"] = high["low"] = "4"
    base["score"], low["score"], high["score"] = "500", "-30", "40"
    write_card("card.csv", [base, low, high])
    cli("explain model.json --edited card.csv --out edited.json")
    result = cli(f"predict edited.json {POINTS} --whole", write("new.csv", ["rate", "4%", "5%"]))
    assert result.column("points") == ["470", "540"]


def test_marked_lines_are_held_and_the_others_refitted(cli, model, loans):
    settings = f"{POINTS} --whole --good repaid --reference largest"
    cli(f"explain model.json {settings} --csv card.csv")
    lines = read_card("card.csv")
    marks = ["", "x", " Yes", "TRUE", "1", "FALSE", "no", "0"]
    for place, line in enumerate(lines):
        line["Fixed"] = marks[place] if place < len(marks) else ""
        line["score"] = str(float(line["score"]) + 30 * (line["Fixed"] == "x"))
    write_card("card.csv", lines[::-1])
    refit = "explain model.json --edited card.csv --refit loans.csv --target outcome"
    cli(f"{refit} --out new.json {settings} --csv new.csv")
    before, after = (
        {line["condition"]: float(line["score"]) for line in own}
        for own in (lines, read_card("new.csv"))
    )
    assert all(after[line["condition"]] == before[line["condition"]] for line in lines[1:5])
    assert after["base"] != before["base"]
    table = pd.read_csv(loans)
    chances = load("new.json").predict_proba(table.drop(columns="outcome"))[:, 1]
    assert chances.mean() == pytest.approx((table["outcome"] == "repaid").mean())

    write_card("card.csv", [line | {"Fixed": "maybe"} for line in lines])
    assert "'maybe' in the column 'fixed'; put x" in cli.error(refit)
    cli("explain model.json --csv card.csv")
    assert "no column 'fixed'" in cli(refit).err
    assert "--refit needs --target" in cli.error("explain model.json --refit loans.csv")


def test_reasons_against_the_best_line_are_those_of_python(cli, model, loans):
    options, settings = "--reasons 1 --good repaid --against best", {"against": "best"}
    names, _ = model.reasons(pd.read_csv(loans), 1, good="repaid", **settings)
    assert cli(f"predict model.json loans.csv {options}").column("reason_1") == list(names[:, 0])
    query = model.to_sql("t", reasons=1, good="repaid", **settings)
    assert cli(f"explain model.json --sql t {options}").out == f"{query}\n"
    assert "--against needs --reasons" in cli.error("predict model.json loans.csv --against best")


def test_a_gap_in_an_edited_card_writes_nothing(cli, model):
    cli("explain model.json --csv card.csv")
    lines = read_card("card.csv")
    lines[2]["low"] = str(float(lines[2]["low"]) + 0.25)
    write_card("card.csv", lines)
    before = set(Path().iterdir())
    assert "gap" in cli.error("explain model.json --edited card.csv --out new.json --csv new.csv")
    assert set(Path().iterdir()) == before


def test_no_card_appears_for_a_model_that_could_not_be_saved(cli, model, write):
    cli("explain model.json --csv card.csv")
    write("locked.json", "old").chmod(0o444)
    before = set(Path().iterdir())
    error = cli.error("explain model.json --edited card.csv --csv new.csv --out locked.json")
    assert "locked.json: the file is read-only" in error
    assert set(Path().iterdir()) == before


def test_the_monitored_card_is_that_of_python(cli, model, loans):
    table = pd.read_csv(loans)[100:]
    table.to_csv("new.csv", index=False)
    X, y = table.drop(columns="outcome"), table["outcome"]
    assert cli("explain model.json --data new.csv").out == f"{model.scorecard(X=X)}\n"
    result = cli(f"explain model.json --data new.csv --target Outcome --weight age {POINTS}")
    assert result.out == f"{model.scorecard((600, 50, 20), X=X, y=y, sample_weight=X['age'])}\n"


def test_monitoring_applies_the_exposure(cli, loans):
    cli(f"fit loans.csv --target amount --exposure age {QUICK} --out model.json")
    table = pd.read_csv(loans)
    expected = load("model.json").scorecard(X=table, y=table["amount"])
    assert cli("explain model.json --data loans.csv --target amount").out == f"{expected}\n"


def test_a_model_with_no_column_names_is_monitored_by_place(cli, write):
    X, y = [[1, 5], [2, 5], [3, 6]] * 5, [0, 1, 1] * 5
    model = AdaBoostClassifier(3, backend="numpy").fit(X, y)
    model.save("model.json")
    write("t.csv", [f"{a},{label},{b}" for (a, b), label in zip(X, y, strict=True)])
    result = cli("explain model.json --data t.csv --target 2")
    assert (result.out, result.err) == (f"{model.scorecard(X=X, y=y)}\n", "")


def test_the_onnx_file_gives_the_probabilities_of_predict(cli, model, loans):
    runtime = pytest.importorskip("onnxruntime")
    cli("explain model.json --onnx model.onnx")
    session, table = runtime.InferenceSession("model.onnx"), pd.read_csv(loans)
    types = {"tensor(double)": np.float64, "tensor(string)": object}
    inputs = {own.name: table[[own.name]].to_numpy(types[own.type]) for own in session.get_inputs()}
    [probabilities] = session.run(["probabilities"], inputs)
    expected = numbers(cli("predict model.json loans.csv"), "probability_repaid")
    assert probabilities[:, 1] == pytest.approx(expected, abs=1e-9)


def test_a_tree_has_no_points_or_reasons(cli, write):
    GreedyTreeClassifier(backend="numpy").fit([[1], [2]], [0, 1]).save("tree.json")
    write("t.csv", ["1"])
    for option in (POINTS, "--reasons 1"):
        assert "needs boosted stumps" in cli.error(f"predict tree.json t.csv {option}")
    for option in ("--csv", "--onnx", "--data", "--edited"):
        assert f"{option} needs boosted stumps" in cli.error(f"explain tree.json {option} t.csv")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit loans.csv --target outcome --min-share 0.1", "--min-share needs --max-lines"),
        ("fit loans.csv --target outcome --max-lines 0", "must be a whole number above 0"),
        ("predict model.json loans.csv --whole", "--whole needs --points"),
        ("predict model.json loans.csv --good repaid", "--good needs --points or --reasons"),
        ("predict model.json loans.csv --group a=age", "--group needs --reasons"),
        ("predict model.json loans.csv --reasons 1 --good paid", "one of 'default', 'repaid'"),
        ("predict model.json loans.csv --reasons 1 --group a=incme", "did you mean 'income'?"),
        ("predict model.json loans.csv --reasons 1 --group a=age b=age", "in two groups"),
        (
            "predict model.json loans.csv --points 600 0 20 --good repaid",
            "--points must be three finite",
        ),
        ("explain model.json --reasons 2", "--reasons needs --sql"),
        ("explain model.json --target outcome", "--target needs --data"),
        ("explain model.json --out new.json", "--out needs --edited"),
        ("explain model.json --sql t --data loans.csv", "give one of them"),
        ("explain model.json --csv model.json", "would overwrite an input"),
        ("explain model.json --data loans.csv --csv loans.csv", "would overwrite an input"),
        ("explain model.json --edited loans.csv --out model.json", "would overwrite an input"),
        ("explain model.json --edited loans.csv --onnx loans.csv", "would overwrite an input"),
        ("explain model.json --csv a --onnx ./a", "two options would both write a"),
        ("explain model.json --edited absent.csv", "absent.csv: No such file"),
        ("explain model.json --data loans.csv --target home", "not a class of the model"),
    ],
)
def test_a_mistake_is_one_line(cli, model, command, message):
    assert message in cli.error(command)
