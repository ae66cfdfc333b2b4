"""`gpustump predict` reads each column as the model's training did, and writes CSV safely."""

import datetime
import os
from pathlib import Path

import numpy as np
import pytest

from gpustump import AdaBoostClassifier, GreedyTreeClassifier
from gpustump.cli import main
from gpustump.cli.tables import files

pd = pytest.importorskip("pandas")

DAYS = [datetime.date(2024, 1, 2), datetime.date(2024, 2, 1)]
HOURS = [datetime.timedelta(hours=1), datetime.timedelta(hours=30)]
BIG = 2**60


def save(X, y=("a", "b"), **parameters):
    X = pd.DataFrame(X) if isinstance(X, dict) else X
    model = AdaBoostClassifier(5, backend="numpy", **parameters).fit(X, list(y))
    model.save("model.json")
    return model


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(files, "_BATCH_ROWS", 2)


@pytest.mark.parametrize(
    ("fitted", "given"),
    [
        (["02134", "02135"], ["02134", "02135"]),
        (["02134", "02135"], ["2134", "2135.0"]),
        (["02134", "02135"], {"x": [2134, 2135]}),
        (["01", "1"], ["01", "1"]),
        (pd.Categorical([2134, 2135]), ["02134", "2135.0"]),
        (pd.Categorical([BIG, BIG + 1]), [BIG, BIG + 1]),
        (pd.Categorical([0.5, 1.5]), ['"0,5"', '"1,5"']),
        (pd.Categorical([False, True]), ["FALSE", "true"]),
        (pd.Categorical(["low", "high"], ["low", "high"], ordered=True), ["low", "high"]),
        (["False", "True"], {"x": [False, True]}),
        ([False, True], ["FALSE", "True"]),
        ([False, True], ["0", "1"]),
        ([" 36 months", " 60 months"], ["36 months", "60\u00a0months "]),
        (["caf\u00e9", "tea"], ["cafe\u0301", "tea"]),
        (["NA", None], ["NA", '""']),
        (["EU", None], ["EU", "NA"]),
        ([1.0, np.nan], ["1", '""']),
        ([-1.5, 2.0], ["\u22121.5", "inf"]),
        ([1.5, 2.5], {"x": ["1.5", " 2.5"]}),
        (DAYS, ["2024-01-02", "1 Feb 2024"]),
        (DAYS, {"x": DAYS}),
        (pd.to_datetime(["2024-01-02 10:00Z", "2024-01-02 11:00Z"]),
         ["2024-01-02T12:00:00+02:00", "2024-01-02 11:00Z"]),
        (HOURS, ["0 days 01:00:00", "1 days 06:00:00"]),
    ],
)  # fmt: skip
def test_a_model_from_python_finds_its_values_in_a_file(cli, write, fitted, given):
    X = pd.DataFrame({"x": fitted})
    codes = isinstance(fitted[0], str) and fitted[0].isdecimal()
    model = save(X, categorical_features=["x"] if codes else "auto")
    is_parquet = isinstance(given, dict)
    path = write("t.parquet", given) if is_parquet else write("t.csv", ["x", *map(str, given)])
    result = cli("predict model.json", path)
    assert result.err == ""
    assert result.column("prediction") == ["a", "b"]
    assert list(map(float, result.column("probability_b"))) == model.predict_proba(X)[:, 1].tolist()


@pytest.mark.parametrize("fitted_on", ["t.csv", "t.parquet"])
def test_csv_and_parquet_are_interchangeable(cli, fitted_on):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "n": np.where(random.random(200) < 0.2, np.nan, random.normal(size=200)),
            "zip": random.choice(["02134", "10001", None], 200),
            "ok": random.choice([True, False, None], 200),
            "day": random.choice([*DAYS, None], 200),
            "at": pd.to_datetime(random.integers(0, 10**9, 200), unit="s", utc=True),
            "time": random.choice([datetime.time(9), datetime.time(17, 30)], 200),
            "y": random.choice([3, 5, 7], 200),
        }
    )
    table.index = random.permutation(200) * 2
    table.to_csv("t.csv")
    table.to_parquet("t.parquet")
    report = cli(f"fit {fitted_on} --target y --n-estimators 30 --out model.json")
    kinds = [report.line(name).split()[0] for name in table]
    assert kinds == ["number", "code", "boolean", "date", "date", "duration", "target"]
    from_csv = cli("predict model.json t.csv --keep zip")
    assert len(set(from_csv.column("probability_3"))) > 20
    assert from_csv == cli("predict model.json t.parquet --keep zip")


