"""The stored form of an additive model."""

import math
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from numpy.typing import NDArray

from gpustump.data.labels import scored_classes
from gpustump.data.row_values import FittedWith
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
        "fitted_with": asdict(model.fitted_with),
        "good": model.good,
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
    link, good = Link(record["link"], scale), record.get("good")
    is_class = type(good) is int and good in (0, 1) and len(features.counts) == 2
    require(good is None or is_class, "good is not one of two classes")
    fitted_with = FittedWith(**record.get("fitted_with", {}))
    model = AdditiveModel(features, classes, terms, intercept, link, history, fitted_with, good)
    _check_fitted_with(model)
    return model


def _check_fitted_with(model: AdditiveModel) -> None:
    given = model.fitted_with
    require(type(given.offset) is type(given.weights) is bool, "offset and weights are not flags")
    unit = given.weight_unit
    require(type(unit) is float and 0 <= unit < math.inf, "weight_unit is out of range")
    if (exposure := given.exposure) is not None:
        schema = model.features.schema
        is_column = type(exposure) is int and 0 <= exposure < schema.n_features
        is_spare = exposure not in {
            *model.used_features.tolist(),
            *schema.categories,
            *schema.units,
        }
        require(is_column and is_spare, "the exposure is not a spare column of numbers")
        require(model.link.name == "log", "an exposure needs the log link")


def from_version_1(
    classes: NDArray[Any] | None, features: Features, history: History, scale: float
) -> AdditiveModel:
    """Version 1 stored only the stumps, so add them up."""
    features = replace(features, schema=replace(features.schema, has_old_bins=True))
    terms, intercept = add_up(features, history.stumps)
    link = Link("sigmoid", scale)
    return AdditiveModel(features, classes, terms, intercept + history.shift, link, history)
