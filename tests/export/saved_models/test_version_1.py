"""Files and pickles of version 1 open whole, and score as they did when they were written."""

import json
import pickle

import joblib
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from gpustump import AdaBoostClassifier, load
from tests.export.saved_models.write_v1 import (
    FOLDER,
    estimators,
    labels,
    made_up_table,
    rows_to_score,
)

pytestmark = pytest.mark.filterwarnings("ignore:column")

OPENERS = {
    ".json": load,
    ".pickle": lambda path: pickle.loads(path.read_bytes()),
    ".used.joblib": joblib.load,
}


def unchanged(model, folder):
    return model


def saved_again(model, folder):
    model.save(folder / "again.json")
    return load(folder / "again.json")


def pickled_again(model, folder):
    return pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize("stored", [unchanged, saved_again, pickled_again])
@pytest.mark.parametrize("suffix", OPENERS)
@pytest.mark.parametrize("name", estimators())
def test_a_stored_model_gives_its_stored_results(name, suffix, stored, tmp_path):
    model = stored(OPENERS[suffix](FOLDER / f"{name}{suffix}"), tmp_path)
    expected = json.loads((FOLDER / f"{name}.results.json").read_text())
    rows = rows_to_score()

    assert model.get_params() == estimators()[name][0].get_params()
    assert model.feature_names_in_.tolist() == list(rows.columns)
    assert_allclose(model.predict_proba(rows), expected["probabilities"], rtol=1e-13)
    assert_allclose(model.feature_importances_, expected["importances"], rtol=1e-13)
    if isinstance(model, AdaBoostClassifier):
        assert_array_equal(model.decision_function(rows), expected["scores"])
        assert_array_equal(model.contributions(rows[-12:]), expected["contributions"])
        assert_allclose(next(model.staged_decision_function(rows)), expected["first_stage"])
        assert_array_equal(model.estimator_weights_, expected["weights"])
        assert str(model.stumps_) == expected["text"]
    else:
        assert_array_equal(model.apply(rows), expected["nodes"])
        assert str(model) == expected["text"]


@pytest.mark.parametrize("suffix", OPENERS)
@pytest.mark.parametrize(
    "name", ["adaboost-two-classes", "adaboost-real", "adaboost-three-classes"]
)
def test_a_stored_model_can_be_warm_started_again_and_again(name, suffix, tmp_path):
    model = OPENERS[suffix](FOLDER / f"{name}{suffix}").set_params(warm_start=True)
    first_weights, (X, signal) = model.estimator_weights_, made_up_table()
    y = labels(signal, len(model.classes_))
    for n_rounds in (20, 30):
        model = saved_again(model.set_params(n_estimators=n_rounds).fit(X, y), tmp_path)
        assert model.n_estimators_ == n_rounds
        assert_array_equal(model.estimator_weights_[: len(first_weights)], first_weights)
    with pytest.raises(ValueError, match="these differ"):
        model.fit(X[1:], y[1:])


def test_pickled_splits_rankings_scorecards_and_unfitted_estimators_open():
    objects, texts = pickle.loads((FOLDER / "others.pickle").read_bytes())
    assert {name: str(value) for name, value in objects.items()} == texts
    assert objects["unfitted"].get_params() == AdaBoostClassifier(7).get_params()


@pytest.mark.parametrize("stored", [unchanged, saved_again])
@pytest.mark.parametrize("has_zone", [True, False])
def test_a_stored_model_is_simplified_and_its_bins_are_refitted(has_zone, stored, tmp_path):
    X, signal = made_up_table()
    if not has_zone:
        X = X.assign(day=X["day"].dt.tz_convert(None))
    y, model = labels(signal, 2), load(FOLDER / "adaboost-two-classes.json")
    for source in (model, model.simplify(X, y, max_lines=30)):
        source = stored(source, tmp_path)
        refitted = clone(source).set_params(bins=source.bins_).fit(X, y)
        cuts = [
            {row.high for row in own.scorecard() if row.feature == "day"}
            for own in (refitted, source)
        ]
        assert cuts[0]
        assert cuts[0] <= cuts[1]