def test_a_batch_may_be_all_missing_or_all_digits(cli, write, small_batches):
    X = pd.DataFrame(
        {
            "n": [np.nan, np.nan, 1.5, 2.5, 1.5, np.nan],
            "t": ["1", "2", None, None, "x", "y"],
            "day": [*DAYS, *DAYS, None, None],
        }
    )
    model = save(X, "abbaba", categorical_features=["t"])
    write("t.csv", ["Title", "n,t,day,id", *(f"{r},0" for r in X.to_csv(index=False).split()[1:])])
    result = cli("predict model.json t.csv")
    assert list(map(float, result.column("probability_b"))) == model.predict_proba(X)[:, 1].tolist()


def test_columns_match_by_name_and_an_absent_one_is_named(cli, write):
    save({"x": [1, 2], "X": [5, 5], "z": [0, 0]})
    result = cli("predict model.json", write("t.csv", ["more,Z,X,x", "q,0,2,1", "r,0,1,2"]))
    assert result.column("prediction") == ["a", "b"]
    message = cli.error("predict model.json", write("t.csv", ["x,w", "1,2"]))
    assert "lacks columns that the model was fitted on: 'X', 'z'" in message


@pytest.mark.parametrize(
    ("lines", "keep"),
    [(["0,1", "0,2"], []), (["p,q", "0,1", "0,2"], []), (["id,p,q", "9,0,1", "8,0,2"], ["id"])],
)
def test_a_model_with_no_names_takes_columns_in_order(cli, write, lines, keep):
    save([[0, 1], [0, 2]])
    result = cli("predict model.json", write("t.csv", lines), *(f"--keep={name}" for name in keep))
    assert result.column("prediction") == ["a", "b"]
    assert "cannot tell which" in cli.error("predict model.json", write("t.csv", ["1,2,3"]))


def test_a_file_with_no_header_may_leave_out_the_target(cli, write):
    write("t.csv", ["a,0,1", "b,0,2"] * 2)
    cli("fit t.csv --target 1 --model adaboost --holdout 0 --out model.json")
    for lines in (["b,0,1", "a,0,2", "a,0,2"], ["0,1", "0,2", "0,2"]):
        assert cli("predict model.json", write("t.csv", lines)).column("prediction") == list("abb")


def test_a_tree_predicts_too(cli, write):
    GreedyTreeClassifier().fit(pd.DataFrame({"x": [1, 2, 3]}), [4, 6, 5]).save("model.json")
    result = cli("predict model.json", write("t.csv", ["x", "3", "2"]))
    assert result.out.splitlines() == [
        "prediction,probability_4,probability_5,probability_6",
        "5,0,1,0",
        "6,0,0,1",
    ]


def test_an_unseen_category_is_reported_once(cli, write, small_batches):
    save({"home": ["own", "rent"]})
    result = cli("predict model.json", write("t.csv", ["home", *["RENT"] * 5]))
    (warning,) = result.err.splitlines()
    assert "'home' has categories that training did not in 1 of 1 rows" in warning
    assert result.column("probability_b") == ["0.5"] * 5


@pytest.mark.parametrize(
    ("fitted", "cell", "message"),
    [
        ([1, 2], "many", "'many' in data row 1, which is not a number"),
        (DAYS, "45293", "which is not a date"),
        (HOURS, "3600", "which is not a duration"),
    ],
)
def test_a_column_of_another_kind_is_refused(cli, write, fitted, cell, message):
    save({"x": fitted})
    assert message in cli.error("predict model.json", write("t.csv", ["x", cell]))


def test_text_stays_text_and_numbers_stay_numbers(cli, write):
    save({"x": [1, 2]}, ["=1+1", "-1"])
    cells = ["=1+1", "@SUM(A1)", "-2+3", "+A1", "-5", "-1.5e-3", "-", "007", 'a,"b"\nc', "9" * 20]
    write("t.csv", pd.DataFrame({"=id": cells, "x": [1, 2] * 5}).to_csv(index=False))
    result = cli("predict model.json t.csv --keep =id")
    assert result.column("'=id") == ["'" + cell for cell in cells[:4]] + cells[4:]
    assert result.column("prediction") == ["'=1+1", "-1"] * 5


def test_a_table_with_no_rows_gives_the_header(cli, write):
    save({"x": [1, 2]})
    result = cli("predict model.json --keep x --", write("t.csv", ["x,z"]))
    assert result.out == "x,prediction,probability_a,probability_b\n"


