"""The stored form of an additive model."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from gpustump.data.labels import scored_classes
from gpustump.export.format.history import read_history, write_history
from gpustump.export.format.numbers import (
    FLOAT,
    read_numbers,
    require,
    write_numbers,
)
from gpustump.export.format.terms import read_terms, write_terms
from gpustump.model.additive import AdditiveModel
from gpustump.model.features import Features
from gpustump.model.history import History, add_up
from gpustump.model.link import Link
from gpustump.model.term import LARGEST_SCORE


def write_additive(model: AdditiveModel) -> dict[str, Any]:
    """All but the classes and the features."""
    return {
        "link": model.link.name,
        "probability_scale": float(model.link.scale),
        "intercept": write_numbers(model.intercept, FLOAT),
        "terms": write_terms(model.terms),
        "history": None if model.history is None else write_history(model.history),
    }


def read_additive(
    record: Mapping[str, Any], classes: NDArray[Any] | None, features: Features
) -> AdditiveModel:
    """The model that `write_additive` was given, or one of version 1."""
    n_outputs = len(scored_classes(len(features.counts)))
    scale = record["probability_scale"]
    require(type(scale) is float and 0 < scale < LARGEST_SCORE, "probability_scale is out of range")
    if "terms" not in record:
        return from_version_1(classes, features, read_history(record, features, n_outputs), scale)

    links = ["sigmoid"] if n_outputs == 1 else ["sigmoid", "softmax"]
    if classes is None:
        links = ["identity", "log"]
    require(record["link"] in links, "the link does not suit the target")
    terms = read_terms(record["terms"], features, n_outputs)
    shape = (n_outputs,)
    intercept = read_numbers(record, "intercept", FLOAT, shape, -LARGEST_SCORE, LARGEST_SCORE)
    history = None
    if record["history"] is not None:
        history = read_history(record["history"], features, n_outputs)
    return AdditiveModel(features, classes, terms, intercept, Link(record["link"], scale), history)


def from_version_1(
    classes: NDArray[Any] | None, features: Features, history: History, scale: float
) -> AdditiveModel:
    """Version 1 stored only the stumps, so add them up."""
    terms, intercept = add_up(features, history.stumps)
    link = Link("sigmoid", scale)
    return AdditiveModel(features, classes, terms, intercept + history.shift, link, history)
