"""Loading a saved estimator."""

import os
from pathlib import Path
from typing import Any

from gpustump.estimators.adaboost import AdaBoostClassifier
from gpustump.estimators.additive import AdditiveClassifier, AdditiveRegressor
from gpustump.estimators.base import Estimator
from gpustump.estimators.parameters import check_parameters
from gpustump.estimators.tree import DecisionStumpClassifier, GreedyTreeClassifier
from gpustump.export.format.file import Saved, read_saved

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