def test_a_late_fault_leaves_the_earlier_output_whole(cli, write, small_batches):
    save({"x": [1, 2]})
    write("t.csv", ["x", "1", "2", "1", "2", "1"])
    assert cli("predict model.json t.csv --out out.csv").out == ""
    whole = Path("out.csv").read_text()
    assert whole == cli("predict model.json t.csv").out
    write("t.csv", ["x", "2", "1", "2", "1", "oops"])
    assert "'oops' in data row 5" in cli.error("predict model.json t.csv --out out.csv")
    assert Path("out.csv").read_text() == whole
    assert sorted(os.listdir()) == ["model.json", "out.csv", "t.csv"]


def test_rows_are_written_before_the_whole_file_is_read(cli, write, small_batches, capsys):
    save({"x": [1, 2]})
    write("t.csv", ["x,z", *["1,0"] * 5, "1"])
    assert main(["predict", "model.json", "t.csv"]) == 1
    assert len(capsys.readouterr().out.splitlines()) == 6


@pytest.mark.parametrize("out", ["t.csv", "link.csv", "model.json"])
def test_an_input_is_never_overwritten(cli, write, out):
    save({"x": [1, 2]})
    Path("link.csv").symlink_to(write("t.csv", ["x", "1"]))
    before = Path(out).read_bytes()
    assert "would overwrite an input" in cli.error("predict model.json t.csv --out", out)
    assert Path(out).read_bytes() == before


def test_a_kept_column_cannot_shadow_the_prediction(cli, write):
    save({"x": [1, 2]})
    write("t.csv", ["x,prediction", "1,old"])
    assert "would repeat a column" in cli.error("predict model.json t.csv --keep prediction")


def test_a_model_fitted_on_decimal_commas_does_not_take_a_point_for_one(cli, write):
    write("fit.tsv", ["x\ty", "2,5\tsmall", "1.234\tlarge"])
    cli("fit fit.tsv --target y --model adaboost --holdout 0 --out model.json")
    write("t.tsv", ["id\tx", "1\t1.234"])
    assert "'1.234' in data row 1, which depends on" in cli.error("predict model.json t.tsv")
    assert cli("predict model.json t.tsv --decimal comma").column("prediction") == ["large"]
    settled = write("t.csv", ["x", "1.234", "0.5"])
    assert cli("predict model.json", settled).column("prediction") == ["small", "small"]


def test_dates_in_a_column_that_held_numbers_are_refused(cli, write):
    save(pd.DataFrame({"x": [1.0, 2.0]}))
    table = write("t.parquet", {"x": pd.to_datetime(["2024-01-31"])})
    assert "column 'x'" in cli.error("predict model.json", table)


@pytest.mark.parametrize("kind", [AdaBoostClassifier, GreedyTreeClassifier])
def test_an_unused_column_must_be_there_but_may_hold_anything(cli, write, kind):
    X = pd.DataFrame({"n": [5, 5], "x": [1, 2], "day": DAYS[:1] * 2, "note": ["p", "p"]})
    kind(backend="numpy").fit(X, ["a", "b"]).save("model.json")
    write("t.csv", ["n,x,day,note", "#REF!,2,soon,q", "5%,1,1/2/03,r"])
    write("t.parquet", {"n": [[1], [2]], "x": [2, 1], "day": [0.5, 1.5], "note": [3, 4]})
    for table in ("t.csv", "t.parquet"):
        result = cli("predict model.json", table)
        assert (result.column("prediction"), result.err) == (["b", "a"], "")
    assert "fitted on: 'note'" in cli.error("predict model.json", write("t.csv", ["n,x,day"]))


def test_a_model_that_uses_no_column_still_scores_every_row(cli, write):
    with pytest.warns(UserWarning, match="nothing could be learnt"):
        save({"x": [1, 1, 1]}, "aab")
    result = cli("predict model.json", write("t.csv", ["x", "p", "q"]))
    assert result.column("prediction") == ["a", "a"]


def test_an_unused_column_may_settle_the_decimal_mark(cli, write):
    save({"x": [1, 2], "z": [0, 0]})
    result = cli("predict model.json", write("t.csv", ["x;z", "1,234;0,5"]))
    assert result.column("prediction") == ["a"]


@pytest.mark.parametrize(
    "notes",
    [{"units": ["%"]}, {"missing": "x"}, {"first_years": {"x": "1"}}, {"decimal_commas": 3}],
)
def test_damaged_notes_are_named(cli, write, notes):
    model = save({"x": [1, 2]})
    model.notes_ = notes
    model.save("model.json")
    message = cli.error("predict model.json", write("t.csv", ["x", "1"]))
    assert f"model.json is damaged: its note {next(iter(notes))!r}" in message
