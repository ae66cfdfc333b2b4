"""The stored forms of an additive model, of AdaBoost's stumps, of a tree, and of their columns."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from itertools import compress, pairwise, starmap
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustump.binning.edges import MAX_BINS, Edges
from gpustump.binning.special import MAX_CODES, outside_order, with_bins_for
from gpustump.export.format.values import (
    BYTE,
    FLOAT,
    INTEGER,
    read_count,
    read_numbers,
    read_value,
    require,
    write_numbers,
    write_value,
)
from gpustump.inputs.arrays import Bytes, Floats, starts_of
from gpustump.inputs.categories import Categories, Pool
from gpustump.inputs.columns import Label
from gpustump.inputs.labels import scored_classes
from gpustump.inputs.row_values import FittedWith
from gpustump.inputs.schema import Schema
from gpustump.inputs.source import MAX_FEATURES
from gpustump.model.additive import AdditiveModel
from gpustump.model.features import Features
from gpustump.model.history import MAX_ROUNDS, NO_BRANCH, History, Stump
from gpustump.model.link import Link
from gpustump.model.score_bands import N_BANDS, ScoreBands
from gpustump.model.term import LARGEST_SCORE, Term
from gpustump.model.tree import Fork, Tree

_TREE_ESTIMATORS = "DecisionStumpClassifier", "GreedyTreeClassifier"
ESTIMATORS = "AdaBoostClassifier", "AdditiveClassifier", "AdditiveRegressor", *_TREE_ESTIMATORS

_MOST_PAIRS = 2**16
_LARGEST = 1e90  # A weight times an output is then far below the largest score.


_MOST_EDGES = MAX_BINS - 2
_MOST_SPLITS = 2**26
_MOST_CATEGORIES = 2**62
_CONSTANT = -1
_ERRORS = "standard_errors", "reference_errors"
_DATE_KEYS = "local_times", "naive_times", "text_dates"
_LOW_THEN_HIGH = re.compile(b"\x00+\x01*")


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
        "score_bands": _write_score_bands(model.score_bands),
        "card_order": model.card_order,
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
    order = record["card_order"]
    if order is not None:
        order = [[list(map(int, term)) for term in own] for own in order]
        require(len(order) == n_outputs, "card_order does not match the classes")
    model = AdditiveModel(
        features, classes, terms, intercept, link, history, fitted_with, good, card_order=order
    )
    _check_fitted_with(model)
    return replace(model, score_bands=_read_score_bands(record["score_bands"], model))


def _write_score_bands(bands: ScoreBands | None) -> dict[str, Any] | None:
    if bands is None:
        return None
    record: dict[str, Any] = {
        "cuts": write_numbers(bands.cuts, FLOAT),
        "shares": write_numbers(bands.shares, FLOAT),
    }
    if bands.fitted_intercept is not None:
        record["intercept"] = write_numbers(bands.fitted_intercept, FLOAT)
        record["terms"] = _write_terms(bands.fitted_terms)
    return record


def _read_score_bands(record: Mapping[str, Any] | None, model: AdditiveModel) -> ScoreBands | None:
    if record is None:
        return None
    n_outputs = model.n_outputs
    cuts = read_numbers(record, "cuts", FLOAT, (n_outputs, N_BANDS - 1), high=math.inf)
    require((cuts[:, 1:] >= cuts[:, :-1]).all(), "the cuts of the score's bands do not rise")
    shares = read_numbers(record, "shares", FLOAT, (n_outputs, N_BANDS), 0, 1)
    require(shares[:, 0].all(), "the score's first band has no rows")
    if "terms" not in record:
        return ScoreBands(cuts, shares)
    terms = _read_terms(record["terms"], model.features, n_outputs)
    used = replace(model, terms=terms).used_features
    require(np.array_equal(used, model.used_features), "the score's bands are of other columns")
    shape = (n_outputs,)
    intercept = read_numbers(record, "intercept", FLOAT, shape, -LARGEST_SCORE, LARGEST_SCORE)
    return ScoreBands(cuts, shares, intercept, terms)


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
    errors = {}
    for key in _ERRORS:
        tables = [getattr(term, key) for term in terms]
        is_known = [table is not None for table in tables]
        errors[f"has_{key}"] = write_numbers(is_known, BYTE) if any(is_known) else None
        errors[key] = end_to_end(list(compress(tables, is_known)))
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
        **errors,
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
    errors, reference_errors = (_read_errors(record, key, with_outputs) for key in _ERRORS)
    exposures: Sequence[Floats | None] = [None] * len(axes)
    if features.exposures is not None:
        exposures = _read_arrays(record, "exposures", shapes, low=0)

    terms = []
    all_tables = scores, sizes, totals, errors, exposures, reference_errors
    for own, *tables in zip(axes, *all_tables, strict=True):
        own_features = tuple(axis_features[own].tolist())
        require(len(set(own_features)) == len(own), "a pair has the same feature twice")
        terms.append(Term(own_features, tuple(all_edges[axis] for axis in own), *tables))
    return terms


def _read_errors(
    record: Mapping[str, Any], key: str, shapes: Sequence[tuple[int, ...]]
) -> list[Floats | None]:
    """The standard errors of each term, or None for a term that has none."""
    if record[f"has_{key}"] is None:
        return [None] * len(shapes)
    has_errors = read_numbers(record, f"has_{key}", BYTE, (len(shapes),), 0, 1)
    shapes = list(compress(shapes, has_errors))
    tables = iter(_read_arrays(record, key, shapes, low=0, high=LARGEST_SCORE))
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


def write_features(features: Features) -> dict[str, Any]:
    """Every column is kept, used or not, because a warm start checks them all."""
    schema, target_sums, exposures = features.schema, features.target_sums, features.exposures
    return {
        "n_features": schema.n_features,
        "names": schema.names,
        "units": sorted(schema.units.items()),
        **{key: sorted(getattr(schema, key)) for key in _DATE_KEYS},
        "special_values": [[f, list(codes)] for f, codes in sorted((schema.special or {}).items())],
        "categories": [_write_categories(*item) for item in sorted(schema.categories.items())],
        "has_old_bins": schema.has_old_bins,
        "n_edges": write_numbers(np.diff(features.edges.starts), BYTE),
        "edges": write_numbers(features.edges.values, FLOAT),
        "counts": write_numbers(features.counts, FLOAT),
        "target_sums": None if target_sums is None else write_numbers(target_sums, FLOAT),
        "exposures": None if exposures is None else write_numbers(exposures, FLOAT),
    }


def read_features(record: Mapping[str, Any], n_classes: int) -> Features:
    """The features, checked for all that the kernels take on trust."""
    schema = _read_schema(record)
    starts = starts_of(read_numbers(record, "n_edges", BYTE, (schema.n_features,), 0, _MOST_EDGES))
    edges = Edges(read_numbers(record, "edges", FLOAT, (starts[-1],), low=-np.inf), starts)
    falls = np.flatnonzero(edges.values[1:] <= edges.values[:-1]) + 1
    require(np.isin(falls, starts).all(), "a feature's edges do not rise")

    counts = read_numbers(record, "counts", FLOAT, (n_classes, edges.offsets[-1]), low=0)
    totals = np.add.reduceat(counts, edges.offsets[:-1], axis=1)
    agree = (totals > 0).all() and np.allclose(totals, totals[:, :1], atol=0)
    require(agree, "the features' counts do not add up to the same classes")
    target_sums = exposures = None
    if n_classes == 1:
        target_sums = read_numbers(record, "target_sums", FLOAT, (edges.offsets[-1],))
        if record["exposures"] is not None:
            exposures = read_numbers(record, "exposures", FLOAT, (edges.offsets[-1],), low=0)
    features = Features(schema, edges, counts, target_sums, exposures)
    for feature, categories in schema.categories.items():
        matches = np.array_equal(edges[feature], categories.edges())
        require(matches and features.sizes[edges.bins(feature)][-2] == 0, "bins lack categories")
    for feature, codes in (schema.special or {}).items():
        has_bins = np.array_equal(edges[feature], with_bins_for(codes, edges[feature]))
        require(has_bins, "a special value has no bin of its own")
    return features


def _read_schema(record: Mapping[str, Any]) -> Schema:
    n_features, names = read_count(record, "n_features", 1, MAX_FEATURES), record["names"]
    if names is not None:
        names = tuple(names)
        one_each = len(names) == len(set(names)) == n_features
        require(one_each and set(map(type, names)) == {str}, "names is not one name per feature")
    units = dict(record["units"])
    require(set(units.values()) <= {"date", "duration"}, "a unit is unknown")
    categories = {entry["feature"]: _read_categories(entry) for entry in record["categories"]}
    special = {feature: tuple(codes) for feature, codes in record["special_values"]}
    known = all(type(f) is int and 0 <= f < n_features for f in (*units, *categories, *special))
    require(known, "a unit, a category or a special value belongs to no feature")
    dates = {key: frozenset(record[key]) for key in _DATE_KEYS}
    for key, listed in dates.items():
        require(all(units.get(f) == "date" for f in listed), f"{key} has a feature that is no date")
    for feature, codes in special.items():
        require(feature not in categories, "special values belong to no numbers")
        are_numbers = 0 < len(codes) <= MAX_CODES and all(type(x) is float for x in codes)
        rise = are_numbers and np.isfinite(codes).all() and (np.diff(codes) > 0).all()
        require(rise, "special values are not rising numbers")
    return Schema(
        n_features,
        names,
        categories,
        units,
        **dates,
        special=special or None,
        has_old_bins=record["has_old_bins"] is True,
    )


def _write_categories(feature: int, categories: Categories) -> dict[str, Any]:
    return {
        "feature": feature,
        "ordered": bool(categories.ordered),
        "labels": [write_value(label) for label in categories.labels],
        "bins": write_numbers(categories.bins, BYTE),
        "pool": None if categories.pool is None else asdict(categories.pool),
        "n_hidden_bins": categories.n_hidden_bins,
        "blank_is_missing": categories.blank_is_missing,
    }


def _read_categories(record: Mapping[str, Any]) -> Categories:
    labels = tuple(map(read_value, record["labels"]))
    require(all(isinstance(label, Label) for label in labels), "a category is not text or a number")
    bins = read_numbers(record, "bins", BYTE, (len(labels),))
    require(np.bincount(bins).all(), "a bin has no category")
    ordered = record["ordered"] is True
    pool = None if record["pool"] is None else _read_pool(record["pool"])
    require(not (ordered and pool), "ordered categories have a pool")
    n_hidden_bins = read_count(record, "n_hidden_bins", 0, 0 if labels else _MOST_EDGES)
    blank_is_missing = record["blank_is_missing"] is True
    return Categories(labels, tuple(bins.tolist()), ordered, pool, n_hidden_bins, blank_is_missing)


def _read_pool(record: Mapping[str, Any]) -> Pool:
    share = record["share"]
    require(type(share) is float and 0 < share <= 1, "a pool's share is out of range")
    n_categories = read_count(record, "n_categories", 1, _MOST_CATEGORIES)
    return Pool(n_categories, share, record["has_text"] is True)


class StoredSplit(NamedTuple):
    """What a stump and a tree's fork have in common."""

    feature: int | None
    branch_of_bin: Bytes
    n_branches: int


