"""Reading the parameters `bins` and `special_values`, once it is known what each column holds."""

import math
from collections.abc import Iterable, Mapping, Set
from itertools import pairwise
from typing import Any

import numpy as np

from gpustump.binning.categories import MOST_CATEGORY_BINS, plain_counts, pool_of
from gpustump.binning.edges import MAX_BINS
from gpustump.binning.special import MAX_CODES, bounds, is_code, with_bins_for
from gpustump.inputs.arrays import Floats
from gpustump.inputs.categories import Categories, Vocabulary, is_blank, to_float32
from gpustump.inputs.columns import (
    Label,
    Labelled,
    Numbers,
    Unit,
    as_labelled,
    is_missing,
    read_date,
    settle,
    unit_of,
    zones_of,
)
from gpustump.inputs.schema import Schema, find_column
from gpustump.inputs.summary import LabelCounts
from gpustump.messages import warn

_FLOAT32_DIGITS = 7
_FLOAT32_BITS = 24
_ARITHMETIC_ERROR = 1e-14  # by which 3 * 0.1 may miss 0.3


def lists_by_feature(
    given: Mapping[Any, Any] | None, names: tuple[str, ...] | None, n_features: int, parameter: str
) -> dict[int, list[Any]]:
    """A parameter's list for each column that it names."""
    lists: dict[int, list[Any]] = {}
    for column, items in (given or {}).items():
        feature = find_column(names, n_features, column, parameter)
        if feature in lists:
            raise ValueError(f"{parameter} names column {column!r} twice; keep one of its lists")
        if not is_list(items):
            raise ValueError(f"{parameter} has {items!r} for column {column!r}; give it a list")
        lists[feature] = sorted(items, key=_set_order) if isinstance(items, Set) else list(items)
    return lists


def read_codes(schema: Schema, feature: int, items: list[Any]) -> tuple[float, ...]:
    """One column's special values, rising."""
    where = f"special_values for column {schema.name(feature)!r}"
    if feature in schema.categories:
        raise ValueError(
            f"{where} cannot apply, as it holds categories; to keep one of them apart, "
            "give it a group of its own in bins"
        )
    values = _measure(schema, feature, items, where)
    for item, value in zip(items, values.tolist(), strict=True):
        if not np.isfinite(value):
            raise ValueError(f"{where} has {item!r}; list only finite values")
    codes = tuple(np.unique(values).tolist())
    if len(codes) > MAX_CODES:
        raise ValueError(
            f"{where} has {len(codes)} values, and the limit is {MAX_CODES}; "
            "list the column in categorical_features instead"
        )
    for lower, upper in pairwise(codes):
        if bounds(lower)[1] >= bounds(upper)[0]:
            raise ValueError(
                f"{where} has {lower!r} and {upper!r}, which float32 cannot tell apart; "
                "replace them in the column with smaller codes"
            )
    return codes


def read_cuts(schema: Schema, feature: int, items: list[Any]) -> Floats:
    """The edges at one column's cut points. That at infinity parts no values, and is dropped."""
    where = f"bins for column {schema.name(feature)!r}"
    if any(map(is_list, items)):
        raise ValueError(
            f"{where} has groups, but the column holds {schema.units.get(feature, 'number')}s; "
            "give cut points, or list the column in categorical_features"
        )
    cuts = _measure(schema, feature, items, where)
    for place in np.flatnonzero(cuts[1:] <= cuts[:-1]).tolist():
        raise ValueError(
            f"{where} has {items[place + 1]!r} after {items[place]!r}; "
            "list each cut point once, in rising order"
        )
    cuts = np.unique([edge_at(schema, feature, cut) for cut in cuts[cuts < np.inf].tolist()])
    edges = with_bins_for(schema.special_values(feature), cuts)
    if len(edges) + 2 > MAX_BINS:
        raise ValueError(
            f"{where} makes {len(edges) + 1} bins, counting two for each special value, "
            f"and the limit is {MAX_BINS - 1}; drop some cut points"
        )
    return cuts


def group_categories(counts: LabelCounts, groups: list[Any], name: str | int) -> Categories:
    """A bin for each group. The categories that no group lists are pooled, unless they are ordered.

    With no groups at all, no label is kept.
    """
    if not groups:
        return Categories((), (), counts.ordered, blank_is_missing=True)
    where = f"bins for column {name!r}"
    if len(groups) >= MOST_CATEGORY_BINS + counts.ordered:  # The pool needs a bin too.
        raise ValueError(
            f"{where} has {len(groups)} groups, and the limit is "
            f"{MOST_CATEGORY_BINS + counts.ordered - 1}; merge some"
        )
    counts = plain_counts(counts)
    if counts.ordered:
        return _runs_of_levels(counts, _group_of_label(groups, counts, where), where)

    counts = counts.select(np.flatnonzero(counts.n_rows))
    group_of = _group_of_label(groups, counts, where)
    labels = tuple(group_of)
    pool = pool_of(counts, np.array([x in group_of for x in counts.labels], bool), labels)
    if pool is not None and pool.n_categories == len(counts.labels):
        warn(f"{where} lists none of its categories, such as {min(counts.labels, key=repr)!r}")
    return Categories(labels, tuple(group_of.values()), False, pool, blank_is_missing=True)


def is_list(value: object) -> bool:
    """Whether this is a list, a tuple, a set, an array or the like."""
    is_sized = isinstance(value, Iterable) and hasattr(value, "__len__")
    is_scalar = isinstance(value, str | bytes) or getattr(value, "ndim", 1) == 0
    return is_sized and not is_scalar and not isinstance(value, Mapping)


