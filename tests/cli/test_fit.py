"""What `gpustump fit` prints and saves."""

import math
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gpustump import AdaBoostClassifier, load
from gpustump.cli.arguments import PARAMETERS, with_flags

FIT = "fit loans.csv --target outcome --n-estimators 10 --out model.json"
FIT_ALL = "fit --target y --holdout 0 --out model.json"


def rows_fitted():
    return load("model.json").model_.features.class_sizes.sum()


def test_the_example_is_what_its_script_writes(root, tmp_path):
    script = (root / "examples" / "make_loans.py").read_text()
    exec(script, {"__name__": "__main__", "__file__": str(tmp_path / "make_loans.py")})
    assert (tmp_path / "loans.csv").read_text() == (root / "examples" / "loans.csv").read_text()


def test_the_example_finds_the_effects_that_were_put_in(cli, root):
    result = cli("fit --target outcome", root / "examples" / "loans.csv")
    assert float(result.line("AUC")) > 0.85
    top = [line.split()[0] for line in result.out.partition("Top features\n")[2].splitlines()[:9]]
    assert (top[0], top[-1]) == ("credit_score", "amount")
    assert result.line("Backend:").startswith("numpy.")
    assert result.line("Not").startswith("saved: give --out")
    assert result.err == ""


@pytest.mark.parametrize(
    ("options", "n_rows", "words"),
    [
        ("", 160, "fitted on 160 of the 200 rows"),
        ("--holdout 0.5", 100, "fitted on 100 of the 200 rows"),
        ("--refit", 200, "fitted on all 200 rows"),
        ("--holdout 0", 200, "fitted on all 200 rows"),
    ],
)
def test_it_says_which_rows_the_saved_model_saw(cli, loans, options, n_rows, words):
    result = cli(f"{FIT} {options}")
    assert words in result.line("Saved")
    assert rows_fitted() == pytest.approx(n_rows, abs=1 if "0.5" in options else 0)
    assert ("held-out" in result.out) == (options != "--holdout 0")


def test_scores_are_of_rows_that_the_model_never_saw(cli, write):
    random = np.random.default_rng(0)
    write("noise.parquet", {f"x{j}": random.random(200) for j in range(30)} | {"y": [0, 1] * 100})
    result = cli(
        "fit noise.parquet --target y --holdout 0.5 --refit --model adaboost --out model.json"
    )
    assert float(result.line("AUC")) < 0.65
    predicted = cli("predict model.json noise.parquet --keep y").rows
    assert np.mean([row["y"] == row["prediction"] for row in predicted]) > 0.9


def test_a_table_of_counts_holds_out_a_share_of_every_line(cli, write):
    risks = [0.1, 0.2, 0.3, 0.5, 0.7, 0.8]
    lines = [f"g{grade},bad,{round(5000 * risk)}" for grade, risk in enumerate(risks)]
    lines += [f"g{grade},good,{round(5000 * (1 - risk))}" for grade, risk in enumerate(risks)]
    write("t.csv", ["grade,y,n", *lines])
    result = cli("fit t.csv --target y --weight n --algorithm real --out model.json")
    assert "of the 30,000 rows" in result.line("Saved")
    predicted = cli("predict model.json t.csv").column("probability_bad")[:6]
    assert list(map(float, predicted)) == pytest.approx(risks, abs=0.02)


def test_sampling_weights_are_held_out_with_their_rows(cli, write):
    write("t.csv", ["x,y,w", *(f"{row / 7},{row % 2},10" for row in range(100))])
    assert "Scores on 20 held-out rows" in cli("fit t.csv --target y --weight w").out


def test_scores_of_a_model_that_knows_only_the_class_shares(cli, write):
    write("t.csv", ["x,y"] + ["1,a"] * 300 + ["1,b"] * 100)
    result = cli("fit t.csv --target y")
    assert result.line("accuracy") == "0.7500 (0.7500 with no model)"
    assert result.line("AUC") == "0.5000"
    entropy = -0.75 * math.log(0.75) - 0.25 * math.log(0.25)
    _, loss, baseline, *_ = result.line("log").replace("(", "").split()
    assert (float(loss), float(baseline)) == pytest.approx((entropy, entropy), abs=1e-3)


def test_three_classes_of_which_one_has_a_single_row(cli, write):
    write("t.csv", ["x,y"] + ["1,a", "2,b"] * 10 + ["3,c"])
    result = cli("fit t.csv --target y")
    assert result.line("AUC") == "1.0000 (mean over classes)"


