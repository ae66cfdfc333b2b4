"""The stored form of the training table's columns and bins, and of splits of those bins."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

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
from gpustump.inputs.arrays import Bytes, starts_of
from gpustump.inputs.categories import Categories, Pool
from gpustump.inputs.columns import Label
from gpustump.inputs.schema import Schema
from gpustump.inputs.source import MAX_FEATURES
from gpustump.model.features import Features
from gpustump.model.history import NO_BRANCH

_MOST_EDGES = MAX_BINS - 2
_MOST_SPLITS = 2**26
_MOST_CATEGORIES = 2**62
_CONSTANT = -1
_DATE_KEYS = "local_times", "naive_times", "text_dates"
_LOW_THEN_HIGH = re.compile(b"\x00+\x01*")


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
