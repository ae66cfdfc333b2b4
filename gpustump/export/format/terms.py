"""The stored form of terms: each field of all the terms, end to end."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpustump.data.arrays import Floats
from gpustump.data.edges import MAX_BINS
from gpustump.export.format.numbers import (
    BYTE,
    FLOAT,
    INTEGER,
    read_count,
    read_numbers,
    require,
    write_numbers,
)
from gpustump.model.features import Features
from gpustump.model.term import LARGEST_SCORE, Term

_MOST_PAIRS = 2**16


def write_terms(terms: Sequence[Term]) -> dict[str, Any]:
    """Terms of one feature must come before the pairs."""

    def end_to_end(arrays: Sequence[Any]) -> Any:
        return write_numbers(np.concatenate([np.empty(0), *map(np.ravel, arrays)]), FLOAT)

    n_pairs = sum(term.is_pair for term in terms)
    all_edges = [edges for term in terms for edges in term.edges]
    has_spread = bool(terms) and all(term.spread is not None for term in terms)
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
        "spread": end_to_end([term.spread for term in terms]) if has_spread else None,
        "exposures": end_to_end(exposures),
    }


def read_terms(record: Mapping[str, Any], features: Features, n_outputs: int) -> list[Term]:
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
    spreads: Sequence[Floats | None] = [None] * len(axes)
    if record["spread"] is not None:
        spreads = _read_arrays(record, "spread", with_outputs, low=0, high=LARGEST_SCORE)
    exposures: Sequence[Floats | None] = [None] * len(axes)
    if features.exposures is not None:
        exposures = _read_arrays(record, "exposures", shapes, low=0)

    terms = []
    for own, *tables in zip(axes, scores, sizes, totals, spreads, exposures, strict=True):
        own_features = tuple(axis_features[own].tolist())
        require(len(set(own_features)) == len(own), "a pair has the same feature twice")
        terms.append(Term(own_features, tuple(all_edges[axis] for axis in own), *tables))
    return terms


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
