"""Worked examples and published figures."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import ensemble
from sklearn.datasets import make_hastie_10_2
from sklearn.metrics import log_loss

from gpustump import AdaBoostClassifier


def test_the_stump_that_errs_a_fifth_wins_with_weight_0_69(backend):
    safe = np.arange(20) % 2 == 0

    def wrong_on(rows):
        return safe ^ np.isin(np.arange(20), rows)

    X = pd.DataFrame(
        {
            "credit": np.where(wrong_on(range(7)), "good", "bad"),
            "savings": np.where(wrong_on(range(4, 10)), 150_000, 50_000),
            "income": np.where(wrong_on(range(10, 14)), 120_000, 80_000),
            "market": np.where(wrong_on(range(12, 20)), "good", "bad"),
        }
    )
    y = np.where(safe, "safe", "risky")
    alone = [AdaBoostClassifier(1).fit(X[[name]], y).estimator_errors_[0] for name in X]
    assert_allclose(alone, [0.35, 0.3, 0.2, 0.4])

    model = AdaBoostClassifier(1, backend=backend).fit(X, y)
    assert repr(model.stumps_) == "[income <= 100000: -1; income > 100000: +1 (error 0.2)]"
    assert_allclose(model.estimator_weights_, [0.69], atol=0.005)
    assert_allclose(model.decision_function(X), np.where(X.income > 1e5, 1, -1) * np.log(2))


def test_right_rows_are_halved_and_wrong_rows_doubled(backend):
    income = [[130], [120], [120], [80], [60]]
    y = ["safe", "safe", "risky", "risky", "risky"]
    weights = [0.5, 1.5, 1.5, 2, 2]
    model = AdaBoostClassifier(1, backend=backend).fit(income, y, weights)
    (after,) = model.staged_sample_weights(income, y, weights, normalize=False)
    assert_allclose(after, [0.25, 0.75, 3, 1, 1])
    (normalised,) = model.staged_sample_weights(income, y, weights)
    assert_allclose(normalised, after / 6)


def test_hastie_10_2_errs_about_as_the_textbook_prints():
    errors = []
    for seed in range(5):
        X, y = make_hastie_10_2(12_000, random_state=seed)
        model = AdaBoostClassifier(400, algorithm="real").fit(X[:2000], y[:2000])
        errors.append(1 - model.score(X[2000:], y[2000:]))
    assert np.mean(errors) <= 0.062


def customary_split(table, X):
    train = table.split == "train"
    return (X[train], table.target[train]), (X[~train], table.target[~train])


def test_the_university_of_washington_course_gets_its_ten_rounds(real_table):
    published = [
        ("term_ 36 months", 0.1580), ("grade_A", 0.1768), ("grade_D", 0.0931),
        ("home_ownership_MORTGAGE", 0.0729), ("grade_B", 0.0671), ("grade_E", 0.0646),
        ("grade_A", 0.0546), ("grade_F", 0.0435), ("grade_A", 0.0290), ("emp_length_n/a", 0.0260),
    ]  # fmt: skip
    table = real_table("lending_course_partial")
    train, test = customary_split(table, pd.get_dummies(table.drop(columns=["target", "split"])))
    model = AdaBoostClassifier(10).fit(*train)
    assert [stump.feature for stump in model.stumps_] == [column for column, _ in published]
    assert_allclose(model.estimator_weights_, [weight for _, weight in published], atol=0.003)
    assert_allclose([model.score(*train), model.score(*test)], [0.6155, 0.6203], atol=0.005)


def test_letters_are_read_with_at_most_18_percent_error(real_table):
    table = real_table("letter")
    train, test = customary_split(table, table.drop(columns=["target", "split"]))
    assert 1 - AdaBoostClassifier().fit(*train).score(*test) <= 0.18


def test_probabilities_beat_scikit_learns_on_higgs(real_table):
    table = real_table("higgs_sample")
    train, (X, y) = customary_split(table, table.drop(columns=["target", "split"]))
    ours, theirs = AdaBoostClassifier(30), ensemble.AdaBoostClassifier(n_estimators=30)
    assert log_loss(y, ours.fit(*train).predict_proba(X)) < log_loss(
        y, theirs.fit(*train).predict_proba(X)
    )


@pytest.mark.parametrize("algorithm", ["discrete", "real"])
def test_no_threshold_with_few_loans_beyond_it_moves_a_probability_much(real_table, algorithm):
    X = real_table("lending_club")
    y = X.pop("target")
    model = AdaBoostClassifier(algorithm=algorithm).fit(X, y)
    sample = X.sample(500, random_state=0)
    numeric = X.select_dtypes("number")
    thresholds = {(s.feature, s.threshold) for s in model.stumps_ if s.feature in numeric}
    moves = [0.0]
    for name, threshold in thresholds:
        if (
            threshold is None
            or min((X[name] <= threshold).sum(), (X[name] > threshold).sum()) >= 10
        ):
            continue
        sides = threshold, np.nextafter(threshold, np.inf)
        below, above = (model.predict_proba(sample.assign(**{name: x})) for x in sides)
        moves.append(np.abs(above - below).max())
    assert len(thresholds) > 20
    assert max(moves) <= 0.1
