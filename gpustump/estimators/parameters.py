"""Checking the estimators' parameters, and resolving those that refer to columns or classes."""

import math
from collections.abc import Callable, Iterable, Mapping, Set
from functools import wraps
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from gpustump.additive.bags import MAX_BAGS
from gpustump.additive.losses import REGRESSION_LOSSES
from gpustump.backends.choice import NAMES
from gpustump.binning.edges import MAX_BINS
from gpustump.inputs.arrays import Floats
from gpustump.inputs.labels import ClassTotals
from gpustump.inputs.schema import Schema
from gpustump.model.history import MAX_ROUNDS

MAX_LEARNING_RATE = 1e6
MAX_THREADS = 1024
MAX_PAIRS = 1000
MAX_LINES = 1_000_000

_Method = TypeVar("_Method", bound=Callable[..., Any])


class _Accepts(NamedTuple):
    words: str
    test: Callable[[Any], bool]


def _is_integer(value: object, low: float, high: float = math.inf) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and low <= int(value) <= high


def _is_between(value: object, low: float, high: float) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and low < float(value) < high


def _integer(low: int, high: int) -> _Accepts:
    return _Accepts(f"an integer from {low} to {high:,}", lambda x: _is_integer(x, low, high))


def _one_of(*options: str) -> _Accepts:
    words = ", ".join(map(repr, options[:-1])) + f" or {options[-1]!r}"
    return _Accepts(words, lambda x: isinstance(x, str) and x in options)


def _is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def _is_collection(value: object) -> bool:
    return isinstance(value, Iterable) and hasattr(value, "__len__") and not isinstance(value, str)


_FLAG = _Accepts("True or False", lambda x: isinstance(x, bool | np.bool_))
_LIMIT = _Accepts(
    "None or an integer of at least 1", lambda x: x is None or _is_integer(x, 1, 2**62)
)
_ACCEPTS = {
    "n_estimators": _integer(1, MAX_ROUNDS),
    "learning_rate": _Accepts(
        f"a number between {1 / MAX_LEARNING_RATE**2:g} and {MAX_LEARNING_RATE:g}",
        lambda x: _is_between(x, 1 / MAX_LEARNING_RATE**2, MAX_LEARNING_RATE),
    ),
    "smoothness": _Accepts("a number from 0 to 1", lambda x: _is_between(x, -1, 2) and 0 <= x <= 1),
    "min_frequency": _Accepts("an integer of at least 1", lambda x: _is_integer(x, 1, 2**62)),
    "max_rounds": _integer(1, MAX_ROUNDS),
    "n_bags": _Accepts(
        f"'auto' or an integer from 1 to {MAX_BAGS}",
        lambda x: _is_auto(x) or _is_integer(x, 1, MAX_BAGS),
    ),
    "interactions": _Accepts(
        f"'auto', a number of pairs from 0 to {MAX_PAIRS:,}, or a list of pairs of columns",
        lambda x: _is_auto(x) or _is_integer(x, 0, MAX_PAIRS) or _is_collection(x),
    ),
    "loss": _one_of(*REGRESSION_LOSSES),
    "tweedie_power": _Accepts(
        "a number from 1 to 2", lambda x: _is_between(x, 0, 3) and 1 <= x <= 2
    ),
    "quantile": _Accepts("a number above 0 and below 1", lambda x: _is_between(x, 0, 1)),
    "exposure": _Accepts(
        "None, or the name or index of a column of X; an array can be passed to fit as "
        "offset=np.log(array)",
        lambda x: x is None or isinstance(x, str) or _is_integer(x, 0),
    ),
    "algorithm": _one_of("discrete", "real"),
    "criterion": _one_of("error", "gini"),
    "max_bins": _integer(2, MAX_BINS - 1),
    "max_depth": _LIMIT,
    "min_samples_leaf": _LIMIT,
    "categorical_features": _Accepts(
        "'auto', or a list of column names, indices or flags",
        lambda x: x is None or _is_collection(x) or _is_auto(x),
    ),
    "bins": _Accepts(
        "None, or a dict with a list of cut points or of groups of categories for some columns",
        lambda x: x is None or isinstance(x, Mapping),
    ),
    "special_values": _Accepts(
        "None, or a dict with a list of values for some columns",
        lambda x: x is None or isinstance(x, Mapping),
    ),
    "handle_unknown": _one_of("warn", "error", "ignore"),
    "monotonic_cst": _Accepts(
        "None, a list with -1, 0 or 1 for each column, or a dict of those by column",
        lambda x: x is None or (_is_collection(x) and not isinstance(x, Set)),
    ),
    "class_weight": _Accepts(
        "None, 'balanced', or a dict of weights by class",
        lambda x: x is None or isinstance(x, Mapping) or (isinstance(x, str) and x == "balanced"),
    ),
    "early_stopping": _FLAG,
    "validation_fraction": _Accepts("a number between 0 and 1", lambda x: _is_between(x, 0, 1)),
    "n_iter_no_change": _integer(1, MAX_ROUNDS),
    "warm_start": _FLAG,
    "backend": _one_of("auto", *NAMES),
    "n_jobs": _Accepts(
        f"None, a number of threads up to {MAX_THREADS}, or -1 for one per CPU",
        lambda x: x is None or (_is_integer(x, -MAX_THREADS, MAX_THREADS) and x != 0),
    ),
    "random_state": _Accepts(
        "None, an integer from 0 to 2**32 - 1, or a numpy.random.RandomState",
        lambda x: x is None or _is_integer(x, 0, 2**32 - 1) or isinstance(x, np.random.RandomState),
    ),
    "verbose": _Accepts("True or False", lambda x: isinstance(x, Integral | np.bool_)),
    "max_lines": _integer(1, MAX_LINES),
    "min_share": _Accepts(
        "a number from 0 to 0.5, or None",
        lambda x: x is None or (_is_between(x, -1, 1) and 0 <= x <= 0.5),
    ),
    "repeats": _integer(1, 10_000),
}

