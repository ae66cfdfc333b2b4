"""The scorecard of every kind of model: pairs, numbers, special values and points."""

import pickle
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from gpustump import AdaBoostClassifier, AdditiveRegressor, load
from tests.support.cards import KINDS, POINTS, by_hand, fitted, lines_and_rows, scores_of


@pytest.mark.parametrize("kind", KINDS)
def test_scoring_by_hand_gives_the_score_and_the_training_figures(kind):
    X, y, model = fitted(kind)
    card = model.scorecard()
    assert any(row.feature_2 for row in card) == (kind != "adaboost")
    np.testing.assert_allclose(by_hand(card, X), scores_of(model, X), atol=1e-9)
    n_inexact = 0
    for row, own in lines_and_rows(card, X):
        assert row.count == own.sum()
        assert row.count or row.score != 0
        outcomes = y if row.label is None else y == row.label
        pools_small_cells = row.feature_2 is not None or row.label is None
        if row.count < (5 if pools_small_cells else 1):
            assert np.isnan(row.event_rate)
        elif row.event_rate != pytest.approx(outcomes[own].mean(), rel=1e-5, abs=1e-6):
            assert pools_small_cells
            n_inexact += 1
    assert n_inexact <= len(card) / 10


@pytest.mark.parametrize("kind", KINDS)
def test_contributions_and_importances_are_by_term(kind):
    X, _, model = fitted(kind)
    parts = model.contributions(X).reshape(len(X), len(model.terms_), -1)
    np.testing.assert_allclose(parts.sum(axis=1) + model.intercept_, scores_of(model, X), atol=1e-9)
    sizes = np.abs(parts).sum(axis=(0, 2))
    np.testing.assert_allclose(model.term_importances_, sizes / sizes.sum())


def test_a_pair_is_picked_in_either_order():
    X, _, model = fitted("binary")
    expected = model.contributions(X)[:, [model.terms_.index(("income", "home")), 1]]
    picked = model.contributions(X, features=[("home", "income"), ("debt",)])
    np.testing.assert_array_equal(picked, expected)
    with pytest.raises(ValueError, match="not one of the model's pairs"):
        model.contributions(X, features=[("home", "debt")])


def test_a_card_is_a_sequence_that_pickles():
    card = fitted("softmax")[-1].scorecard()
    rows = list(map(repr, card))
    assert len(card) == len(rows) == len(card.to_frame())
    assert [repr(card[-1]), *map(repr, card[20:90:7])] == [rows[-1], *rows[20:90:7]]
    assert str(pickle.loads(pickle.dumps(card))) == str(card)
    assert "against another class are the difference in score" in str(card)


def test_a_long_pair_prints_a_few_lines_and_says_how_many_more():
    card = fitted("identity")[-1].scorecard()
    n_lines = sum((row.feature, row.feature_2) == ("town", "income") for row in card)
    assert f"and {n_lines - 5} more lines" in str(card)
    assert len(str(card).splitlines()) < len(card)
    assert len(list(ElementTree.fromstring(card._repr_html_()).iter("tr"))) < len(card)


def test_a_log_link_gives_factors_that_multiply_to_the_prediction():
    X, y, model = fitted("log")
    card = model.scorecard()
    factors = [np.where(own, row.factor, 1) for row, own in lines_and_rows(card, X)]
    np.testing.assert_allclose(np.prod(factors, axis=0), model.predict(X))
    assert card.to_frame()["mean_outcome"][0] == card[0].mean_outcome == pytest.approx(y.mean())
    assert "mean outcome  factor" in str(card)


def test_ordered_categories_print_as_ranges():
    X = pd.DataFrame({"grade": pd.Categorical(list("abcd") * 5, ordered=True)})
    card = AdaBoostClassifier(1, backend="numpy").fit(X, X["grade"] > "c").scorecard()
    assert [row.condition for row in card] == ["base", "a <= grade <= c", "grade = d"]


