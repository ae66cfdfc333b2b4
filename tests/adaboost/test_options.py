"""Constraints, leaf sizes, class weights and importances."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

from gpustump import AdaBoostClassifier
from tests.support import naive_adaboost as reference


def response(model, X, column):
    """The score of the first row as one column rises."""
    rows = np.tile(X[0], (81, 1))
    rows[:, column] = np.linspace(-4, 4, 81)
    return model.decision_function(rows)


@pytest.mark.parametrize("algorithm", ["discrete", "real"])
@pytest.mark.parametrize("directions", [[1, -1, 1, -1], [-1, 1, 0, 0]])
def test_a_constrained_score_never_goes_the_wrong_way(noisy, algorithm, directions):
    X, y = noisy()
    X[1::6, :3] = np.nan
    free = AdaBoostClassifier(algorithm=algorithm).fit(X, y)
    model = AdaBoostClassifier(algorithm=algorithm, monotonic_cst=directions).fit(X, y)
    for column in np.flatnonzero(directions):
        assert (np.diff(response(free, X, column)) * directions[column]).min() < 0
        assert (np.diff(response(model, X, column)) * directions[column]).min() >= 0


def test_an_ordered_categorical_is_constrained_by_name_in_its_own_order(backend):
    grades = pd.Categorical(["poor", "fair", "good"], ["poor", "fair", "good"], ordered=True)
    X = pd.DataFrame({"grade": grades.repeat(10)})
    y = np.concatenate([np.arange(10) < n_safe for n_safe in (2, 9, 7)])
    model = AdaBoostClassifier(8, backend=backend, monotonic_cst={"grade": 1}).fit(X, y)
    poor, fair, good = model.decision_function(X[::10])
    assert poor < fair == good


@pytest.mark.parametrize("algorithm", ["discrete", "real"])
def test_a_true_constraint_leaves_each_grade_its_own_rate(algorithm, backend):
    rates = np.array([2, 5, 9, 17, 19, 24, 40])
    grades = np.arange(len(rates)).repeat(2)[:, None]
    counts = 1000 * np.column_stack([100 - rates, rates]).ravel()
    model = AdaBoostClassifier(150, algorithm=algorithm, monotonic_cst=[1], backend=backend)
    model.fit(grades, [0, 1] * len(rates), counts)
    assert_allclose(100 * model.predict_proba(grades[::2])[:, 1], rates, atol=0.3)


def test_true_constraints_cost_no_accuracy_on_real_loans(real_table):
    loans = real_table("lending_club").sample(frac=1, random_state=0)
    y = loans.pop("target") != "paid off"
    loans["sub_grade"] = pd.Categorical(loans["sub_grade"].astype(str), ordered=True)
    true = {"sub_grade": 1, "dti": 1, "annual_inc": -1, "revol_util": 1, "payment_inc_ratio": 1}
    areas = []
    for directions in (None, true):
        model = AdaBoostClassifier(monotonic_cst=directions).fit(loans[:90_000], y[:90_000])
        areas.append(roc_auc_score(y[90_000:], model.decision_function(loans[90_000:])))
    assert areas[1] >= areas[0] - 0.002


def test_a_constraint_against_the_data_is_named_with_its_class(noisy):
    X, y = noisy()
    with pytest.warns(UserWarning, match="column 0 favours class 'no', but the rows show the opp"):
        AdaBoostClassifier(monotonic_cst={0: -1}).fit(X, np.where(y, "yes", "no"))


def test_constraints_are_refused_for_more_than_two_classes(noisy):
    with pytest.raises(ValueError, match="needs two classes, and y has 3"):
        AdaBoostClassifier(monotonic_cst={0: 1}).fit(*noisy(n_classes=3))


def smallest_branch(model, X):
    sides = [(X[:, s.feature] <= s.threshold).sum() for s in model.stumps_ if s.feature is not None]
    return min(min(sides), len(X) - max(sides))


def test_every_branch_has_min_samples_leaf_rows(noisy):
    X, y = noisy(600)
    assert smallest_branch(AdaBoostClassifier().fit(X, y), X) < 20
    assert 20 <= smallest_branch(AdaBoostClassifier(algorithm="real").fit(X, y), X) < 50
    assert smallest_branch(AdaBoostClassifier(min_samples_leaf=50).fit(X, y), X) >= 50


def test_min_samples_leaf_counts_sample_weight():
    X, y = [[0], [1], [2], [3]], [0, 1, 1, 1]
    model = AdaBoostClassifier(1, min_samples_leaf=3)
    assert model.fit(X, y, [3, 1, 1, 1]).stumps_[0].threshold == 0.5
    assert model.fit(X, y, [2, 1, 1, 2]).stumps_[0].threshold == 1.5


def test_categories_too_small_for_a_leaf_share_a_branch():
    X = pd.DataFrame({"kind": list("aaaaaabbbbbbcccdd")})
    (stump,) = AdaBoostClassifier(1, min_samples_leaf=4).fit(X, X.kind == "a").stumps_
    assert {branch.categories for branch in stump.branches} == {("a",), ("b",), ("c", "d")}


@pytest.mark.parametrize(
    ("class_weight", "log_ratio"),
    [
        ({"yes": 4}, np.log(4)),
        ({"no": 6, "yes": 2}, np.log(1 / 3)),
        ("balanced", np.log(2)),
        ({"no": 1e-300, "yes": 1e308}, 608 * np.log(10)),
    ],
)
def test_class_weight_multiplies_the_odds(noisy, class_weight, log_ratio):
    X, codes = noisy(n_classes=3)
    y = np.where(codes == 2, "yes", "no")
    plain, weighted = (
        np.diff(AdaBoostClassifier(20, class_weight=weight).fit(X, y).predict_log_proba(X))
        for weight in (None, class_weight)
    )
    assert_allclose(weighted - plain, log_ratio)


def test_a_heavier_class_of_three_is_predicted_more(noisy):
    X, y = noisy(n_classes=3)
    plain, weighted = (AdaBoostClassifier(20, class_weight=w).fit(X, y) for w in (None, {1: 3}))
    shift = (weighted.intercept_ - plain.intercept_) * plain.probability_scale_
    assert_allclose(shift, np.log([1 / 2, 3, 1 / 2]))
    assert (weighted.predict(X) == 1).sum() > (plain.predict(X) == 1).sum()


def test_importance_is_the_share_of_mean_absolute_contribution(noisy):
    X, y = noisy(80)
    weights = 1 + np.arange(80) % 3
    (stumps,) = reference.adaboost(X, y, weights, n_estimators=12)
    parts = np.zeros(X.shape)
    for stump in stumps:
        if stump.split.feature is not None:
            parts[:, stump.split.feature] += stump.weight * stump(X)
    sizes = weights @ np.abs(parts - np.average(parts, weights=weights, axis=0))
    model = AdaBoostClassifier(12).fit(X, y, weights)
    assert_allclose(model.feature_importances_, sizes / sizes.sum(), atol=1e-12)
    assert_allclose(model.intercept_, np.average(model.decision_function(X), weights=weights))
