"""The boosted estimators work wherever scikit-learn expects one."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.exceptions import NotFittedError
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpustump import AdaBoostClassifier, AdditiveClassifier, AdditiveRegressor


@parametrize_with_checks([AdaBoostClassifier(), AdaBoostClassifier(30, algorithm="real")])
@pytest.mark.filterwarnings("ignore:nothing could be learnt")
def test_passes_the_estimator_checks(estimator, check):
    check(estimator)


def weights_are_not_repeats(estimator):
    reason = "a row is held out with all its weight, as in scikit-learn's bagged estimators"
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


@parametrize_with_checks(
    [AdditiveClassifier(), AdditiveRegressor(), AdditiveRegressor(loss="poisson", n_bags=1)],
    expected_failed_checks=weights_are_not_repeats,
)
def test_the_additive_estimators_pass_the_estimator_checks(estimator, check):
    check(estimator)


@pytest.fixture
def rising():
    """The label rises with column 1, and the other columns are noise."""
    random = np.random.default_rng(0)
    X = random.normal(size=(400, 3))
    return X, X[:, 1] + random.normal(scale=0.3, size=400) > 0


def test_scaling_in_a_pipeline_changes_no_score(rising):
    X, y = rising
    pipeline = make_pipeline(StandardScaler(), AdaBoostClassifier(20))
    pipeline.fit(X, y, adaboostclassifier__sample_weight=1 + y)
    alone = AdaBoostClassifier(20).fit(X, y, 1 + y)
    assert_allclose(pipeline.decision_function(X), alone.decision_function(X))


def test_a_grid_search_finds_the_same_scores_in_worker_processes():
    X, y = load_breast_cancer(return_X_y=True)
    grid = {"n_estimators": [1, 30], "algorithm": ["discrete", "real"]}
    serial = GridSearchCV(AdaBoostClassifier(backend="numpy"), grid, cv=2).fit(X, y)
    parallel = clone(serial).set_params(n_jobs=2).fit(X, y)
    assert parallel.best_params_["n_estimators"] == 30
    assert_array_equal(*(search.cv_results_["mean_test_score"] for search in (serial, parallel)))


@pytest.mark.parametrize("method", ["sigmoid", "isotonic"])
def test_can_be_calibrated(method):
    X, y = load_iris(return_X_y=True)
    model = CalibratedClassifierCV(AdaBoostClassifier(20), method=method, cv=3).fit(X, y)
    assert log_loss(y, model.predict_proba(X)) < np.log(3) / 3


def test_permutation_importance_finds_the_column_that_matters(rising):
    model = AdaBoostClassifier(20).fit(*rising)
    found = permutation_importance(model, *rising, random_state=0).importances_mean
    assert_allclose(found, [0, 0.42, 0], atol=0.05)


def test_partial_dependence_is_the_mean_score_with_the_column_held_fixed(rising):
    X, y = rising
    model = AdaBoostClassifier(20).fit(X, y)
    found = partial_dependence(model, X, [1], response_method="decision_function")
    held = np.where([False, True, False], found["grid_values"][0][-1], X)
    assert found["average"][0, -1] == pytest.approx(model.decision_function(held).mean())
    assert found["average"][0, 0] < 0 < found["average"][0, -1]


def test_a_clone_has_the_parameters_but_not_the_model(rising):
    model = AdaBoostClassifier(5, monotonic_cst={1: 1}, class_weight="balanced").fit(*rising)
    assert clone(model).get_params() == model.get_params()
    with pytest.raises(NotFittedError):
        clone(model).predict(rising[0])


def test_a_pickled_model_scores_the_same_and_can_carry_on(rising):
    X, y = rising
    model = AdaBoostClassifier(5, warm_start=True).fit(X, y)
    copy = pickle.loads(pickle.dumps(model))
    assert_array_equal(copy.predict_proba(X), model.predict_proba(X))
    copy.set_params(n_estimators=9).fit(X, y)
    assert_array_equal(copy.predict_proba(X), AdaBoostClassifier(9).fit(X, y).predict_proba(X))


@pytest.mark.parametrize(("theirs", "ours"), [("SAMME", "discrete"), ("SAMME.R", "real")])
def test_scikit_learns_algorithm_names_are_translated(rising, theirs, ours):
    with pytest.raises(ValueError, match=f"write algorithm='{ours}'"):
        AdaBoostClassifier(algorithm=theirs).fit(*rising)


def test_a_base_estimator_is_refused_with_what_to_write_instead(rising):
    advice = "no base estimator.*tune n_estimators"
    with pytest.raises(TypeError, match=advice):
        AdaBoostClassifier(estimator=None)
    with pytest.raises(ValueError, match=advice):
        AdaBoostClassifier(AdaBoostClassifier()).fit(*rising)
    with pytest.raises(ValueError, match=advice):
        GridSearchCV(AdaBoostClassifier(), {"estimator__max_depth": [1, 2]}).fit(*rising)
