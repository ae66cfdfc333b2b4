"""A fitted estimator as data, and its way into and out of a file."""

import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustump.data.labels import MAX_CLASSES
from gpustump.export.format.additive import read_additive, write_additive
from gpustump.export.format.envelope import read_file, write_file
from gpustump.export.format.features import read_features, write_features
from gpustump.export.format.numbers import require
from gpustump.export.format.tree import read_tree, write_tree
from gpustump.export.format.values import read_value, write_parameter, write_value


class _Form(NamedTuple):
    write: Callable[..., dict[str, Any]]
    read: Callable[..., Any]


FORMS = {
    "AdaBoostClassifier": _Form(write_additive, read_additive),
    "AdditiveClassifier": _Form(write_additive, read_additive),
    "AdditiveRegressor": _Form(write_additive, read_additive),
    "DecisionStumpClassifier": _Form(write_tree, read_tree),
    "GreedyTreeClassifier": _Form(write_tree, read_tree),
}
"""How each estimator's model is stored."""

# Data of the wrong type or shape fails in one of these ways as it is taken apart.
_MALFORMED = (
    ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError, zlib.error
)  # fmt: skip


class Saved(NamedTuple):
    """All that an estimator is."""

    estimator: str
    parameters: Mapping[str, Any]
    backend: str
    model: Any
    notes: Mapping[str, Any]  # plain JSON data, which the program that fitted it may read again


def write_model(estimator: str, model: Any) -> dict[str, Any]:
    """A model as plain data, apart from its classes."""
    return {"features": write_features(model.features), "model": FORMS[estimator].write(model)}


def read_model(estimator: str, content: Mapping[str, Any], classes: NDArray[Any] | None) -> Any:
    """The model that `write_model` was given."""
    features = read_features(content["features"], 1 if classes is None else len(classes))
    return FORMS[estimator].read(content["model"], classes, features)


def write_saved(path: Path, saved: Saved) -> None:
    """Write the file, or raise and leave it as it was."""
    content = {
        "estimator": saved.estimator,
        "parameters": {name: write_parameter(x) for name, x in saved.parameters.items()},
        "backend": saved.backend,
        "classes": write_value(saved.model.classes),
        "notes": saved.notes,
    }
    write_file(path, content | write_model(saved.estimator, saved.model))


def read_saved(path: Path, build: Callable[[Saved], Any]) -> Any:
    """What `build` makes of a file. Any fault, in the file or found by `build`, is a ValueError."""
    content = read_file(path)
    try:
        with np.errstate(all="raise", under="ignore"):
            return build(_read_content(content))
    except _MALFORMED as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} does not hold a valid gpustump model: {fault}") from error


def _read_content(content: Mapping[str, Any]) -> Saved:
    estimator, backend = content["estimator"], content["backend"]
    require(estimator in FORMS, "its estimator is unknown")
    require(isinstance(backend, str), "backend is not a name")
    parameters = {name: read_value(stored) for name, stored in content["parameters"].items()}
    classes = read_value(content["classes"])
    if estimator == "AdditiveRegressor":
        require(classes is None, "a regressor has classes")
    else:
        listed = isinstance(classes, np.ndarray) and 2 <= len(classes) <= MAX_CLASSES
        are_distinct = listed and len(set(classes.tolist())) == len(classes)
        require(are_distinct, "classes is not a set of labels")
    model = read_model(estimator, content, classes)
    notes = content.get("notes", {})
    require(isinstance(notes, dict), "notes is not an object")
    if content.get("decimal_commas") is True:  # Version 1 had this one note, in a key of its own.
        notes = {"decimal_commas": True}
    return Saved(estimator, parameters, backend, model, notes)
