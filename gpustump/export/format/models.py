"""The stored forms of an additive model, of AdaBoost's stumps, and of a tree."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import compress, pairwise, starmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.binning.edges import MAX_BINS
from gpustump.export.format.features import read_features, read_splits, write_features, write_splits
from gpustump.export.format.values import (
    BYTE,
    FLOAT,
    INTEGER,
    read_count,
    read_numbers,
    require,
    write_numbers,
)
from gpustump.inputs.arrays import Floats, starts_of
from gpustump.inputs.labels import scored_classes
from gpustump.inputs.row_values import FittedWith
from gpustump.model.additive import AdditiveModel
from gpustump.model.features import Features
from gpustump.model.history import MAX_ROUNDS, History, Stump
from gpustump.model.link import Link
from gpustump.model.term import LARGEST_SCORE, Term
from gpustump.model.tree import Fork, Tree

_TREE_ESTIMATORS = "DecisionStumpClassifier", "GreedyTreeClassifier"
ESTIMATORS = "AdaBoostClassifier", "AdditiveClassifier", "AdditiveRegressor", *_TREE_ESTIMATORS

_MOST_PAIRS = 2**16
_LARGEST = 1e90  # A weight times an output is then far below the largest score.


def write_model(model: AdditiveModel | Tree) -> dict[str, Any]:
    """A model as plain data, apart from its classes."""
    stored = _write_tree(model) if isinstance(model, Tree) else _write_additive(model)
    return {"features": write_features(model.features), "model": stored}


def read_model(estimator: str, content: Mapping[str, Any], classes: Any) -> Any:
    """The model that `write_model` was given by one of `ESTIMATORS`."""
    features = read_features(content["features"], 1 if classes is None else len(classes))
    read = _read_tree if estimator in _TREE_ESTIMATORS else _read_additive
    return read(content["model"], classes, features)


def _write_additive(model: AdditiveModel) -> dict[str, Any]:
    """All but the classes and the features."""
    return {
        "link": model.link.name,
        "probability_scale": float(model.link.scale),
        "intercept": write_numbers(model.intercept, FLOAT),
        "terms": _write_terms(model.terms),
        "history": None if model.history is None else _write_history(model.history),
        "fitted_with": asdict(model.fitted_with),
        "good": model.good,
    }


def _read_additive(
    record: Mapping[str, Any], classes: NDArray[Any] | None, features: Features
) -> AdditiveModel:
    """The model that `_write_additive` was given."""
    n_outputs = len(scored_classes(len(features.counts)))
    scale = record["probability_scale"]
    require(type(scale) is float and 0 < scale < LARGEST_SCORE, "probability_scale is out of range")

    links = ["sigmoid"] if n_outputs == 1 else ["sigmoid", "softmax"]
    if classes is None:
        links = ["identity", "log"]
    require(record["link"] in links, "the link does not suit the target")
    terms = _read_terms(record["terms"], features, n_outputs)
    shape = (n_outputs,)
    intercept = read_numbers(record, "intercept", FLOAT, shape, -LARGEST_SCORE, LARGEST_SCORE)
    history = None
    if record["history"] is not None:
        history = read_history(record["history"], features, n_outputs)
    link, good = Link(record["link"], scale), record["good"]
    is_class = type(good) is int and good in (0, 1) and len(features.counts) == 2
    require(good is None or is_class, "good is not one of two classes")
    fitted_with = FittedWith(**record["fitted_with"])
    model = AdditiveModel(features, classes, terms, intercept, link, history, fitted_with, good)
    _check_fitted_with(model)
    return model


def _check_fitted_with(model: AdditiveModel) -> None:
    given = model.fitted_with
    for name in ("offset", "weights", "counts"):
        require(type(getattr(given, name)) is bool, f"{name} is not a flag")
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


def _write_terms(terms: Sequence[Term]) -> dict[str, Any]:
    """Terms of one feature must come before the pairs."""

    def end_to_end(arrays: Sequence[Any]) -> Any:
        return write_numbers(np.concatenate([np.empty(0), *map(np.ravel, arrays)]), FLOAT)

    n_pairs = sum(term.is_pair for term in terms)
    all_edges = [edges for term in terms for edges in term.edges]
    has_errors = [term.standard_errors is not None for term in terms]
    errors = [term.standard_errors for term in compress(terms, has_errors)]
    exposures = [term.exposures for term in terms if term.exposures is not None]
    return {
        "n_singles": len(terms) - n_pairs,
        "n_pairs": n_pairs,
        "features": write_numbers([f for term in terms for f in term.features], INTEGER),
        "n_edges": write_numbers([len(edges) for edges in all_edges], BYTE),
        "edges": end_to_end(all_edges),
        "scores": end_to_end([term.scores for term in terms]),
        "sizes": end_to_end([term.sizes for term in terms]),
        "totals": end_to_end([term.totals for term in terms]),
        "has_standard_errors": write_numbers(has_errors, BYTE) if errors else None,
        "standard_errors": end_to_end(errors),
        "exposures": end_to_end(exposures),
    }


def _read_terms(record: Mapping[str, Any], features: Features, n_outputs: int) -> list[Term]:
    """The terms, checked for all that the kernels take on trust."""
    n_features = features.schema.n_features
    n_singles = read_count(record, "n_singles", 0, n_features)
    n_axes = n_singles + 2 * read_count(record, "n_pairs", 0, _MOST_PAIRS)
    axis_features = read_numbers(record, "features", INTEGER, (n_axes,), 0, n_features - 1)
    require((np.diff(axis_features[:n_singles]) > 0).all(), "the terms' features do not rise")
    n_edges = read_numbers(record, "n_edges", BYTE, (n_axes,), 0, MAX_BINS - 2).tolist()
    all_edges = _read_arrays(record, "edges", [(n,) for n in n_edges], low=-math.inf)
    for feature, edges in zip(axis_features.tolist(), all_edges, strict=True):
        _check_edges(features, feature, edges)

    axes = [[axis] for axis in range(n_singles)]
    axes += [[axis, axis + 1] for axis in range(n_singles, n_axes, 2)]
    shapes = [tuple(n_edges[axis] + 2 for axis in own) for own in axes]
    with_outputs = [(*shape, n_outputs) for shape in shapes]
    scores = _read_arrays(record, "scores", with_outputs, low=-LARGEST_SCORE, high=LARGEST_SCORE)
    sizes = _read_arrays(record, "sizes", shapes, low=0)
    require(all(own.any() for own in sizes), "a term has no training rows")
    totals = _read_arrays(record, "totals", with_outputs)
    errors = _read_standard_errors(record, with_outputs)
    exposures: Sequence[Floats | None] = [None] * len(axes)
    if features.exposures is not None:
        exposures = _read_arrays(record, "exposures", shapes, low=0)

    terms = []
    for own, *tables in zip(axes, scores, sizes, totals, errors, exposures, strict=True):
        own_features = tuple(axis_features[own].tolist())
        require(len(set(own_features)) == len(own), "a pair has the same feature twice")
        terms.append(Term(own_features, tuple(all_edges[axis] for axis in own), *tables))
    return terms


def _read_standard_errors(
    record: Mapping[str, Any], shapes: Sequence[tuple[int, ...]]
) -> list[Floats | None]:
    """Those of each term, or None for a term that has none."""
    if record["has_standard_errors"] is None:
        return [None] * len(shapes)
    has_errors = read_numbers(record, "has_standard_errors", BYTE, (len(shapes),), 0, 1)
    shapes = list(compress(shapes, has_errors))
    tables = iter(_read_arrays(record, "standard_errors", shapes, low=0, high=LARGEST_SCORE))
    return [next(tables) if is_known else None for is_known in has_errors]


def _read_arrays(
    record: Mapping[str, Any], key: str, shapes: Sequence[tuple[int, ...]], **limits: float
) -> list[Floats]:
    lengths = [math.prod(shape) for shape in shapes]
    values = read_numbers(record, key, FLOAT, (sum(lengths),), **limits)
    parts = np.split(values, np.cumsum(lengths, dtype=np.int64))[:-1]
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def _check_edges(features: Features, feature: int, edges: Floats) -> None:
    require((edges[1:] > edges[:-1]).all(), "a term's edges do not rise")
    if (categories := features.schema.categories.get(feature)) is not None:
        require(np.array_equal(edges, categories.edges()), "a term's bins lack categories")
        require(not categories.n_hidden_bins, "a term's column has no labels")


def _write_history(history: History) -> dict[str, Any]:
    """The shift, and each output's stumps."""
    boosters = [_write_stumps(stumps) for stumps in history.stumps]
    return {"shift": write_numbers(history.shift, FLOAT), "boosters": boosters}


