"""Choosing a model, and the additive classifier and the regressor on the command line."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gpustump import AdditiveClassifier, AdditiveRegressor, load
from gpustump.cli import compare
from gpustump.cli.arguments import LOSSES, PARAMETERS

QUICK = "--n-bags 1 --max-rounds 30 --interactions 0"
FIT_ALL = "fit t.csv --target y --holdout 0 --out model.json"


def numbers(result, column="prediction"):
    return np.array(result.column(column), float)


def with_and_without_model(result, metric):
    with_model, with_none, *_ = result.line(metric).replace("(", "").replace(",", "").split()
    return float(with_model), float(with_none)


@pytest.fixture
def claims(cli):
    """Policies whose claims a year are 0.5 in the country and 2 in town, as claims.csv."""
    random = np.random.default_rng(0)
    area, years = random.choice(["country", "town"], 400), random.integers(1, 9, 400) / 4
    counts = random.poisson(np.where(area == "town", 2.0, 0.5) * years)
    policies = pd.DataFrame({"area": area, "years": years, "claims": counts})
    policies.to_csv("claims.csv", index=False)
    return policies


@pytest.mark.parametrize(
    ("cells", "options", "estimator"),
    [
        (["0.5", "2"], "", "AdditiveRegressor"),
        (["$5", "$1200"], "", "AdditiveRegressor"),
        (range(101), "", "AdditiveRegressor"),
        (range(100), "--n-estimators 1", "AdaBoostClassifier"),
        (range(101), "--model adaboost --n-estimators 1", "AdaBoostClassifier"),
        (["0.5", "2"], "--categorical y", "AdditiveClassifier"),
        (["1.0", "2.0"], "", "AdditiveClassifier"),
        (["a", "b"], "--algorithm real", "AdaBoostClassifier"),
        (["a", "b"], "--class-weight balanced", "AdditiveClassifier"),
        ([f"{n} kg" for n in range(12)], "", "AdditiveRegressor"),
        (["1", "2"], f"--model additive {QUICK}", "AdditiveClassifier"),
        (["1", "2"], "--model regression", "AdditiveRegressor"),
        (["1", "2"], "--loss gamma", "AdditiveRegressor"),
    ],
)
def test_the_target_chooses_the_model_unless_an_option_does(cli, write, cells, options, estimator):
    write("t.csv", ["x,y", *(f"{row % 2},{cell}" for row, cell in enumerate([*cells] * 5))])
    cli(f"{FIT_ALL} {options}")
    assert type(load("model.json")).__name__ == estimator


def repeated(numbers, sizes):
    return np.repeat(numbers, sizes).tolist()


@pytest.mark.parametrize(
    ("target", "model"),
    [
        (repeated(range(5), [900, 90, 12, 3, 1]), "regression"),  # claims
        (np.random.default_rng(0).geometric(0.2, 300).tolist(), "regression"),  # visits
        (repeated(range(21, 60), 8), "regression"),  # ages
        (repeated(range(80), 4), "regression"),
        (repeated(range(500, 3000, 100), 6), "regression"),  # round amounts
        ([number**2 for number in range(40)], "regression"),  # amounts that never recur
        (repeated(range(10), 20), "additive"),  # digits
        (repeated(range(1, 27), 8), "additive"),  # letters
        (repeated(range(1, 8), [400, 5, 17, 90, 30, 2, 3]), "additive"),  # uneven classes
        (repeated(range(3), [300, 30, 3]), "additive"),
        (repeated([100 + number**2 for number in range(15)], 8), "additive"),  # codes
    ],
)
def test_whole_numbers_are_a_quantity_or_classes(cli, write, target, model):
    write("t.parquet", {"x": np.arange(len(target)) % 2, "y": target})
    assert cli(f"fit t.parquet --target y {QUICK}").line("Model:").startswith(model)


def test_negative_predictions_of_an_amount_are_reported(cli, write):
    write("t.csv", ["a,b,y"] + ["0,0,0.5", "0,1,1", "1,0,1", "1,1,100"] * 30)
    fit = f"fit t.csv --target y --holdout 0 {QUICK}"
    assert "negative for 30 of the 120 rows, though the target never is. --loss" in cli(fit).out
    assert "negative" not in cli(f"{fit} --loss gamma").out


def test_compare_times_adaboost_unless_an_option_is_the_additive_models(cli, loans):
    command = "compare loans.csv --target outcome --backends numpy --repeats 1"
    assert cli(command).line("Timing").startswith("200 rounds")
    assert cli(f"{command} {QUICK}").line("Timing").startswith("the additive model")


def test_a_few_numbers_are_classes_and_the_report_offers_regression(cli, claims):
    fit = "fit claims.csv --target claims --n-estimators 1"
    assert "--model regression" in cli(fit).line("Model:")
    assert cli(f"{fit} --model adaboost").line("Model:") == "adaboost."


def test_the_additive_classifier_is_the_one_that_python_fits(cli, loans):
    cli(
        "fit loans.csv --target outcome --holdout 0 --out model.json --model additive --n-bags 2 "
        "--max-rounds 40 --interactions Age:home,2:term --increasing credit_score --weight amount "
        "--smoothness 0.75 --min-frequency 8"
    )
    table = pd.read_csv(loans)
    X, y = table.drop(columns=["outcome", "amount"]), table["outcome"]
    expected = AdditiveClassifier(
        smoothness=0.75,
        min_frequency=8,
        n_bags=2,
        max_rounds=40,
        interactions=[("age", "home"), ("income", "term")],
        monotonic_cst={"credit_score": 1},
        backend="numpy",
    ).fit(X, y, table["amount"])
    assert load("model.json").get_params() == expected.get_params()
    predicted = numbers(cli("predict model.json loans.csv"), "probability_repaid")
    assert predicted.tolist() == expected.predict_proba(X)[:, 1].tolist()


def test_pairs_that_were_found_are_reported(cli, write):
    write(
        "t.csv",
        ["a,b,y", *(f"{a},{b},{a != b}" for a in (0, 1) for b in (0, 1) for _ in range(25))],
    )
    result = cli("fit t.csv --target y --model additive --interactions 1 --n-bags 1 --max-rounds 9")
    assert result.line("accuracy").startswith("1.0000")
    assert "  a & b  " in result.out.partition("Top pairs")[2]


def test_a_regression_predicts_one_column_of_numbers(cli, write):
    write("t.csv", ["x,y"] + ["1,$10.50", "2,$30.50", "3,"] * 20)
    result = cli(FIT_ALL)
    assert result.line("y") == "target 10.5 to 30.5, mean 20.5"
    assert "left out 20 rows where the target 'y' is missing\n" in result.err
    predicted = cli("predict model.json t.csv")
    assert list(predicted.rows[0]) == ["prediction"]
    assert numbers(predicted)[:2] == pytest.approx([10.5, 30.5], abs=0.1)


def test_the_exposure_is_remembered_and_multiplies_the_prediction(cli, claims):
    result = cli("fit claims.csv --target claims --exposure Years --holdout 0 --out model.json")
    assert result.line("years").startswith("exposure 0.25 to 2")
    model = load("model.json")
    assert (model.loss, model.exposure, model.terms_) == ("poisson", "years", [("area",)])
    totals = claims.groupby("area").transform("sum")
    expected = claims["years"] * totals["claims"] / totals["years"]
    assert numbers(cli("predict model.json claims.csv")) == pytest.approx(expected, rel=0.05)
    assert model.predict(claims) == pytest.approx(expected, rel=0.05)


def test_predict_needs_the_exposure_in_any_notation(cli, claims, write):
    cli(f"fit claims.csv --target claims --exposure years --out model.json {QUICK}")
    half, whole = numbers(cli("predict model.json", write("t.csv", "years;area\n0,5;town\n1;town")))
    assert whole == pytest.approx(2 * half)
    assert "lacks column 'years'" in cli.error("predict model.json", write("t.csv", "area\ntown"))
    error = cli.error("predict model.json", write("t.csv", "area,years\ntown,1\ntown,0"))
    assert "'years' has '0' in data row 2, which is no exposure" in error


def test_a_file_with_no_header_has_its_exposure_in_the_same_place(cli, claims):
    claims.to_csv("bare.csv", index=False, header=False)
    for table, target, exposure in [("claims.csv", "claims", "years"), ("bare.csv", 3, 2)]:
        cli(f"fit {table} --target {target} --exposure {exposure} --out {target}.json {QUICK}")
    assert cli("predict 3.json bare.csv").out == cli("predict claims.json claims.csv").out


def test_the_sql_multiplies_by_the_exposure(cli, claims):
    cli(f"fit claims.csv --target claims --exposure years --out model.json {QUICK}")
    result = cli("explain model.json --sql claims --keep years")
    database = pytest.importorskip("duckdb").connect()
    database.execute("CREATE TABLE claims AS FROM 'claims.csv'")
    from_sql = database.execute(result.out).df()
    expected = numbers(cli("predict model.json claims.csv"))
    assert from_sql["prediction"].tolist() == pytest.approx(expected)


def test_the_scores_of_a_regression_follow_their_definitions(cli, claims):
    claims["w"] = np.arange(len(claims)) % 3
    claims[:300].to_csv("old.csv", index=False)
    claims[300:].to_csv("new.csv", index=False)
    fit = f"fit old.csv --target claims --exposure years --weight w --out m.json {QUICK}"
    result = cli(f"{fit} --test new.csv")
    y, years, w = (claims[name][300:].to_numpy() for name in ("claims", "years", "w"))
    predictions = numbers(cli("predict m.json new.csv")), years * (w @ y) / (w @ years)

    def mean(values):
        return w @ values / w.sum()

    def deviance(mu):
        return 2 * mean(y * np.log(np.maximum(y, 1e-300) / mu) - y + mu)

    for metric, formula in [
        ("RMSE", lambda mu: math.sqrt(mean((y - mu) ** 2))),
        ("R²", lambda mu: 1 - mean((y - mu) ** 2) / mean((y - mean(y)) ** 2)),
        ("deviance", deviance),
    ]:
        expected = [formula(mu) for mu in predictions]
        assert with_and_without_model(result, metric) == pytest.approx(expected, abs=1e-4)


def test_a_regression_is_scored_on_rows_that_it_never_saw(cli, write):
    random = np.random.default_rng(0)
    write("t.parquet", {name: random.random(200) for name in "abcy"})
    fit = f"fit t.parquet --target y {QUICK} --out"
    assert with_and_without_model(cli(fit, "part.json"), "R²")[0] < 0.1
    assert load("part.json").model_.features.class_sizes.sum() == 160
    cli(fit, "refitted.json", "--refit")
    cli(fit, "all.json", "--holdout", 0)
    assert Path("refitted.json").read_bytes() == Path("all.json").read_bytes()


def test_scores_of_rows_that_are_all_zero(cli, write):
    write("t.csv", ["x,y"] + ["1,0", "2,3"] * 10)
    write("new.csv", ["x,y", "1,0", "2,0"])
    result = cli(f"fit t.csv --target y --loss tweedie --test new.csv {QUICK}")
    assert result.line("R²").startswith("none")
    assert with_and_without_model(result, "deviance")[1] == pytest.approx(0)
    assert result.err == ""


def test_a_constraint_on_a_regression_is_on_its_prediction(cli, write):
    write("t.csv", ["x,y"] + ["1,0.5", "2,5", "3,4"] * 20)
    assert "Constraints on the prediction\n" in cli(f"{FIT_ALL} --increasing x").out
    low, middle, high = numbers(cli("predict model.json t.csv"))[:3]
    assert low < middle <= high


def test_a_quantile_is_reported_by_its_pinball_loss_and_coverage(cli, write):
    write("t.csv", ["x,y"] + [f"0,{y}" for y in range(1, 11)] * 3)
    write("new.csv", ["x,y", "0,1", "0,4", "0,6", "0,7"])
    report = " ".join(cli("fit t.csv --target y --quantile 0.75 --test new.csv").out.split())
    # The model predicts 8, and the new rows' own quantile is 6.
    assert "pinball loss 0.875 (0.625 with no model) coverage 1.0000" in report


def test_a_tweedie_power_means_the_tweedie_loss(cli, claims):
    cli(f"fit claims.csv --target claims --exposure years --tweedie-power 1.2 --out m.json {QUICK}")
    assert (load("m.json").loss, load("m.json").tweedie_power) == ("tweedie", 1.2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--n-bags 2 --algorithm real", "--algorithm does not apply to the additive model, the"),
        ("--model adaboost --interactions 0", "--model additive or regression"),
        ("--model additive --n-estimators 5", "--n-estimators does not apply to the additive"),
        ("--model additive --exposure years", "--exposure does not apply"),
        ("--model adaboost --loss poisson", "--loss does not apply"),
        ("--exposure years --early-stopping", "--early-stopping does not apply to the regression"),
        ("--model regression --class-weight balanced", "--model adaboost or additive"),
        ("--model regression --increasing years --positive 1", "--positive does not apply"),
        ("--exposure years --loss squared_error", "needs --loss poisson, gamma or tweedie"),
        ("--exposure claims", "--exposure and --target name the same column"),
        ("--exposure area", "column 'area' has 'town' in data row 1, which is not a number"),
        ("--loss poisson --tweedie-power 1.2", "--tweedie-power is for --loss tweedie"),
        ("--loss poisson --quantile 0.9", "--quantile is for --loss quantile"),
        ("--quantile 90", "--quantile must be a number above 0 and below 1"),
        ("--quantile 0.9 --exposure years", "needs --loss poisson, gamma or tweedie"),
        ("--tweedie-power 3", "--tweedie-power must be a number from 1 to 2"),
        ("--loss gamma", "but gamma needs numbers above 0"),
        ("--loss poisson --categorical claims", "leave the target out of --categorical"),
        ("--loss poisson --n-bags 65", "--n-bags must be"),
        ("--loss poisson --smoothness 2", "--smoothness must be a number from 0 to 1"),
        ("--loss poisson --min-frequency 0", "--min-frequency must be"),
        ("--loss poisson --interactions area", "one number, or pairs such as age:income"),
        ("--loss poisson --interactions area:yeers", "did you mean 'years'?"),
        ("--loss poisson --interactions area:claims", "'claims', which is not a feature"),
        ("--loss poisson --interactions area:area", "--interactions pairs column 'area' with"),
    ],
)
def test_an_option_that_does_not_fit_the_model_is_one_line(cli, claims, options, message):
    assert message in cli.error(f"fit claims.csv --target claims {options}")


@pytest.mark.parametrize(
    ("cell", "options", "message"),
    [
        ("0.5", "--model additive", "and a fraction is not a class; give --model regression"),
        ("0.5", "--n-estimators 9", "does not apply to the regression model"),
        ("-1", "--loss poisson", "has '-1' in data row 3, but poisson needs numbers of 0 or more"),
        ("inf", "--model regression", "has 'inf' in data row 3"),
        ("high", "--model regression", "has 'high' in data row 3, which is not a number"),
    ],
)
def test_a_target_that_does_not_fit_the_model_is_named(cli, write, cell, options, message):
    write("t.csv", ["x,y", "1,1", "2,2", f"3,{cell}"])
    assert message in cli.error(f"{FIT_ALL} {options}")


def test_help_states_the_estimators_own_defaults():
    shared = "smoothness", "min_frequency", "interactions", "n_bags", "max_rounds"
    for name in ("loss", "tweedie_power", *shared):
        assert f"(default: {AdditiveRegressor().get_params()[name]})" in PARAMETERS[name]["help"]
    with pytest.raises(ValueError, match="loss must be") as error:
        AdditiveRegressor(loss="").fit([[1]], [1])
    assert str(error.value).count("'") == 2 * len(LOSSES) + 2
    assert all(repr(loss) in str(error.value) for loss in LOSSES)


def test_compare_times_a_regression_with_exposures(cli, claims):
    command = "compare claims.csv --target claims --exposure years --backends numpy --repeats 1"
    result = cli(f"{command} {QUICK}")
    assert result.line("Timing") == "the regression model on 400 rows and 1 feature of claims.csv"


@pytest.mark.parametrize("options", ["--model additive", "--loss gamma"])
def test_compare_makes_synthetic_rows_for_each_model(cli, monkeypatch, options):
    monkeypatch.setattr(compare, "SYNTHETIC_SHAPE", (50, 2))
    result = cli(f"compare --backends numpy --repeats 1 {QUICK} {options}")
    assert result.line("numpy").endswith("1.0x")


@pytest.mark.parametrize("options", ["--exposure years", "--model additive --interactions a:b"])
def test_synthetic_rows_have_no_columns_to_name(cli, options):
    assert "is about a table's columns" in cli.error(f"compare {options}")
