"""A scorecard beside new rows."""

import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from gpustump import AdaBoostClassifier, AdditiveClassifier
from tests.support.cards import KINDS, POINTS, applicants, fitted, lines_and_rows, target

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("kind", KINDS)
def test_each_line_has_its_share_outcome_and_prediction_on_the_new_rows(kind):
    model = fitted(kind)[-1]
    X, merit = applicants(seed=1, n=300)
    y, weights = target(kind, merit), np.random.default_rng(0).integers(1, 4, len(X))
    card = model.scorecard(X=X, y=y, sample_weight=weights)
    if hasattr(model, "classes_"):
        predicted = dict(zip(model.classes_, model.predict_proba(X).T, strict=True))
    else:
        predicted = {None: model.predict(X)}
    for row, own in lines_and_rows(card, X):
        assert row.new_count == weights[own].sum()
        assert row.new_share == pytest.approx(weights[own].sum() / weights.sum())
        if own.any():
            actual = y if row.label is None else y == row.label
            means = [
                np.average(x[own], weights=weights[own]) for x in (actual, predicted[row.label])
            ]
            assert [row.new_event_rate, row.predicted] == pytest.approx(means)
    assert "predicted" in str(card)


def homes(own, rent):
    """Rows with these numbers of (bad, good) outcomes."""
    X = pd.DataFrame({"home": ["own"] * sum(own) + ["rent"] * sum(rent)})
    return X, np.repeat([0, 1, 0, 1], [*own, *rent])


def test_stability_and_information_are_as_worked_by_hand():
    model = AdaBoostClassifier(1, backend="numpy").fit(*homes((10, 40), (40, 10)))
    X, y = homes((20, 60), (15, 5))
    base, own, _ = model.scorecard(POINTS, X=X, y=y, whole=True)
    assert base.psi is None
    assert own.psi == pytest.approx(0.3 * math.log(0.8 / 0.5) - 0.3 * math.log(0.2 / 0.5))
    assert own.iv == pytest.approx(2 * 0.6 * math.log(4))
    assert own.new_iv == pytest.approx((60 / 65 - 20 / 35) * math.log(60 * 15 / (20 * 5)))
    without_outcomes = model.scorecard(X=X)
    assert str(without_outcomes).endswith("PSI 0.416, IV in training 1.664")
    assert "new_event_rate" not in without_outcomes.to_frame()


def test_new_categories_and_gaps_have_lines_of_their_own_and_no_warning():
    model = AdaBoostClassifier(1, backend="numpy", handle_unknown="error")
    model.fit(*homes((10, 40), (40, 10)))
    card = model.scorecard(X=pd.DataFrame({"home": ["own", "boat", "tent", None]}))
    assert [(row.condition, row.new_count) for row in card[3:]] == [
        ("home is a new category", 2),
        ("home is missing", 1),
    ]
    assert 1 < card[1].psi < math.inf


def test_an_offset_goes_into_the_prediction():
    X, y, model = fitted("log")
    base = model.scorecard(X=X, y=y, offset=np.log(2))[0]
    assert base.predicted == pytest.approx(2 * model.predict(X).mean())


def loans_with_terms():
    """Incomes are skewed, and terms take four values that are unevenly spaced."""
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "income": random.lognormal(3.5, 0.6, 5000),
            "term": random.choice([12, 24, 36, 60], 5000),
            "noise": random.normal(size=5000),
        }
    )
    merit = 2 * np.log(X["income"] / 33) - (X["term"] > 30) * (1 + (X["income"] > 40))
    return X, merit + random.logistic(size=5000) > 0


def with_one_cut(model, feature, cut):
    """The model, with two lines in place of any that the column has alone."""
    frame = model.scorecard().to_frame()
    is_own = (frame["feature"] == feature) & frame.get("feature_2", frame["low"] * np.nan).isna()
    lines = {"feature": feature, "low": [-np.inf, cut], "high": [cut, np.inf], "score": [1, -1]}
    return model.with_scorecard(pd.concat([frame[~is_own], pd.DataFrame(lines)]))


@pytest.mark.parametrize(("feature", "cut"), [("income", 36), ("income", 71), ("noise", 0.5)])
def test_a_short_card_counts_the_rows_beside_a_moved_cut_point(feature, cut):
    X, y = loans_with_terms()
    short = AdditiveClassifier(interactions=0).fit(X, y).simplify(X, y, max_lines=5)
    below = next(row for row in with_one_cut(short, feature, cut).scorecard() if row.high == cut)
    assert below.count == pytest.approx((X[feature] <= cut).sum(), abs=len(X) / 100)
    assert below.event_rate == pytest.approx(y[X[feature] <= cut].mean(), abs=0.01)


@pytest.mark.parametrize("cut", [33, 36, 40])
@pytest.mark.parametrize("max_lines", [None, 6])
def test_the_training_rows_show_no_drift_wherever_a_cut_point_is_moved(cut, max_lines):
    X, y = loans_with_terms()
    model = AdditiveClassifier(interactions=0).fit(X, y)
    model = model.simplify(X, y, max_lines=max_lines) if max_lines else model
    card = with_one_cut(model, "term", cut).scorecard(X=X)
    assert max(row.psi for row in card[1:]) < 1e-9
    below = next(row for row in card if row.high == cut)
    assert below.count == pytest.approx((X["term"] <= cut).sum())


def test_a_pairs_moved_cut_point_shows_no_drift():
    X, y = loans_with_terms()
    model = AdditiveClassifier(interactions=[("term", "income")], max_bins=8).fit(X, y)
    frame = model.scorecard().to_frame()
    frame[["low", "high"]] = frame[["low", "high"]].replace(30.0, 36.0)
    card = model.with_scorecard(frame[~frame["low"].isin([48.0])].replace(48.0, np.inf))
    assert max(row.psi for row in card.scorecard(X=X)[1:]) < 0.01


def test_a_short_card_is_drawn_over_the_real_histogram():
    pytest.importorskip("matplotlib")
    X, y = loans_with_terms()
    short = AdditiveClassifier(interactions=0).fit(X, y).simplify(X, y, max_lines=5)
    [axes] = short.plot(features=["income"]).axes
    heights, bounds, _ = axes.patches[0].get_data()
    shares = heights * np.diff(bounds)
    expected = np.histogram(X["income"], bounds)[0]
    assert bounds[0] > 0
    assert_allclose(shares / shares.sum(), expected / expected.sum(), atol=0.005)