def test_each_column_is_shown_as_it_was_read(cli, write):
    write(
        "t.csv",
        [
            "n,zip,ok,day,wait,term,blank,y",
            "-1.5,02134,TRUE,2024-01-02,1:30:00,30 days,,a",
            "NaN,94110,false,,2 days 00:00:01,?,,b",
            "7,02134,,2024-03-04,,60 days,,a",
        ],
    )
    result = cli(FIT_ALL, "t.csv")
    assert [result.line(name) for name in ("n", "zip", "ok", "day", "wait", "term", "blank")] == [
        "number 1 missing -1.5 to 7",
        "code 2 values: '02134', '94110'",
        "boolean 1 missing",
        "date 1 missing 2024-01-02 to 2024-03-04",
        "duration 1 missing 1:30:00 to 2 days, 0:00:01",
        "text 1 missing 2 values: '30 days', '60 days'",
        "unused it has no values",
    ]


def test_a_wide_table_shows_the_columns_that_are_not_numbers(cli, write):
    write("t.parquet", {f"x{j}": [0, 1] for j in range(60)} | {"t": ["a", "b"], "y": [0, 1]})
    result = cli(FIT_ALL, "t.parquet")
    assert result.line("t").startswith("text")
    assert result.line("and") == "11 more number"


def test_options_decide_what_columns_are(cli, write):
    write(
        "t.csv", ["id,month,grade,size,note,y", "7,01,1,1,p,a", "8,02,2.0,3+,q,b", "9,12,?,2,r,b"]
    )
    cli(f"{FIT_ALL} t.csv --drop id,5 --numeric month --categorical GRADE size --min-frequency 1")
    schema = load("model.json").model_.features.schema
    assert schema.names == ("month", "grade", "size")
    assert {feature: found.n_bins for feature, found in schema.categories.items()} == {1: 2, 2: 3}


def test_flags_reach_the_estimator(cli, loans):
    cli(
        f"{FIT} --learning-rate 0.5 --algorithm real --max-bins 16 --min-samples-leaf 5 "
        "--class-weight balanced --early-stopping --n-iter-no-change 3 --n-jobs 1 "
        "--random-state 4 --increasing Credit_Score --decreasing debt_to_income"
    )
    expected = AdaBoostClassifier(
        10,
        learning_rate=0.5,
        algorithm="real",
        max_bins=16,
        min_samples_leaf=5,
        class_weight="balanced",
        early_stopping=True,
        n_iter_no_change=3,
        n_jobs=1,
        random_state=4,
        backend="numpy",
        monotonic_cst={"credit_score": 1, "debt_to_income": -1},
    )
    assert load("model.json").get_params() == expected.get_params()


@pytest.mark.parametrize("name", ["n_estimators", "algorithm", "max_bins", "n_iter_no_change"])
def test_help_states_the_estimators_own_default(name):
    default = AdaBoostClassifier().get_params()[name]
    assert f"(default: {str(default).removesuffix('.0')})" in PARAMETERS[name]["help"]


def test_a_weight_counts_as_repeats(cli, write):
    write("t.csv", ["x,w,y", "1,3,a", "1,1,b", "2,5,b", "2,0,a"])
    cli(FIT_ALL, "t.csv", "--weight", "w", "--model", "adaboost")
    model = load("model.json")
    assert model.feature_names_in_.tolist() == ["x"]
    assert model.model_.features.class_sizes.tolist() == [3, 6]
    write("t.csv", ["x,w,y", "1,3,a", "1,,b"])
    assert "'w' has '' in data row 2" in cli.error(FIT_ALL, "t.csv", "--weight", "w")


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        (["10", "9.0"], [9, 10]),
        (["-1", "+1"], [-1, 1]),
        (["TRUE", "false"], [False, True]),
        (["01", "02"], ["01", "02"]),
        (["a", "A"], ["A", "a"]),
        (["caf\u00e9", "cafe\u0301", "tea"], ["caf\u00e9", "tea"]),
    ],
)
def test_classes_keep_their_type(cli, write, cells, classes):
    cli(FIT_ALL, write("t.csv", ["x,y", *(f"{x},{cell}" for x, cell in enumerate(cells))]))
    assert repr(load("model.json").classes_.tolist()) == repr(classes)


def test_rows_with_no_label_are_left_out_aloud(cli, write):
    write("t.csv", ["x,y", "1,EU", "2,NA", "3,", "4,APAC"])
    assert "left out 2 rows where the target 'y' is missing" in cli(FIT_ALL, "t.csv").err
    assert rows_fitted() == 2
    assert "left out 1 row " in cli(FIT_ALL, "t.csv", "--categorical", "y").err
    assert load("model.json").classes_.tolist() == ["APAC", "EU", "NA"]


