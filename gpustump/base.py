"""What the three estimators share: reading the user's data, and scikit-learn's conventions."""

import os
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError

from gpustump.backends.choice import fitting_backend, open_backend, scoring_backend
from gpustump.backends.interface import Backend
from gpustump.backends.threads import Threads
from gpustump.data.arrays import Array, Flags, Integers, to_host
from gpustump.data.examples import Examples, read_weights
from gpustump.data.labels import read_labels
from gpustump.data.source import Source, open_source
from gpustump.data.table import SparseTable, Table
from gpustump.data.warning import warn
from gpustump.model.features import Features
from gpustump.model.format.saved import FORMS, Saved, write_saved
from gpustump.parameters import check_parameters


class Classifier(ClassifierMixin, BaseEstimator):
    """A fit sets `model_` and `backend_` as its last step. All else is derived from `model_`."""

    backend: str
    n_jobs: int | None
    backend_: str
    notes_: Mapping[str, Any]  # only after `load`, or if a program sets them to be saved
    handle_unknown = "warn"  # for pickles from before it was a parameter

    @property
    def classes_(self) -> NDArray[Any]:
        """The class labels, sorted."""
        return self._fitted().classes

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
        self.model_ = self._with_features(model, model.features.with_names(names))

    @feature_names_in_.deleter
    def feature_names_in_(self) -> None:
        self.feature_names_in_ = None

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of `predict`, weighted by `sample_weight`."""
        return accuracy(self.predict(X), y, sample_weight)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model and its parameters as JSON, for `gpustump.load`.

        The file is replaced in one step. If saving fails, an earlier file stays as it was.
        """
        model = self._fitted()
        # A subclass is saved as the estimator that it extends, which is all that `load` can build.
        kind = next(kind for kind in type(self).__mro__ if kind.__name__ in FORMS)
        parameters = {name: getattr(self, name) for name in kind().get_params()}
        check_parameters(parameters)
        notes = getattr(self, "notes_", {})
        write_saved(Path(path), Saved(kind.__name__, parameters, self.backend_, model, notes))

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

    @staticmethod
    def _with_features(model: Any, features: Features) -> Any:
        """A copy of the model, with these features in place of its own."""
        return replace(model, features=features)

    def _read_training(self, X: Any, y: Any, sample_weight: Any) -> tuple[Source, Examples]:
        check_parameters(self.get_params(deep=False))
        source = open_source(X)
        labels = read_labels(y, source.n_rows)
        weights = read_weights(sample_weight, source.n_rows)
        with closing(Threads(self.n_jobs)) as threads:
            return source, Examples.group(labels, weights, threads.map).for_training()

    def _fitting_backend(self, source: Source, rounds: int, upload: bool = True) -> Backend:
        table = source.table
        device = None if table is None else table.device
        cells = (
            table.matrix.nnz
            if isinstance(table, SparseTable)
            else source.n_rows * source.n_features
        )
        name = fitting_backend(self.backend, device, cells, rounds, upload)
        return open_backend(name, self.n_jobs, device)

    def _read_features(self, X: Any, used: Integers) -> tuple[Table, Integers]:
        """The features that the model uses, as numbers, and their positions in that table."""
        schema = self._fitted().features.schema
        check_parameters({"handle_unknown": self.handle_unknown})
        return schema.encode(open_source(X), used, type(self).__name__, self.handle_unknown)

    def _scoring_backend(self, table: Table, columns: Integers) -> Backend:
        name = scoring_backend(self.backend, table.device, table.n_rows * len(columns))
        return open_backend(name, self.n_jobs, table.device)

    def _labels(self, winners: Array) -> NDArray[Any]:
        return self.classes_.take(to_host(winners))


def accuracy(predicted: NDArray[Any], y: Any, sample_weight: Any) -> float:
    """The weighted share of right predictions, for labels and weights from any container."""
    labels = read_labels(y, len(predicted))
    if (labels.classes.dtype.kind in "biuf") != (predicted.dtype.kind in "biuf"):
        labels.recode(np.unique(predicted), "y")  # Raises, naming labels of the wrong kind.
    right = labels.classes.take(labels.codes) == predicted
    return float(np.average(right, weights=read_weights(sample_weight, len(predicted))))


def warn_of_new_gaps(
    features: Features,
    used: Integers,
    saw_missing: Flags,
    outcome: str = "those cells are scored as the training average",
) -> None:
    """Warn if values are missing in a feature that had none missing in training."""
    if not saw_missing.any():
        return
    gappy = used[saw_missing]
    new = gappy[features.sizes[features.edges.offsets[gappy + 1] - 1] == 0]
    if len(new):
        warn(
            f"columns {[features.schema.name(feature) for feature in new.tolist()]} have missing "
            f"values but had none in training; {outcome}"
        )
