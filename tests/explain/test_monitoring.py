"""A scorecard beside new rows."""

import math

import numpy as np
import pandas as pd
import pytest

from gpustump import AdaBoostClassifier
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