def test_a_long_group_of_categories_is_also_printed_in_full():
    X = pd.DataFrame({"shop": list("abcdefghijkl") * 30})
    text = str(AdaBoostClassifier(1, backend="numpy").fit(X, X["shop"] > "j").scorecard())
    assert "and 2 more}" in text
    assert text.endswith("in full: shop in {a, b, c, d, e, f, g, h, i, j}")


def test_a_special_value_has_its_own_line_and_does_not_divide_a_range():
    X = pd.DataFrame({"dti": [-999, -1, 0, 1, 2, 3] * 10})
    model = AdaBoostClassifier(1, backend="numpy", special_values={"dti": [-999, 0]})
    model.fit(X, X["dti"] == 3)
    conditions = [row.condition for row in model.scorecard()]
    assert conditions == ["base", "dti <= 2.5", "dti > 2.5", "dti = -999", "dti = 0"]
    [stump] = model.stumps_
    conditions = [branch.condition for branch in stump.branches]
    assert conditions == ["dti <= 2.5 or dti in {-999, 0}", "dti > 2.5"]
    assert stump.threshold == 2.5


def test_a_cut_at_a_special_value_is_shown_as_that_value():
    X = pd.DataFrame({"dti": [-2, -1, 0, 1, 2] * 10})
    model = AdditiveRegressor(backend="numpy", n_bags=1, special_values={"dti": [0]})
    card = model.fit(X, np.sign(X["dti"])).scorecard()
    assert all(end % 0.5 == 0 for row in card[1:] for end in (row.low, row.high) if abs(end) < 9)
    assert "e-" not in " ".join(row.condition for row in card)


@pytest.mark.parametrize("kind", ["adaboost", "binary"])
@pytest.mark.parametrize("good", ["risky", "safe"])
def test_points_are_the_odds_of_the_good_class(kind, good):
    X, _, model = fitted(kind)
    chance = model.predict_proba(X)[:, list(model.classes_).index(good)]
    expected = 600 + 20 * np.log2(chance / (1 - chance) / 50)
    card = model.scorecard(POINTS, good=good)
    np.testing.assert_allclose(model.points(X, POINTS, good=good), expected)
    np.testing.assert_allclose(by_hand(card, X)[:, 0], expected)
    assert f"The odds of '{good}' are 50 to 1 at 600 points" in str(card)
    assert str(card).startswith(f"A high score means '{good}'")


@pytest.mark.parametrize("kind", ["adaboost", "binary", "softmax"])
def test_whole_points_add_up_exactly_as_on_the_card(kind):
    X, _, model = fitted(kind)
    card = model.scorecard(POINTS, whole=True)
    good = model.classes_[1] if len(model.classes_) == 2 else None
    totals = model.points(X, POINTS, good=good, whole=True).reshape(len(X), -1)
    assert all(row.score % 1 == 0 for row in card)
    np.testing.assert_array_equal(totals, by_hand(card, X))
    last = model.points(X, POINTS, good=model.classes_[-1], whole=True)
    np.testing.assert_array_equal(last, totals[:, -1])


@pytest.mark.parametrize(
    ("kind", "keywords", "message"),
    [
        ("binary", {"whole": True}, "pass points too"),
        ("binary", {"points": POINTS, "good": "fine"}, "good must be one of"),
        ("binary", {"y": [1]}, "pass X too"),
        ("log", {"points": POINTS}, "predicts a number"),
    ],
)
def test_bad_arguments_are_refused(kind, keywords, message):
    with pytest.raises(ValueError, match=message):
        fitted(kind)[-1].scorecard(**keywords)


def test_a_special_value_that_never_occurred_is_noted():
    X = pd.DataFrame({"dti": [1, 2] * 10})
    model = AdaBoostClassifier(1, backend="numpy", special_values={"dti": [-999]})
    model.fit(X, X["dti"])
    assert str(model.scorecard()).endswith("dti = -999 had no rows, and scores 0")
    edited = model.with_scorecard(model.scorecard().to_frame())
    assert edited.contributions(pd.DataFrame({"dti": [-999]})) == 0


