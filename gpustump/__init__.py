"""Readable models from boosted decision stumps, on CuPy, Numba or NumPy."""

from importlib import import_module
from typing import TYPE_CHECKING

from gpustump import old_pickles

if TYPE_CHECKING:
    from gpustump.adaboost import AdaBoostClassifier
    from gpustump.additive import AdditiveClassifier, AdditiveRegressor
    from gpustump.backends.choice import available_backends
    from gpustump.compare import compare_backends
    from gpustump.ranking import rank_splits
    from gpustump.storage import load
    from gpustump.tree import DecisionStumpClassifier, GreedyTreeClassifier

__version__ = "0.3.0"

old_pickles.install()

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
    "AdaBoostClassifier": "adaboost",
    "AdditiveClassifier": "additive",
    "AdditiveRegressor": "additive",
    "DecisionStumpClassifier": "tree",
    "GreedyTreeClassifier": "tree",
    "available_backends": "backends.choice",
    "compare_backends": "compare",
    "load": "storage",
    "rank_splits": "ranking",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'gpustump' has no attribute {name!r}")
        return getattr(import_module(f"gpustump.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