_SCIKIT_LEARN_ALGORITHMS = {"SAMME": "discrete", "SAMME.R": "real"}
_NO_BASE_ESTIMATOR = (
    "gpustump always boosts stumps and takes no base estimator. Remove it, and tune n_estimators, "
    "learning_rate, algorithm or min_samples_leaf instead"
)


def check_parameters(parameters: Mapping[str, Any]) -> None:
    """Raise for the first parameter that has a value it does not accept."""
    for name, value in parameters.items():
        if name not in _ACCEPTS or _ACCEPTS[name].test(value):
            continue
        message = f"{name} must be {_ACCEPTS[name].words}, not {value!r}"
        if name == "algorithm" and (ours := _SCIKIT_LEARN_ALGORITHMS.get(str(value))):
            message += f"; for scikit-learn's {value}, write algorithm={ours!r}"
        if name == "n_estimators" and hasattr(value, "fit"):
            message += f"; {_NO_BASE_ESTIMATOR}"
        raise ValueError(message)


def without_base_estimator(error: type[Exception]) -> Callable[[_Method], _Method]:
    """Make a method explain why it takes none of scikit-learn's base estimator parameters."""

    def decorate(method: _Method) -> _Method:
        @wraps(method)
        def checked(*arguments: Any, **parameters: Any) -> Any:
            for name in parameters:
                if name.partition("__")[0] in ("estimator", "base_estimator"):
                    raise error(f"{name} is not a parameter: {_NO_BASE_ESTIMATOR}")
            if "n_estimators" in parameters and any(hasattr(x, "fit") for x in arguments[1:]):
                raise error(_NO_BASE_ESTIMATOR)
            return method(*arguments, **parameters)

        return cast(_Method, checked)

    return decorate


def resolve_directions(monotonic_cst: Any, schema: Schema, n_classes: int) -> dict[int, int]:
    """+1 or -1 for each constrained feature."""
    if monotonic_cst is None:
        return {}
    if hasattr(monotonic_cst, "items"):  # a dict, or a pandas series
        given = {schema.find(column, "monotonic_cst"): x for column, x in monotonic_cst.items()}
    elif len(given := dict(enumerate(monotonic_cst))) != schema.n_features:
        raise ValueError(f"monotonic_cst has {len(given)} values for {schema.n_features} columns")
    nominal = schema.nominal()
    for feature, direction in given.items():
        column = f"column {schema.name(feature)!r}"
        if not isinstance(direction, Real) or direction not in (-1, 0, 1):
            raise ValueError(f"monotonic_cst must be -1, 0 or 1, not {direction!r} for {column}")
        if direction and nominal[feature]:
            raise ValueError(
                f"monotonic_cst constrains {column}, whose categories have no order; "
                "make it an ordered categorical, or drop the constraint"
            )
        if direction and n_classes > 2:
            raise ValueError(f"monotonic_cst needs two classes, and y has {n_classes}")
    return {feature: int(direction) for feature, direction in given.items() if direction}


def resolve_pairs(
    interactions: Any, schema: Schema, directions: Mapping[int, int]
) -> int | list[tuple[int, int]] | None:
    """The most pairs to look for, or the pairs that are listed. None stands for "auto"."""
    if not _is_collection(interactions):
        return None if _is_auto(interactions) else int(interactions)
    pairs: dict[frozenset[int], tuple[int, int]] = {}
    for pair in interactions:
        if not _is_collection(pair) or len(pair) != 2:
            raise ValueError(f"interactions must list pairs of columns, and {pair!r} is not one")
        first, second = (schema.find(column, "interactions") for column in pair)
        if first == second:
            raise ValueError(f"interactions pairs column {schema.name(first)!r} with itself")
        for feature in {first, second} & directions.keys():
            raise ValueError(
                f"interactions pairs column {schema.name(feature)!r}, which could then break its "
                "monotonic_cst; drop the pair or the constraint"
            )
        pairs.setdefault(frozenset((first, second)), (first, second))
    if len(pairs) > MAX_PAIRS:
        raise ValueError(f"interactions lists {len(pairs):,} pairs, and the limit is {MAX_PAIRS:,}")
    return list(pairs.values())


def resolve_class_weights(class_weight: Any, totals: ClassTotals) -> Floats | None:
    """Each class's weight. A class that the dict leaves out has weight 1."""
    if class_weight is None:
        return None
    if not isinstance(class_weight, Mapping):
        sums = totals.weights()
        return sums.min() / sums
    classes = totals.classes.tolist()
    unknown = [label for label in class_weight if label not in classes]
    # A fold of a cross-validation may lack a class. That is harmless if every other is named.
    if unknown and len(class_weight) - len(unknown) < len(classes):
        raise ValueError(f"class_weight names {unknown}, but the classes of y are {classes}")
    for label, weight in class_weight.items():
        if not _is_between(weight, 0, math.inf):
            raise ValueError(
                f"class_weight must be finite and above 0, not {weight!r} for {label!r}"
            )
    return np.array([class_weight.get(label, 1.0) for label in classes], np.float64)