def read_history(record: Mapping[str, Any], features: Features, n_outputs: int) -> History:
    """The history that `_write_history` was given."""
    require(len(record["boosters"]) == n_outputs, "the boosters do not match the classes")
    stumps = [_read_stumps(booster, features) for booster in record["boosters"]]
    shift = read_numbers(record, "shift", FLOAT, (n_outputs,), -_LARGEST, _LARGEST)
    return History(stumps, shift)


def _write_stumps(stumps: Sequence[Stump]) -> dict[str, Any]:
    shares = [[x for stump in stumps for x in stump.class_weights[label]] for label in range(2)]
    return {
        **write_splits(stumps),
        "weights": write_numbers([stump.weight for stump in stumps], FLOAT),
        "errors": write_numbers([stump.error for stump in stumps], FLOAT),
        "outputs": write_numbers([x for stump in stumps for x in stump.outputs], FLOAT),
        "class_weights": write_numbers(shares, FLOAT),
    }


def _read_stumps(record: Mapping[str, Any], features: Features) -> list[Stump]:
    read_count(record, "n_splits", 1, MAX_ROUNDS)
    splits = read_splits(record, features)
    weights = read_numbers(record, "weights", FLOAT, (len(splits),), 0, _LARGEST).tolist()
    errors = read_numbers(record, "errors", FLOAT, (len(splits),), 0, 1).tolist()
    starts = starts_of([split.n_branches for split in splits]).tolist()
    outputs = read_numbers(record, "outputs", FLOAT, (starts[-1],), -_LARGEST, _LARGEST)
    shares = read_numbers(record, "class_weights", FLOAT, (2, starts[-1]), 0, _LARGEST)
    negatives, positives, votes = map(tuple, [*shares.tolist(), outputs.tolist()])
    places = (slice(*bounds) for bounds in pairwise(starts))
    return [
        Stump(feature, table, (negatives[own], positives[own]), votes[own], weight, error)
        for (feature, table, _), own, weight, error in zip(
            splits, places, weights, errors, strict=True
        )
    ]