def test_parquet_labels_are_kept_as_python_will_see_them(cli, write):
    write("t.parquet", {"term": [" 36 months", "n/a"], "y": [0, 1]})
    cli(FIT_ALL, "t.parquet", "--model", "adaboost")
    assert load("model.json").predict([[" 36 months"], ["n/a"]]).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--max-bins 1", "--max-bins must be an integer from 2 to 255, not 1"),
        ("--holdout 1", "must be a number from 0 to below 1"),
        ("--drop incme", "--drop 'incme' is not a column; did you mean 'income'?"),
        ("--drop 11", "numbered from 1 to 10"),
        ("--increasing age --decreasing age", "'age' cannot be both"),
        ("--increasing home", "--increasing or --decreasing constrains column 'home'"),
        ("--positive repaid", "--positive names the class for --increasing"),
        ("--increasing age --positive late", "give one of 'default', 'repaid'"),
        ("--encoding base64", "must be a text codec"),
        ("--first-year 30", "must be a year of four digits"),
        ("--weight outcome", "name the same column"),
        ("--out loans.csv", "would overwrite an input"),
        ("--out nowhere/model.json", "there is no folder nowhere"),
        ("--out .", "it is a folder"),
    ],
)
def test_a_bad_option_is_one_line(cli, loans, options, message):
    before = loans.read_bytes()
    assert message in cli.error(f"{FIT} {options}")
    assert loans.read_bytes() == before


def test_progress_shows_only_on_a_terminal_and_changes_nothing(cli, loans, monkeypatch):
    assert "boosting" not in cli(FIT).err
    quiet = Path("model.json").read_bytes()
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "boosting" in cli(FIT).err
    assert Path("model.json").read_bytes() == quiet
    assert "predicting" in cli("predict model.json loans.csv").err


def test_a_name_cannot_drive_the_terminal(cli, write):
    result = cli(FIT_ALL, write("t.csv", ["\x1b[2Jx,y", "\x1b[31m,a", "b,b"]))
    assert "\x1b" not in result.out
    assert "\\x1b[2Jx" in result.out


def test_a_saved_model_has_no_name_from_a_held_out_row(cli, write):
    write("t.csv", ["name,x,y", *(f"Person {i}.,{i % 7},{i % 7 > 2}" for i in range(100))])
    cli("fit t.csv --target y --out m.json")
    assert Path("m.json").read_text().count("Person") <= 80


def test_every_row_group_of_a_parquet_file_is_read(cli):
    pd.DataFrame({"x": range(6), "y": list("aaabbb")}).to_parquet("t.parquet", row_group_size=2)
    result = cli(FIT_ALL, "t.parquet")
    assert (result.line("x"), result.line("y")) == ("number 0 to 5", "target 'a' (3), 'b' (3)")


def test_too_few_rows_to_stop_early_names_the_flag(cli, write):
    table = write("t.csv", ["x,y", "1,a", "2,b"])
    assert cli.error(FIT_ALL, table, "--early-stopping").endswith("leave out --early-stopping")


@pytest.mark.parametrize(
    ("low", "high", "positive", "shown"),
    [
        ("paid", "late", "late", "'late'"),
        ("late", "paid", "Paid", "'paid'"),
        ("1", "0", "0.0", "0"),
        ("true", "false", "false", "False"),
    ],
)
def test_positive_chooses_the_class_that_a_rise_favours(cli, write, low, high, positive, shown):
    write("t.csv", ["debt,y"] + [f"1,{low}", f"9,{high}"] * 10)
    result = cli(FIT_ALL, "t.csv", "--increasing", "debt", "--positive", positive)
    assert f"Constraints on the chance of {shown} " in result.out
    assert "debt  a rise never lowers it" in result.out
    predicted = cli("predict model.json t.csv").column("prediction")
    assert [label.lower() for label in predicted[:2]] == [low, high]


def test_the_class_of_the_constraints_is_shown_without_positive_too(cli, loans):
    report = cli(f"{FIT} --decreasing debt_to_income").out
    assert "Constraints on the chance of 'repaid' (--positive chooses the class)" in report
    assert "debt_to_income  a rise never raises it" in report
    assert "Constraints" not in cli(FIT).out


def test_a_constraint_against_the_rows_points_to_positive():
    warning = (
        "monotonic_cst says that a rise favours class 1, but the rows show the opposite, so ..."
    )
    assert with_flags(warning).endswith("name it with --positive")


def test_a_constraint_against_the_data_names_the_class_and_the_remedy(cli, loans):
    warning = cli(f"{FIT} --holdout 0 --increasing debt_to_income").err
    assert "'debt_to_income' favours class 'repaid'" in warning
    assert "--positive" in warning
