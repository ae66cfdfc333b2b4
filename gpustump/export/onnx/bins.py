"""Finding the bin of each row in a column of doubles, of shape (rows,)."""

import math

import numpy as np

from gpustump.data.arrays import Floats
from gpustump.data.categories import Categories
from gpustump.data.columns import Label, Unit
from gpustump.data.vocabulary import to_float32
from gpustump.export.onnx.builder import Builder

_NO_MATCH = -1


def bin_of_label(categories: Categories, label: Label) -> int:
    """The bin that the model gives a label, which is the last if it stands for a missing value."""
    found = categories.bin_of(label)
    return categories.n_bins + 1 if found is None else found


def number_bins(graph: Builder, values: str, edges: Floats) -> str:
    """The number of edges below each value, by binary search, or the last bin for NaN."""
    depth = max(1, len(edges).bit_length())
    padded = np.append(edges, np.full(2**depth - len(edges), np.inf))
    bins = graph.cast(graph.apply("Greater", values, padded[2 ** (depth - 1) - 1]), np.int64)
    # Each pass finds the next binary digit of the bin.
    for digit in reversed(range(depth - 1)):
        step = 2**digit
        middles = graph.apply("GatherElements", padded[step - 1 :: 2 * step], bins)
        is_above = graph.cast(graph.apply("Greater", values, middles), np.int64)
        bins = graph.apply("Add", graph.apply("Add", bins, bins), is_above)
    return graph.apply("Where", graph.apply("IsNaN", values), len(edges) + 1, bins)


def number_category_bins(
    graph: Builder, values: str, categories: Categories, column: str | int
) -> str:
    """Numbers match a label that they equal, or that differs only by rounding to float32."""
    labels = [float(label) for label in categories.labels]
    bin_of = _bins_by_key(labels, categories, column)
    fractions = [label for label in labels if math.isfinite(label) and not label.is_integer()]
    for rounded in map(to_float32, fractions):
        bin_of.setdefault(rounded, bin_of_label(categories, rounded))

    singles = [label for label in fractions if to_float32(label) == label]
    if not singles:
        return _encode(graph, values, bin_of, categories, categories.unseen_bin)
    exact = _encode(graph, values, bin_of, categories, _NO_MATCH)
    keys, bins = np.array(singles, np.float32), [bin_of[label] for label in singles]
    near = graph.encode(graph.cast(values, np.float32), keys, bins, categories.unseen_bin)
    return graph.apply("Where", graph.apply("Equal", exact, _NO_MATCH), near, exact)


def time_category_bins(
    graph: Builder, seconds: str, categories: Categories, column: str | int, unit: Unit
) -> str:
    """Dates and durations match a label to the microsecond."""
    keys = [_microseconds(str(label), unit) for label in categories.labels]
    values = graph.apply("Round", graph.apply("Mul", seconds, 1e6))
    bin_of = _bins_by_key(keys, categories, column)
    return _encode(graph, values, bin_of, categories, categories.unseen_bin)


def _microseconds(label: str, unit: Unit) -> float:
    if unit == "date":
        return float(np.datetime64(label, "us").astype(np.int64))
    return float(round(float(label.removesuffix(" s")) * 1e6))


def _bins_by_key(keys: list[float], categories: Categories, column: str | int) -> dict[float, int]:
    """The bin of each label's key."""
    bin_of: dict[float, int] = {}
    for key, label, own in zip(keys, categories.labels, categories.bins, strict=True):
        if bin_of.setdefault(key, own) != own:
            raise ValueError(
                f"column {column!r} has the category {label!r}, which is too near another for an "
                "ONNX input of doubles to tell apart; convert the column to text before fitting"
            )
    return bin_of


def _encode(
    graph: Builder, values: str, bin_of: dict[float, int], categories: Categories, otherwise: int
) -> str:
    """The bin of each value's key, or the last bin for NaN, which not every runtime can look up."""
    keyed = bin_of or {0.0: otherwise}  # A runtime may refuse an empty table.
    bins = graph.encode(values, np.array(list(keyed)), list(keyed.values()), otherwise)
    return graph.apply("Where", graph.apply("IsNaN", values), categories.n_bins + 1, bins)
