import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from gpustump import AdaBoostClassifier, compare_backends
from gpustump.backends import choice
from gpustump.backends.numpy.backend import NumpyBackend

X = np.random.default_rng(0).normal(size=(200, 4))
Y = X.sum(axis=1) > 0
SHORT = AdaBoostClassifier(4)


def test_every_backend_is_timed_and_the_models_agree(cupy):
    result = compare_backends(X, Y, SHORT, repeats=1)
    assert result.identical
    assert list(result.timings) == ["cupy", "numba", "numpy"]
    assert all(min(timing[1:]) > 0 for timing in result.timings.values())
    assert [line.split()[0] for line in str(result).splitlines()[1:4]] == list(result.timings)
    assert not hasattr(SHORT, "model_")


def test_a_difference_between_backends_is_reported(monkeypatch):
    right = NumpyBackend.predict

    def off_by_one_bit(*arguments):
        scores = right(*arguments)
        scores.values[0] = np.nextafter(scores.values[0], np.inf)
        return scores

    monkeypatch.setattr(NumpyBackend, "predict", off_by_one_bit)
    result = compare_backends(X, Y, SHORT, backends=["numba", "numpy"], repeats=1)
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
        ({"estimator": LogisticRegression()}, TypeError),
    ],
)
def test_a_bad_argument_is_named(arguments, error):
    with pytest.raises(error, match=f"{next(iter(arguments))} must be"):
        compare_backends(X, Y, **arguments)
