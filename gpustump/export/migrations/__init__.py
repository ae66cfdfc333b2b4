"""All that is known of earlier releases' files and pickles.

This module lets Python find the classes that old pickles name, wherever they have gone. It is
imported with the package, so it stays light. A class with no successor comes back as an
`OldObject`, which `upgrades.py` takes apart.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

_GONE_MODULES = (
    "boosting", "boosting.histograms", "boosting.nodes", "boosting.splits", "compare",
    "data", "data.categories", "data.edges", "data.schema", "data.vocabulary",
    "explain", "explain.captions", "explain.lines", "explain.points", "explain.ranges",
    "explain.scorecard", "explain.splits", "explain.words",
    "model.ensemble", "model.routes", "model.scorecard", "model.split", "model.steps",
    "model.stump", "backends.interface", "backends.numpy.scanner", "ranking", "tree",
)  # fmt: skip

_REUSED_MODULES = "adaboost", "additive"  # These were the estimators' files.

_NEW_HOMES = {
    "estimators.adaboost": ["AdaBoostClassifier"],
    "estimators.additive": ["AdditiveClassifier", "AdditiveRegressor"],
    "estimators.tree": ["DecisionStumpClassifier", "GreedyTreeClassifier"],
    "estimators.ranking": ["Ranking"],
    "estimators.compare": ["Comparison", "Timing"],
    "inputs.categories": ["Categories", "Pool", "Vocabulary"],
    "inputs.schema": ["Schema"],
    "binning.edges": ["Edges"],
    "model.words": ["Branch", "Split"],
    "export.migrations.upgrades": ["Scorecard"],
    "scorecard.lines": ["Row"],
    "scorecard.points": ["Points"],
}


class OldObject:
    """Any object. A named tuple's values are in `fields`, and other attributes are as they were."""

    fields: tuple[Any, ...]

    def __new__(cls, *fields: Any) -> "OldObject":
        old = super().__new__(cls)
        old.fields = fields
        return old

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name)


def find_class(name: str) -> Any:
    """The `__getattr__` of a module in which old pickles look for a class."""
    if not name[0].isupper():  # Tools that inspect modules ask for many other names.
        raise AttributeError(name)
    for module, classes in _NEW_HOMES.items():
        if name in classes:
            return getattr(import_module(f"gpustump.{module}"), name)
    return OldObject


def install() -> None:
    """Register a stand-in for each module that has gone."""
    for name in _GONE_MODULES:
        module = sys.modules.setdefault(f"gpustump.{name}", ModuleType(f"gpustump.{name}"))
        vars(module)["__getattr__"] = find_class
    for name in _REUSED_MODULES:
        vars(import_module(f"gpustump.{name}"))["__getattr__"] = find_class