def test_long_columns_print_some_lines_and_say_how_many_more():
    random = np.random.default_rng(0)
    x, shops = random.random(3000), random.integers(0, 60, 3000)
    X = pd.DataFrame({"x": np.where(x < 0.1, np.nan, x), "shop": [f"s{i}" for i in shops]})
    y = 3 * x + np.sin(shops) + 5 * (shops == 59) + random.normal(size=3000)
    card = AdditiveRegressor(interactions=0, backend="numpy").fit(X, y).scorecard()
    *ranges, missing = [row for row in card if row.feature == "x"]
    text = str(card)
    assert len(text.splitlines()) < 60 < 200 < len(card)
    assert all(row.condition in text for row in (ranges[0], ranges[-1], missing))
    assert f"and {len(ranges) - 20} more lines between these" in text
    assert "shop = s59" in text
    assert "and 40 more lines that matter less" in text


def test_a_groups_standard_error_is_near_that_of_its_mean():
    X = pd.DataFrame({"shop": np.repeat(list("abcdefghijk"), [25] + [400] * 10)})
    y = 30 * pd.factorize(X["shop"])[0] + np.random.default_rng(0).normal(0, 10, len(X))
    card = AdditiveRegressor(backend="numpy").fit(X, y).scorecard()
    assert card[0].standard_error is None
    assert card[1].standard_error == pytest.approx(10 / 25**0.5, rel=0.25)
    heading, _, _, first = str(card).splitlines()[3:7]
    assert heading.endswith("score  std. error")
    assert first.endswith(f" {card[1].standard_error:.1f}")


def test_a_line_of_several_bins_has_the_root_mean_square_of_their_errors():
    X = pd.DataFrame({"x": [1] * 10 + [2] * 30 + [3] * 20})
    model = AdditiveRegressor(backend="numpy").fit(X, X["x"] ** 2)
    scores, errors = np.c_[[-1.0, -1, 2, 0]], np.c_[[5.0, 3, 7, 1]]
    term = replace(model.model_.terms[0], scores=scores, standard_errors=errors)
    model.model_ = replace(model.model_, terms=[term])
    found = [row.standard_error for row in model.scorecard()[1:]]
    assert found == pytest.approx([(25 / 4 + 9 * 3 / 4) ** 0.5, 7])


@pytest.mark.parametrize("good", ["risky", "safe"])
def test_standard_errors_are_scaled_as_points_are(good):
    model = fitted("binary")[-1]
    scores, points = (model.scorecard(scale, good=good).to_frame() for scale in (None, POINTS))
    assert (scores["standard_error"][1:] > 0).all()
    np.testing.assert_allclose(points["standard_error"], scores["standard_error"] * 20 / np.log(2))


def test_only_an_edited_term_loses_its_standard_errors(tmp_path):
    model = fitted("binary")[-1]
    frame = model.scorecard().to_frame()
    frame.loc[frame["condition"] == "home = own", "score"] += 0.01
    model.with_scorecard(frame).save(tmp_path / "model.json")
    after = load(tmp_path / "model.json").scorecard().to_frame().set_index("condition")
    is_edited = (frame["feature"] == "home") & frame["feature_2"].isna()
    expected = frame["standard_error"].mask(is_edited)
    np.testing.assert_array_equal(after["standard_error"][frame["condition"]], expected)


def test_unknown_standard_errors_are_empty_and_not_printed():
    rating_table = fitted("binary")[-1].scorecard(reference="largest")
    for card in (fitted("adaboost")[-1].scorecard(), rating_table):
        errors = card.to_frame()["standard_error"]
        assert errors.dtype == float
        assert errors.isna().all()
        assert "error" not in str(card)
