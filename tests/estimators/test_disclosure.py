"""What a fitted model keeps of its training labels, and how it prints the user's text."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gpustump import (
    AdaBoostClassifier,
    DecisionStumpClassifier,
    GreedyTreeClassifier,
    load,
    rank_splits,
)
from tests.export.saved_models.write_v1 import FOLDER, labels, made_up_table

ESTIMATORS = [AdaBoostClassifier, DecisionStumpClassifier, GreedyTreeClassifier]

EMAILS = {
    "unique": lambda row: f"user{row}@secret.example",
    "some not given": lambda row: f"user{row}@secret.example" if row % 10 else "none given",
    "some missing": lambda row: f"user{row}@secret.example" if row % 10 else None,
    "repeat customers": lambda row: f"user{row % 800}@secret.example",
}


def customers(email):
    """Every tenth row is positive. The team, whose members are well filled, says nothing."""
    row = np.arange(5000)
    X = pd.DataFrame({"email": list(map(email, row.tolist())), "amount": row % 7, "team": "secret"})
    return X, (row % 10 == 0) | (row % 7 == 0)


def all_that_is_shown(model, folder):
    texts = [str(model), str(getattr(model, "splits_", ""))]
    if isinstance(model, AdaBoostClassifier):
        texts += [str(model.stumps_), model.to_sql("t"), str(list(model.scorecard()))]
    model.save(folder / "model.json")
    texts += [(folder / "model.json").read_text(), pickle.dumps(model).decode("latin-1")]
    return "\n".join(texts)


@pytest.mark.parametrize("email", EMAILS.values(), ids=EMAILS)
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_no_rare_or_unused_label_is_kept(estimator, email, tmp_path):
    X, y = customers(email)
    model = estimator(backend="numpy", handle_unknown="error").fit(X, y)
    expected = model.predict_proba(X)
    model.predict(X[1:2])
    assert "secret" not in all_that_is_shown(model, tmp_path)
    strangers = X.assign(email=X["email"].str.replace("user", "other"))
    assert_array_equal(load(tmp_path / "model.json").predict_proba(strangers), expected)


def test_a_ranking_names_no_rare_label():
    ranking = rank_splits(*customers(EMAILS["some not given"]))
    assert "email = none given: True; email is rare: False" in str(ranking)
    assert "@" not in str([split.branches for split in ranking])


def test_a_warm_start_may_take_up_a_column_whose_labels_were_dropped(tmp_path):
    X, y = customers(EMAILS["some not given"])
    first = AdaBoostClassifier(1, warm_start=True, backend="numpy").fit(X, y)
    assert "none given" not in all_that_is_shown(first, tmp_path)
    warm = load(tmp_path / "model.json").set_params(n_estimators=9).fit(X, y)
    assert "none given" in str(warm.stumps_)
    assert warm.stumps_ == AdaBoostClassifier(9, backend="numpy").fit(X, y).stumps_


def test_a_version_1_model_keeps_no_rare_label_once_it_is_fitted_afresh(tmp_path):
    X, signal = made_up_table()
    model = load(FOLDER / "adaboost-real.json")
    assert '"t199"' in all_that_is_shown(model, tmp_path)
    model.fit(X, labels(signal, 2))
    assert "t199" not in all_that_is_shown(model, tmp_path)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_notes_are_saved_until_the_next_fit(estimator, tmp_path):
    model = estimator().fit([[0], [1]], [0, 1])
    model.notes_ = {"encoding": "cp1252"}
    model.save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    assert loaded.notes_ == {"encoding": "cp1252"}
    assert not hasattr(loaded.fit([[0], [1]], [0, 1]), "notes_")


def test_control_characters_are_escaped_in_print():
    X, y = pd.DataFrame({"a\x1b[2J": ["b\u202e", "c\n"]}), ["no\x07", "yes"]
    printed = [AdaBoostClassifier().fit(X, y).stumps_, DecisionStumpClassifier().fit(X, y).split_]
    for text in map(str, [*printed, GreedyTreeClassifier().fit(X, y), rank_splits(X, y)]):
        assert r"a\x1b[2J = b\u202e" in text
        assert r"c\n" in text
        assert all(line.isprintable() for line in text.split("\n"))
