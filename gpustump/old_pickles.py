"""Lets Python find the classes that pickles of version 1 name, which have since gone.

Most such objects come back as an `OldObject`, whose fields `export/pickles.py` turns into a model.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

_GONE = (
    "boosting.histograms",
    "boosting.nodes",
    "model.ensemble",
    "model.routes",
    "model.scorecard",
    "model.split",
    "model.steps",
    "model.stump",
)

# Users hold these objects themselves, so they come back as today's classes.
_MOVED = {"model.scorecard": "explain.scorecard", "model.split": "explain.splits"}


class OldObject:
    """Any object. A named tuple's values are in `fields`, and other attributes are as they were."""

    fields: tuple[Any, ...]

    def __new__(cls, *fields: Any) -> "OldObject":
        old = super().__new__(cls)
        old.fields = fields
        return old

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name)


class _GoneModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if not name[0].isupper():  # Tools that inspect modules ask for many other names.
            raise AttributeError(name)
        if moved := _MOVED.get(self.__name__.removeprefix("gpustump.")):
            return getattr(import_module(f"gpustump.{moved}"), name)
        return OldObject


def install() -> None:
    """Register a stand-in for each module that has gone."""
    for name in _GONE:
        sys.modules.setdefault(f"gpustump.{name}", _GoneModule(f"gpustump.{name}"))
