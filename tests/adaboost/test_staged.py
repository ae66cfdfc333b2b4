"""What a model reports round by round."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_iris

from gpustump import AdaBoostClassifier
from tests.support import naive_adaboost as reference


@pytest.mark.filterwarnings("ignore:columns .* have missing values")
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("algorithm", ["discrete", "real"])
def test_each_stage_is_the_model_with_that_many_rounds(noisy, algorithm, n_classes):
    X, y = noisy(n_classes=n_classes)
    frame = pd.DataFrame({"size": X[:, 0], "kind": np.digitize(X[:, 1], [-1, 0, 1]).astype(str)})
    frame["kind"] = "kind " + frame["kind"]
    new = pd.DataFrame({"kind": ["kind 0", "unseen", None], "size": [np.nan, 0.3, -9]})
    model = AdaBoostClassifier(8, algorithm=algorithm).fit(frame, y)
    stages = list(model.staged_decision_function(new))
    assert len(stages) == 8
    for n_rounds, scores in enumerate(stages, 1):
        shorter = AdaBoostClassifier(n_rounds, algorithm=algorithm).fit(frame, y)
        assert_allclose(scores, shorter.decision_function(new), atol=1e-12)


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_the_stages_are_consistent_and_end_with_the_model(container):
    X, codes = load_iris(return_X_y=True)
    X, y, weights = container(X), np.array(list("abc"))[codes], np.arange(150)
    model = AdaBoostClassifier(6, class_weight={"b": 3}).fit(X, y)
    labels, probabilities = list(model.staged_predict(X)), list(model.staged_predict_proba(X))
    assert_array_equal(labels, model.classes_[np.argmax(probabilities, axis=2)])
    accuracies = np.average(np.equal(labels, y), weights=weights, axis=1)
    assert_allclose(list(model.staged_score(X, y, weights)), accuracies)
    assert_array_equal(probabilities[-1], model.predict_proba(X))


def test_class_weights_shift_every_stage_alike(noisy):
    X, y = noisy()
    plain, shifted = (AdaBoostClassifier(4, class_weight=w).fit(X, y) for w in (None, {1: 3}))
    gaps = np.subtract(*(list(model.staged_decision_function(X)) for model in (shifted, plain)))
    assert_allclose(gaps, np.log(3) / plain.probability_scale_)


def test_changing_a_yielded_array_does_not_change_the_next(noisy):
    X, y = noisy()
    model = AdaBoostClassifier(3).fit(X, y)
    stages = model.staged_decision_function(X)
    next(stages).fill(np.nan)
    assert np.isfinite(next(stages)).all()


def test_staged_score_counts_an_unknown_label_as_wrong_but_refuses_all_unknown():
    X = [[0], [1]]
    model = AdaBoostClassifier().fit(X, ["no", "yes"])
    assert list(model.staged_score(X, ["no", "maybe"])) == [0.5]
    with pytest.raises(ValueError, match="not in the training rows"):
        list(model.staged_score(X, [0, 1]))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_rows_on_a_gpu_get_their_stages_there(cupy, noisy, n_classes):
    X, y = noisy(40, n_classes)
    model = AdaBoostClassifier(3, backend="numpy").fit(X, y)
    stages = model.staged_predict_proba(cupy.asarray(X))
    assert_allclose([stage.get() for stage in stages], list(model.staged_predict_proba(X)))
    assert list(model.staged_score(cupy.asarray(X), y)) == list(model.staged_score(X, y))


@pytest.mark.parametrize("algorithm", ["discrete", "real"])
def test_staged_sample_weights_are_the_references(noisy, algorithm):
    X, y = noisy(60, n_classes=3)
    repeats = 1.0 + np.arange(60) % 3
    model = AdaBoostClassifier(4, algorithm=algorithm, min_samples_leaf=1, class_weight={0: 5})
    stages = np.array(list(model.fit(X, y, repeats).staged_sample_weights(X, y, repeats)))
    for label in range(3):
        signs = np.where(y == label, 1, -1)
        booster = reference.Booster(X, signs, repeats, algorithm == "real", 1.0, 1, (), {})
        for weights in stages[:, :, label]:
            booster.boost(1)
            assert_allclose(weights, booster.weights)
