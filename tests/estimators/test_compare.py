import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from gpustump import (
    AdaBoostClassifier,
    AdditiveClassifier,
    AdditiveRegressor,
    DecisionStumpClassifier,
    GreedyTreeClassifier,
    compare_backends,
)
from gpustump.backends import choice
from gpustump.backends.numpy.backend import NumpyBackend

X = np.random.default_rng(0).normal(size=(200, 4))
Y = X.sum(axis=1) > 0
SHORT = AdaBoostClassifier(4)
BAGGED = {"n_bags": 1, "max_rounds": 8, "interactions": 1}
BOOSTED = [SHORT, AdditiveClassifier(**BAGGED), AdditiveRegressor(loss="poisson", **BAGGED)]
ON_THE_CPU = {"backends": ["numba", "numpy"], "repeats": 1}


def test_every_backend_is_timed_and_the_models_agree(cupy):
    result = compare_backends(X, Y, SHORT, repeats=1)
    assert result.identical
    assert list(result.timings) == ["cupy", "numba", "numpy"]
    assert all(min(timing[1:]) > 0 for timing in result.timings.values())
    assert [line.split()[0] for line in str(result).splitlines()[1:4]] == list(result.timings)
    assert not hasattr(SHORT, "model_")


@pytest.mark.parametrize(
    "estimator", [*BOOSTED, DecisionStumpClassifier(), GreedyTreeClassifier(max_depth=2)], ids=repr
)
def test_every_estimator_can_be_compared(estimator):
    weights = np.arange(len(X)) % 3
    assert compare_backends(X, Y, estimator, sample_weight=weights, **ON_THE_CPU).identical


def test_weights_and_offsets_reach_every_fit():
    seen = []

    class Watched(AdditiveRegressor):
        def fit(self, X, y, sample_weight=None, *, offset=None):
            seen.append(sample_weight is weights and offset is offsets)
            return super().fit(X, y, sample_weight, offset=offset)

    weights, offsets = np.arange(len(X)) % 3, X[:, 0]
    estimator = Watched(**BAGGED)
    compare_backends(X, Y, estimator, sample_weight=weights, offset=offsets, **ON_THE_CPU)
    assert seen == [True] * 4


def test_models_that_differ_only_away_from_the_rows_are_not_identical():
    class Biased(AdditiveRegressor):
        def fit(self, X, y, sample_weight=None):
            super().fit(X, y, sample_weight)
            if self.backend == "numba":
                self.model_.terms[0].scores[-1] += 1  # for missing values, of which X has none
            return self

    assert not compare_backends(X, Y, Biased(**BAGGED), **ON_THE_CPU).identical


@pytest.mark.parametrize("estimator", BOOSTED, ids=repr)
def test_a_difference_in_scoring_is_reported(monkeypatch, estimator):
    right = NumpyBackend.predict

    def off_by_one_bit(*arguments):
        scores = right(*arguments)
        scores.values[0] = np.nextafter(scores.values[0], np.inf)
        return scores

    monkeypatch.setattr(NumpyBackend, "predict", off_by_one_bit)
    result = compare_backends(X, Y, estimator, **ON_THE_CPU)
    assert not result.identical
    assert "identical: NO" in str(result)


def test_an_unusable_backend_is_explained_unless_it_was_asked_for(monkeypatch):
    probe = choice._probe
    monkeypatch.setattr(choice, "_probe", lambda n: ("no driver", 0) if n == "cupy" else probe(n))
    assert "cupy cannot run here: no driver" in str(compare_backends(X, Y, SHORT, repeats=1))
    with pytest.raises(RuntimeError, match="no driver"):
        compare_backends(X, Y, SHORT, backends=["cupy"])


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"backends": "numpy"}, ValueError),
        ({"backends": []}, ValueError),
        ({"repeats": 0}, ValueError),
        ({"offset": X[:, 0]}, ValueError),
        ({"estimator": LogisticRegression()}, TypeError),
    ],
)
def test_a_bad_argument_is_named(arguments, error):
    with pytest.raises(error, match=f"{next(iter(arguments))} must be"):
        compare_backends(X, Y, **arguments)
