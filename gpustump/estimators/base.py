"""What every estimator shares: its model, storage, `score`, and scikit-learn's conventions."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError

from gpustump.estimators.parameters import check_parameters
from gpustump.export.format.file import Saved, pack_model, unpack_model, write_saved
from gpustump.export.format.models import ESTIMATORS
from gpustump.inputs.arrays import Array, Floats, is_dask, to_host
from gpustump.inputs.labels import read_labels
from gpustump.inputs.partition import Inputs
from gpustump.inputs.row_values import check_total_weight, read_numbers, read_partition_weights
from gpustump.scoring import Scorer

Predict: TypeAlias = Callable[..., Array]
"""Takes X and `offset`."""


class Estimator(BaseEstimator):
    """A fit sets `model_` and `backend_` as its last step. All else is derived from `model_`."""

    backend: str
    n_jobs: int | None
    handle_unknown: str
    backend_: str
    notes_: Mapping[str, Any]  # only after `load`, or if a program sets them to be saved

    @property
    def n_features_in_(self) -> int:
        """The number of columns in training."""
        return self._fitted().features.schema.n_features

    @property
    def feature_names_in_(self) -> NDArray[Any]:
        """The names of the columns in training, if they all had one.

        Setting it renames the model's columns. None, or deleting it, leaves them unnamed.
        """
        names = self._fitted().features.schema.names
        if names is None:
            raise AttributeError("feature_names_in_ exists only after fitting on named columns")
        return np.array(names, object)

    @feature_names_in_.setter
    def feature_names_in_(self, names: Any) -> None:
        model = self._fitted()
        self.model_ = replace(model, features=model.features.with_names(names))

    @feature_names_in_.deleter
    def feature_names_in_(self) -> None:
        self.feature_names_in_ = None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model and its parameters as JSON, for `gpustump.load`.

        The file is replaced in one step. If saving fails, an earlier file stays as it was.
        """
        model, kind = self._fitted(), self._stored_kind()
        parameters = {name: getattr(self, name) for name in kind().get_params()}
        check_parameters(parameters)
        notes = getattr(self, "notes_", {})
        write_saved(Path(path), Saved(kind.__name__, parameters, self.backend_, model, notes))

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the model as plain data, so that it names no class but the estimator's."""
        state = dict(super().__getstate__())
        if "model_" in state:
            state["model_"] = pack_model(state["model_"])
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        kind = self._stored_kind()
        state = kind().get_params() | state  # A parameter that is newer than the pickle.
        if "model_" in state:
            state["model_"] = unpack_model(kind.__name__, state["model_"])
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _fitted(self) -> Any:
        if "model_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet; call fit first")
        return self.model_

    def _finish_fit(self, model: Any, backend: str) -> None:
        self.model_, self.backend_ = model, backend
        if hasattr(self, "notes_"):  # They were about the model that was loaded.
            del self.notes_

    def _scorer(self) -> Scorer:
        check_parameters({"handle_unknown": self.handle_unknown})
        return Scorer(type(self).__name__, self.backend, self.n_jobs, self.handle_unknown)

    def _stored_kind(self) -> Any:
        """A subclass is stored as the estimator that it extends, which is all `load` can build."""
        ours = (kind for kind in type(self).__mro__ if kind.__module__.startswith("gpustump."))
        return next(kind for kind in ours if kind.__name__ in ESTIMATORS)


class Classifier(ClassifierMixin, Estimator):
    """An estimator whose target is classes."""

    @property
    def classes_(self) -> NDArray[Any]:
        """The class labels, sorted."""
        return self._fitted().classes

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of `predict`, weighted by `sample_weight`."""
        return accuracy(lambda X, offset: self.predict(X), Inputs(X, y, sample_weight))


def accuracy(predict: Predict, inputs: Inputs) -> float:
    """The share of the rows' weight that is given the right class."""
    weights, rights = _by_partition(_sum_rights, predict, inputs)
    return float(rights.sum() / weights.sum())


def r2(predict: Predict, inputs: Inputs) -> float:
    """One less the weighted squared error, as a share of that of predicting the mean."""
    weights, means, deviations, errors = _by_partition(_sum_squares, predict, inputs)
    between = (weights * np.square(means - np.average(means, weights=weights))).sum()
    if (variation := deviations.sum() + between) == 0:
        return float(errors.sum() == 0)
    return float(1 - errors.sum() / variation)


def _by_partition(
    add_up: Callable[[Predict, Inputs], tuple[float, ...]], predict: Predict, inputs: Inputs
) -> Floats:
    """(sums, partitions). The first sum is that of the weights."""
    if is_dask(inputs.X):
        from gpustump.cluster.scoring import ask_pieces

        answers = ask_pieces(partial(add_up, predict), inputs)
    else:
        answers = [add_up(predict, inputs)]
    sums = np.array(answers).T
    check_total_weight(sums[0].sum(), "sample_weight")
    return sums


def _sum_rights(predict: Predict, inputs: Inputs) -> tuple[float, ...]:
    """The weight of all the rows, and of those that are right."""
    predicted = predict(inputs.X, offset=inputs.offset)
    labels = read_labels(inputs.y, len(predicted))
    if (labels.classes.dtype.kind in "biuf") != (predicted.dtype.kind in "biuf"):
        labels.recode(np.unique(predicted), "y")  # Raises, naming labels of the wrong kind.
    weights = _weights(inputs.sample_weight, len(predicted))
    return weights.sum(), (weights * (labels.classes.take(labels.codes) == predicted)).sum()


def _sum_squares(predict: Predict, inputs: Inputs) -> tuple[float, ...]:
    """The weight, the mean of y, and the weighted squares of its deviations and of the errors."""
    predicted = to_host(predict(inputs.X, offset=inputs.offset))
    values = read_numbers(inputs.y, len(predicted), "y")
    weights = _weights(inputs.sample_weight, len(predicted))
    mean = (weights * values).sum() / (weights.sum() or 1)
    deviations, errors = values - mean, values - predicted
    return weights.sum(), mean, (weights * deviations**2).sum(), (weights * errors**2).sum()


def _weights(sample_weight: Any, n_rows: int) -> Floats:
    given = 1.0 if sample_weight is None else sample_weight
    return read_partition_weights(given, n_rows, "sample_weight")