def write_splits(splits: Sequence[Any]) -> dict[str, Any]:
    """Each split's `feature` and `branch_of_bin`."""
    tables = b"".join(s.branch_of_bin.tobytes() for s in splits if s.feature is not None)
    used = [_CONSTANT if split.feature is None else split.feature for split in splits]
    return {
        "n_splits": len(splits),
        "features": write_numbers(used, INTEGER),
        "branches": write_numbers(np.frombuffer(tables, BYTE), BYTE),
    }


def read_splits(record: Mapping[str, Any], features: Features) -> list[StoredSplit]:
    """Splits whose features exist, and whose branches suit those features."""
    shape = (read_count(record, "n_splits", 0, _MOST_SPLITS),)
    used = read_numbers(record, "features", INTEGER, shape, _CONSTANT, len(features.edges) - 1)
    n_bins = np.diff(features.edges.offsets)
    starts = starts_of(np.where(used == _CONSTANT, 0, n_bins[used]))
    tables = read_numbers(record, "branches", BYTE, (starts[-1],))
    constant = StoredSplit(None, np.zeros(n_bins[0], np.uint8), 1)
    return [
        constant if feature == _CONSTANT else _split(features, feature, tables[start:stop])
        for feature, (start, stop) in zip(used.tolist(), pairwise(starts.tolist()), strict=True)
    ]


def _split(features: Features, feature: int, branch_of_bin: Bytes) -> StoredSplit:
    schema = features.schema
    table, categories = branch_of_bin.tobytes(), schema.categories.get(feature)
    require(not (categories and categories.n_hidden_bins), "a split's column has no labels")
    branches = set(table) - {NO_BRANCH}
    require(2 <= len(branches) == max(branches, default=0) + 1, "a split skips a branch")
    if categories is None or categories.ordered:
        values = table[: -1 if categories is None else -2]
        if codes := schema.special_values(feature):
            values = branch_of_bin[~outside_order(codes, features.edges[feature])].tobytes()
            if len(set(values)) == 1:  # It parts the special values from the others.
                return StoredSplit(feature, branch_of_bin, len(branches))
        require(len(branches) == 2 and _LOW_THEN_HIGH.fullmatch(values), "a split has no threshold")
    return StoredSplit(feature, branch_of_bin, len(branches))
