"""What scoring says of categories and column names that training did not have."""

import copy

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from gpustump import AdaBoostClassifier, DecisionStumpClassifier, GreedyTreeClassifier

pytestmark = pytest.mark.filterwarnings("error")

HOMES = pd.DataFrame({"home": ["own", "rent"] * 50, "idle": ["a", "a", "b", "b"] * 25})
RENTS = HOMES["home"] == "rent"


@pytest.fixture(params=[AdaBoostClassifier, DecisionStumpClassifier, GreedyTreeClassifier])
def model(request):
    return request.param(backend="numpy").fit(HOMES, RENTS)


def scoring_methods(model):
    names = "predict", "predict_proba", "predict_log_proba", "decision_function", "apply"
    names += "contributions", "staged_predict"
    return [getattr(model, name) for name in names if hasattr(model, name)]


@pytest.mark.parametrize("n_rows", [4, 100])
def test_every_method_warns_raises_or_ignores(model, n_rows):
    rows = HOMES[:n_rows].assign(home=["own", "rent", "own", "boat"] * (n_rows // 4))
    words = r"column 'home' has categories that training did not .*25\.0%.*'boat'"
    for method in scoring_methods(model):
        model.set_params(handle_unknown="warn")
        with pytest.warns(UserWarning, match=words):
            list(method(rows))
        model.set_params(handle_unknown="error")
        with pytest.raises(ValueError, match=words):
            list(method(rows))
        model.set_params(handle_unknown="ignore")
        list(method(rows))


def test_unused_columns_and_unused_levels_are_not_checked(model):
    home = pd.Categorical(HOMES["home"], ["boat", "own", "rent"])
    assert model.score(HOMES.assign(home=home, idle="new"), RENTS) == 1


def test_a_misspelt_choice_is_refused_in_scoring(model):
    with pytest.raises(ValueError, match="handle_unknown must be 'warn', 'error' or 'ignore'"):
        model.set_params(handle_unknown="raise").predict(HOMES)


def test_with_a_pool_only_a_share_far_above_trainings_is_reported(model):
    def homes(n_rows, n_others, prefix):
        others = [f"{prefix} {row}" for row in range(n_others)]
        cells = np.resize(["own", "rent"], n_rows - n_others).tolist() + others
        return pd.DataFrame({"home": cells})

    X = homes(1000, 100, "rare")
    model.fit(X, X["home"] == "rent")
    for n_rows, n_new in [(1, 1), (3, 3), (20, 6), (5000, 700)]:
        scores = model.predict_proba(homes(n_rows, n_new, "new"))
        assert (scores[-1] == model.predict_proba(X)[-1]).all()
    for n_rows, n_new in [(30, 30), (1000, 400)]:
        with pytest.warns(UserWarning, match=r"'home'.*'new 0'.*10\.0% in training"):
            model.predict(homes(n_rows, n_new, "new"))


def test_names_on_one_side_only_get_scikit_learns_warnings(model):
    with pytest.warns(UserWarning, match="X does not have valid feature names, but .* was fitted"):
        model.predict(HOMES.to_numpy())
    with pytest.warns(UserWarning, match="X has feature names, but .* was fitted without"):
        model.fit(HOMES.to_numpy(), RENTS).predict(HOMES)


def test_feature_names_can_be_set_and_deleted(model):
    renamed, cleared, deleted = (copy.copy(model) for _ in range(3))
    renamed.feature_names_in_ = ["a", "b"]
    cleared.feature_names_in_ = None
    del deleted.feature_names_in_
    assert renamed.score(HOMES.set_axis(["a", "b"], axis=1)[["b", "a"]], RENTS) == 1
    assert cleared.score(HOMES.to_numpy(), RENTS) == 1
    assert not hasattr(deleted, "feature_names_in_")
    assert model.feature_names_in_.tolist() == ["home", "idle"]
    with pytest.raises(ValueError, match="2 different names"):
        model.feature_names_in_ = ["a", "a"]


def test_a_repeated_column_name_is_named(model):
    for table in (HOMES.set_axis(["x", "x"], axis=1), pa.table(HOMES).rename_columns(["x", "x"])):
        with pytest.raises(ValueError, match="X has two columns called 'x'; rename or drop one"):
            model.fit(table, RENTS)