def edge_at(schema: Schema, feature: int, cut: float) -> float:
    """The edge that a model stores for a cut point which a person or `simplify` has chosen.

    As a float32, 0.3 is 0.30000001. So the edge for such a round fraction lies half a float32 step
    above it, and `x <= 0.3` holds 0.3 in either precision. Any other cut point is its own edge.
    """
    if any(is_code(np.float64(cut), code) for code in schema.special_values(feature)):
        return cut  # The special value's own edges allow for float32.
    unit = schema.units.get(feature, "number")
    return cut + _half_float32_step(cut) if _is_round_fraction(cut, unit) else cut


def cut_at(edge: float, unit: Unit) -> float:
    """The cut point that an edge stands for, as people see it. This undoes `edge_at`."""
    cut = edge - _half_float32_step(edge)
    return cut if _is_round_fraction(cut, unit) else edge


def _set_order(item: Any) -> tuple[str, Any]:
    """A set's own order changes from one process to the next."""
    unit = unit_of(item)
    return (unit, item) if unit else ("", repr(item))


def _is_round_fraction(cut: float, unit: Unit) -> bool:
    """Whether this is a number of few digits that float32 cannot hold, and not a whole one."""
    short = float(f"{cut:.{_FLOAT32_DIGITS}g}")
    is_round = unit == "number" and math.isclose(cut, short, rel_tol=_ARITHMETIC_ERROR)
    return is_round and not short.is_integer() and to_float32(short) != short


def _half_float32_step(value: float) -> float:
    _, exponent = math.frexp(value)
    return math.ldexp(0.5, exponent - _FLOAT32_BITS)


def _measure(schema: Schema, feature: int, items: list[Any], where: str) -> Floats:
    """Values of a column's own kind, as the numbers that its cells become."""
    unit = schema.units.get(feature, "number")
    values = []
    for item in items:
        if is_list(item) or isinstance(item, Mapping):
            raise ValueError(f"{where} has {item!r}; list single values")
        if is_missing(item):
            raise ValueError(f"{where} has {item!r}; drop it, as missing values always have a bin")
        if isinstance(item, float) and item == np.inf:
            values.append(item)
            continue
        if isinstance(item, np.float32) and not item.is_integer():
            item = float(str(item))  # the number that was meant, such as 0.7
        cell = (read_date(item) or item) if unit == "date" else item
        if unit_of(cell) != unit:
            raise ValueError(f"{where} has {item!r}, but the column holds {unit}s; give {unit}s")
        if unit == "date":
            _check_zone(schema, feature, cell, where)
        measured = settle(Labelled(np.zeros(1, np.intp), [cell]))
        assert isinstance(measured, Numbers)
        values.append(measured.values[0])
    return np.array(values, np.float64) + 0.0


def _check_zone(schema: Schema, feature: int, moment: object, where: str) -> None:
    zones = zones_of([moment])
    if feature in schema.local_times and "none" in zones:
        raise ValueError(f"{where} has {moment}, with no time zone; give it the column's zone")
    if feature in schema.naive_times and "local" in zones:
        raise ValueError(f"{where} has {moment}, but the column has no time zone; remove the zone")


def _group_of_label(groups: list[Any], counts: LabelCounts, where: str) -> dict[Label, int]:
    """Each listed label, spelled as in the column if it is there, and the number of its group."""
    in_column = Vocabulary(counts.labels)
    group_of: dict[Label, int] = {}
    for number, group in enumerate(groups):
        if not is_list(group) or len(group) == 0:
            raise ValueError(
                f"{where} has {group!r}, but the column holds categories; "
                "give a list of labels for each group, such as [['a', 'b'], ['c']]"
            )
        items = sorted(group, key=repr) if isinstance(group, set | frozenset) else group
        for item in items:
            label = _plain_label(item, where)
            if (place := in_column.find(label)) is not None:
                label = counts.labels[place]
            if group_of.setdefault(label, number) != number:
                raise ValueError(f"{where} has {item!r} in two groups; keep it in one")
    return group_of


def _plain_label(item: Any, where: str) -> Label:
    if is_list(item):
        raise ValueError(f"{where} has {item!r} inside a group; a group lists single labels")
    if is_missing(item) or is_blank(item):
        raise ValueError(f"{where} has {item!r}; drop it, as missing values always have a bin")
    return as_labelled(Labelled(np.zeros(1, np.intp), [item])).labels[0]


def _runs_of_levels(counts: LabelCounts, group_of: dict[Label, int], where: str) -> Categories:
    """A level that no group lists joins the nearest listed one below it, or else the lowest."""
    levels = tuple(counts.labels)
    if unknown := [label for label in group_of if label not in levels]:
        raise ValueError(
            f"{where} has {unknown[0]!r}, which is not one of its ordered categories; "
            f"choose among {list(levels[:20])}"
        )
    groups_in_order: list[int] = []
    bins = []
    for level in levels:
        group = group_of.get(level)
        if group is not None and group not in groups_in_order[-1:]:
            if group in groups_in_order:
                raise ValueError(
                    f"{where} groups {level!r} with a category that is not next to it in their "
                    "order; group only neighbours, or make the column unordered"
                )
            groups_in_order.append(group)
        bins.append(max(len(groups_in_order) - 1, 0))
    return Categories(levels, tuple(bins), True, blank_is_missing=True)