def _write_tree(tree: Tree) -> dict[str, Any]:
    """All but the classes and the features."""
    return {
        **write_splits(tree.forks),
        "nodes": write_numbers([fork.node for fork in tree.forks], INTEGER),
        "counts": write_numbers(tree.counts, FLOAT),
    }


def _read_tree(record: Mapping[str, Any], classes: NDArray[Any], features: Features) -> Tree:
    """The tree that `_write_tree` was given."""
    splits = read_splits(record, features)
    first_children = 1 + starts_of([split.n_branches for split in splits])
    nodes = read_numbers(record, "nodes", INTEGER, (len(splits),), low=0)
    is_tree = (nodes < first_children[:-1]).all() and len(np.unique(nodes)) == len(nodes)
    require(is_tree, "the nodes do not form a tree")
    counts = read_numbers(record, "counts", FLOAT, (first_children[-1], len(classes)), low=0)
    require(counts.sum(axis=1).all(), "a node has no rows")

    forks = []
    all_children = starmap(range, pairwise(first_children.tolist()))
    for node, split, children in zip(nodes.tolist(), splits, all_children, strict=True):
        if split.feature is None:
            raise ValueError("a fork has no feature")
        forks.append(Fork(node, split.feature, split.branch_of_bin, children))
    return Tree(classes, features, forks, counts)
