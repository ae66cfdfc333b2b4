"""Loading a saved estimator."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpustump.binning.edges import Edges
from gpustump.estimators.adaboost import AdaBoostClassifier
from gpustump.estimators.additive import AdditiveClassifier, AdditiveRegressor
from gpustump.estimators.base import Estimator
from gpustump.estimators.parameters import check_parameters
from gpustump.estimators.tree import DecisionStumpClassifier, GreedyTreeClassifier
from gpustump.export.format.file import Saved, read_saved
from gpustump.model.features import Features

_KINDS = (
    AdaBoostClassifier,
    AdditiveClassifier,
    AdditiveRegressor,
    DecisionStumpClassifier,
    GreedyTreeClassifier,
)
_ESTIMATORS = {kind.__name__: kind for kind in _KINDS}


def load(path: str | os.PathLike[str]) -> Any:
    """The fitted estimator that `save` wrote. It needs neither CuPy nor Numba, and runs no code.

    Raises
    ------
    ValueError
        If the file is not a model, or is cut short, edited, too large or of a newer version.
    """
    return read_saved(Path(path), build_estimator)


def build_estimator(saved: Saved) -> Estimator:
    """The fitted estimator that the data describes."""
    check_parameters(saved.parameters)
    estimator = _ESTIMATORS[saved.estimator](**saved.parameters)
    estimator.model_, estimator.backend_ = saved.model, saved.backend
    estimator.notes_ = saved.notes
    return estimator


def with_noted_exposure(estimator: Any) -> Any:
    """A loaded estimator, given the `exposure` that version 2's command line kept as a note."""
    model, notes = estimator.model_, dict(estimator.notes_)
    has_factors = isinstance(estimator, AdditiveRegressor) and model.link.name == "log"
    if not has_factors or model.fitted_with.exposure is not None or "exposure" not in notes:
        return estimator
    name = str(notes.pop("exposure"))
    old, n_features = model.features, model.features.schema.n_features
    # The new column has one bin for its values, and one for missing ones, which holds every row.
    all_rows = old.all_rows(model.intercept)
    features = Features(
        replace(old.schema, n_features=n_features + 1),
        Edges(old.edges.values, np.append(old.edges.starts, old.edges.starts[-1])),
        np.append(old.counts, [[0, all_rows.sizes]], axis=1),
        np.append(old.target_sums, [0, *all_rows.totals]),
    ).with_names([*(old.schema.names or ()), name])
    fitted_with = replace(model.fitted_with, exposure=n_features)
    estimator.model_ = replace(model, features=features, fitted_with=fitted_with)
    estimator.exposure, estimator.notes_ = name, notes
    return estimator
