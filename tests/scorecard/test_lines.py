"""The scorecard of every kind of model: pairs, numbers, special values and points."""

import pickle
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from gpustump import AdaBoostClassifier, AdditiveRegressor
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
