"""Readable models from boosted decision stumps, on CuPy, Numba or NumPy."""

from importlib import import_module
from typing import TYPE_CHECKING

from gpustump.export import migrations

if TYPE_CHECKING:
    from gpustump.backends.choice import available_backends
    from gpustump.estimators.adaboost import AdaBoostClassifier
    from gpustump.estimators.additive import AdditiveClassifier, AdditiveRegressor
    from gpustump.estimators.compare import compare_backends
    from gpustump.estimators.loading import load
    from gpustump.estimators.ranking import rank_splits
    from gpustump.estimators.tree import DecisionStumpClassifier, GreedyTreeClassifier

__version__ = "0.3.0"

migrations.install()

__all__ = [
    "AdaBoostClassifier",
    "AdditiveClassifier",
    "AdditiveRegressor",
    "DecisionStumpClassifier",
    "GreedyTreeClassifier",
    "available_backends",
    "compare_backends",
    "load",
    "rank_splits",
]

# Names are imported on first use, so that `gpustump --help` does not wait for scikit-learn.
_MODULES = {
    "AdaBoostClassifier": "estimators.adaboost",
    "AdditiveClassifier": "estimators.additive",
    "AdditiveRegressor": "estimators.additive",
    "DecisionStumpClassifier": "estimators.tree",
    "GreedyTreeClassifier": "estimators.tree",
    "available_backends": "backends.choice",
    "compare_backends": "estimators.compare",
    "load": "estimators.loading",
    "rank_splits": "estimators.ranking",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'gpustump' has no attribute {name!r}")
        return getattr(import_module(f"gpustump.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
