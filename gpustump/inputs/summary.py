"""What some rows show of one column. The summaries of a table's parts merge into the whole's.

An outcome is a few numbers per row: a 1 in the column of the row's class, or else the row's number.
Every sum is exact, so neither the order of the rows nor their partitioning can change it.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustump.inputs.arrays import Array, Flags, Floats, Integers
from gpustump.inputs.categories import FEW_CATEGORIES, Vocabulary
from gpustump.inputs.columns import (
    EXACT_INTEGERS,
    Column,
    Label,
    Labelled,
    Numbers,
    Unit,
    Zones,
    as_labelled,
    common_unit,
    factorize,
    is_missing_mark,
    names_a_day,
    read_date,
    refuse_mixed_zones,
    unit_of,
    zones_in,
    zones_of,
)
from gpustump.inputs.labels import Labels
from gpustump.inputs.source import Source
from gpustump.inputs.table import ArrayTable, SparseTable

_WEIGHT_BITS = 51  # float64 has 53, which leaves room for rounding every weight up.

_NEVER = 2**62  # in place of a label's first row

_LOOKS_NUMERIC = re.compile(
    r"\s*+[-+\u2212(<>]?[$€£¥]?\s*+[-+]?(\d{1,3}([ '\u00a0\u202f]\d{3})+|\d+|(?=[.,]\d))"
    r"(,\d{3})*(\.\d{3}(?=[.,]))*([.,]\d*)?([eE][-+]?\d+)?\s*+[%$€£¥)]?\s*+"
)


@dataclass(frozen=True, eq=False)
class OutcomeSums:
    """Weighted sums over the rows of each label."""

    weights: Floats  # (labels,)
    sums: Floats  # (labels, outcome columns)
    squares: Floats  # (labels,), of all the outcome columns together

    @classmethod
    def merge(cls, parts: Sequence["OutcomeSums"]) -> "OutcomeSums":
        """The sums of a table, from those of its parts, which list the same labels."""
        return cls(
            np.sum([part.weights for part in parts], axis=0),
            np.sum([part.sums for part in parts], axis=0),
            np.sum([part.squares for part in parts], axis=0),
        )

    def select(self, places: Integers) -> "OutcomeSums":
        """The sums of some of the labels."""
        return OutcomeSums(self.weights[places], self.sums[places], self.squares[places])


class NumberRange(NamedTuple):
    """The lowest and highest of some numbers."""

    low: float
    high: float

    @classmethod
    def of(cls, values: Floats) -> "NumberRange":
        """The range of an array, which may be empty."""
        if len(values) == 0:
            return cls(math.inf, -math.inf)
        return cls(float(values.min()), float(values.max()))

    @classmethod
    def merge(cls, parts: Sequence["NumberRange"]) -> "NumberRange":
        """The range that covers these."""
        return cls(min(part.low for part in parts), max(part.high for part in parts))

    def share(self, values: Floats) -> Floats:
        """How far along the range each value is, from 0 to 1."""
        width = self.high / 2 - self.low / 2
        return np.clip((values / 2 - self.low / 2) / (width or 1.0), 0, 1)


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The target and the weight of every row of a partition.

    In its methods, `codes` has the number of a column's label for every row, or -1 for none.
    """

    labels: Labels
    values: Floats | None  # a target of numbers
    span: NumberRange | None  # of those numbers in all partitions
    rows: Integers | None  # those whose weight is above zero, or None for all
    weights: Floats | None
    total_weight: float  # of all partitions

    def weigh(self, codes: NDArray[np.integer[Any]], n_labels: int) -> Floats | None:
        """The weight of each label, or None if every row's is 1."""
        return None if self.weights is None else self._add_up(codes, n_labels, self.weights)

    def add_up(self, codes: NDArray[np.integer[Any]], n_labels: int) -> OutcomeSums:
        """The weight and the outcomes of each label."""
        if (weights := self.weights) is None:
            weights = np.zeros(len(codes))
            weights[slice(None) if self.rows is None else self.rows] = 1
        totals = self._add_up(codes, n_labels, weights)
        if self.values is not None and self.span is not None:
            shares = self.span.share(self.values)
            sums = self._add_up(codes, n_labels, weights * shares)
            squares = self._add_up(codes, n_labels, weights * shares**2)
            return OutcomeSums(totals, sums[:, None], squares)
        n_classes = len(self.labels.classes)
        pairs = np.where(codes < 0, -1, codes.astype(np.intp) * n_classes + self.labels.codes)
        sums = self._add_up(pairs, n_labels * n_classes, weights)
        return OutcomeSums(totals, sums.reshape(n_labels, n_classes), squares=totals)

    def _add_up(self, codes: NDArray[np.integer[Any]], n_codes: int, values: Floats) -> Floats:
        """The values are first rounded up to a unit so large that no sum of them is rounded."""
        _, exponent = math.frexp(self.total_weight)
        unit = math.ldexp(1.0, exponent - _WEIGHT_BITS)
        slots = np.add(codes, 1, dtype=np.intp)
        sums = np.bincount(slots, np.ceil(values / unit), n_codes + 1)[1:]
        return sums.astype(np.float64) * unit


@dataclass(frozen=True, eq=False)
class LabelCounts:
    """A column's labels as given: how many rows have each, their weight, and the first of them."""

    labels: Sequence[Any]
    n_rows: Integers
    weights: Floats
    firsts: Integers
    declared: bool  # as in Labelled
    ordered: bool

    @classmethod
    def of(cls, column: Labelled, outcomes: Outcomes) -> "LabelCounts":
        """Count the labels in the training rows."""
        rows, n_labels = outcomes.rows, len(column.labels)
        codes = column.codes if rows is None else column.codes[rows]
        n_rows = np.bincount(np.add(codes, 1, dtype=np.intp), minlength=n_labels + 1)[1:]
        weights = outcomes.weigh(column.codes, n_labels)
        if weights is None:
            weights = n_rows.astype(np.float64)
        seen = np.flatnonzero(n_rows)
        places = _first_rows(codes, n_labels, len(seen))[seen]
        firsts = np.full(n_labels, _NEVER)
        firsts[seen] = places if rows is None else rows[places]
        return cls(column.labels, n_rows, weights, firsts, column.declared, column.ordered)

    @classmethod
    def merge(cls, parts: Mapping[int, "LabelCounts"], name: str | int) -> "LabelCounts":
        """The counts of a column, from those of its parts by the row at which each starts."""
        orders = {tuple(part.labels) if part.ordered else None for part in parts.values()}
        if len(orders) > 1:
            raise ValueError(
                f"column {name!r} has ordered categories that differ between partitions; give it "
                "one pandas.CategoricalDtype that lists them all, with astype"
            )
        labels = [label for part in parts.values() for label in part.labels]
        n_rows = np.concatenate([part.n_rows for part in parts.values()])
        weights = np.concatenate([part.weights for part in parts.values()])
        firsts = np.concatenate([start + part.firsts for start, part in parts.items()])
        declared = any(part.declared for part in parts.values())
        joined = cls(labels, n_rows, weights, firsts, declared, ordered=orders != {None})
        return joined.regroup(factorize(labels))

    def regroup(self, groups: Labelled) -> "LabelCounts":
        """The counts once label i has become `groups.labels[groups.codes[i]]`."""
        n_groups = len(groups.labels)
        if n_groups == len(self.labels):
            return replace(self, labels=groups.labels)
        n_rows, firsts = np.zeros(n_groups, np.int64), np.full(n_groups, _NEVER)
        np.add.at(n_rows, groups.codes, self.n_rows)
        np.minimum.at(firsts, groups.codes, self.firsts)
        weights = np.bincount(groups.codes, self.weights, n_groups).astype(np.float64)
        return replace(self, labels=groups.labels, n_rows=n_rows, weights=weights, firsts=firsts)

    def select(self, places: Integers) -> "LabelCounts":
        """The counts of some of the labels, in this order."""
        labels = [self.labels[place] for place in places.tolist()]
        n_rows, weights, firsts = self.n_rows[places], self.weights[places], self.firsts[places]
        return LabelCounts(labels, n_rows, weights, firsts, self.declared, self.ordered)


@dataclass(frozen=True, eq=False)
class ColumnSummary:
    """A column of labels has counts. One with nothing but missing values may have no unit."""

    unit: Unit | None
    counts: LabelCounts | None = None
    merges_integers: bool = False  # Some distinct integers are equal as float64.
    zones: Zones = frozenset()
    has_text_dates: bool = False

    @property
    def is_blank(self) -> bool:
        """Whether these rows could be part of a column of any kind."""
        return self.unit is None and (self.counts is None or len(self.counts.labels) == 0)

    def concluded(self, name: str | int) -> "ColumnSummary":
        """The summary of a whole column, once it is decided whether its text is dates or labels."""
        if self.counts is None:
            refuse_mixed_zones(self.zones, name)
            return self
        if self.counts.declared:
            return self
        if dates := _all_dates(self.counts):
            return ColumnSummary("date", zones=zones_of(dates), has_text_dates=True).concluded(name)
        _refuse_numbers_as_text(self.counts, name)
        _refuse_broken_dates(self.counts, name)
        return self


def columns_to_summarise(source: Source, listed: set[int]) -> Sequence[int]:
    """The columns that may hold anything but numbers which float64 tells apart."""
    table = source.table
    if isinstance(table, SparseTable):
        if listed:
            raise ValueError(
                "categorical_features cannot apply to a sparse matrix, which holds only numbers; "
                "one-hot encode those columns, or pass a dense table"
            )
        data, features = table.matrix.data, table.matrix.indices
        return np.unique(features[np.abs(data) > EXACT_INTEGERS]).tolist() if _is_huge(data) else []
    if isinstance(table, ArrayTable) and not _is_huge(table.array):
        return sorted(listed)
    return range(source.n_features)


def summarise_column(
    column: Column, outcomes: Outcomes, listed: bool, mixed: bool = False
) -> tuple[ColumnSummary, Column]:
    """Summarise the training rows, and return the column too: as labels, if it has categories.

    Numbers are labels if the column is `listed` as categorical, or is `mixed` with text elsewhere.
    """
    if isinstance(column, Labelled):
        unit = common_unit(column.labels)
    else:
        unit = None if column.unit == "number" and _is_all_missing(column.values) else column.unit
    zones = zones_in(column) if unit == "date" else frozenset()
    if isinstance(column, Numbers):
        if not (listed or mixed):
            return ColumnSummary(unit, None, _merges_integers(column), zones), column
        column = as_labelled(column)
    counts = LabelCounts.of(replace(column, declared=True) if listed else column, outcomes)
    return ColumnSummary(unit, counts, zones=zones), column


def is_mixed(summaries: Sequence[ColumnSummary]) -> bool:
    """Whether the parts of a column hold different kinds of cell, which makes them all labels."""
    kinds = {
        "labels" if summary.counts else summary.unit
        for summary in summaries
        if not summary.is_blank
    }
    return len(kinds) > 1


def merge_summaries(
    summaries: Sequence[ColumnSummary], starts: Sequence[int], name: str | int
) -> ColumnSummary:
    """The summary of a column whose parts begin at these rows, and are not mixed."""
    if len(summaries) == 1:
        return summaries[0]
    units = {summary.unit for summary in summaries if not summary.is_blank}
    counts = {start: s.counts for start, s in zip(starts, summaries, strict=True) if s.counts}
    return ColumnSummary(
        units.pop() if len(units) == 1 else None,
        LabelCounts.merge(counts, name) if counts else None,
        any(summary.merges_integers for summary in summaries),
        frozenset(zone for summary in summaries for zone in summary.zones),
    )


def sum_outcomes(column: Labelled, outcomes: Outcomes, labels: Sequence[Label]) -> OutcomeSums:
    """The outcomes of the rows that match each of these labels. The column's labels are plain."""
    vocabulary = Vocabulary(labels)
    found = [vocabulary.find(label) for label in column.labels]
    places = np.array([-1 if place is None else place for place in [*found, None]])
    return outcomes.add_up(places.take(column.codes), len(labels))


def parses_as_number(label: Label) -> bool:
    """Whether `float` takes the label."""
    try:
        float(label)
    except (TypeError, ValueError):
        return False
    return True


def _refuse_numbers_as_text(counts: LabelCounts, name: str | int) -> None:
    """Raise if most of a text column is numbers."""
    numeric = np.fromiter(map(_looks_numeric, counts.labels), bool, len(counts.labels))
    if not _are_most(numeric, counts):
        return
    # Name the first of the cells that are furthest from being numbers.
    fitness = numeric + np.fromiter(map(parses_as_number, counts.labels), np.int8, len(numeric))
    worst = np.lexsort((counts.firsts, fitness, counts.n_rows == 0))[0]
    raise ValueError(
        f"column {name!r} is text but looks numeric (row {counts.firsts[worst]} is "
        f"{counts.labels[worst]!r}); convert it, or list it in categorical_features"
    )


def _refuse_broken_dates(counts: LabelCounts, name: str | int) -> None:
    """Raise if most of a text column is dates. It is known that not all of it is."""
    dates = np.fromiter(map(names_a_day, counts.labels), bool, len(counts.labels))
    if not _are_most(dates, counts):
        return
    readable = dates | [is_missing_mark(label) for label in counts.labels]
    worst = np.lexsort((counts.firsts, readable))[0]
    raise ValueError(
        f"column {name!r} holds dates as text, but row {counts.firsts[worst]} is "
        f"{counts.labels[worst]!r}; correct it or make it missing, or list the column in "
        "categorical_features"
    )


def _is_huge(values: Array) -> bool:
    """Whether some of these are integers that float64 may round."""
    if values.dtype.kind not in "iu" or values.dtype.itemsize < 8 or values.size == 0:
        return False
    return max(int(values.max()), -int(values.min())) > EXACT_INTEGERS


def _first_rows(codes: NDArray[np.integer], n_labels: int, n_seen: int) -> Integers:
    """The first row of each label. Most columns show all their labels early."""
    first = np.full(n_labels + 1, len(codes))
    start = 0
    while np.count_nonzero(first[:-1] < len(codes)) < n_seen:
        stop = min(len(codes), 4 * start + 1024)
        np.minimum.at(first, codes[start:stop], np.arange(start, stop))
        start = stop
    return first[:-1]


def _are_most(chosen: Flags, counts: LabelCounts) -> bool:
    """Whether the chosen labels outnumber the others, not counting marks for a missing value."""
    present = counts.n_rows > 0
    if not (present & chosen).any():
        return False
    others = ~chosen & [not is_missing_mark(label) for label in counts.labels]
    if counts.weights[chosen].sum() > counts.weights[others].sum():
        return True
    # Counting labels too catches a column that is mostly some other mark for a missing value.
    return bool((present & chosen).sum() > FEW_CATEGORIES * (present & others).sum())


def _looks_numeric(label: object) -> bool:
    text = label.decode("latin-1") if isinstance(label, bytes) else label
    if isinstance(text, str):
        return _LOOKS_NUMERIC.fullmatch(text) is not None
    return unit_of(label) is not None


def _all_dates(counts: LabelCounts) -> list[object]:
    """The labels of the training rows as dates, or nothing if one is neither a date nor missing."""
    dates = []
    for place in np.flatnonzero(counts.n_rows).tolist():
        if (date := read_date(counts.labels[place])) is not None:
            dates.append(date)
        elif not is_missing_mark(counts.labels[place]):
            return []
    return dates


def _is_all_missing(values: Array) -> bool:
    return values.dtype.kind == "f" and bool(np.isnan(values[0])) and bool(np.isnan(values).all())


def _merges_integers(column: Numbers) -> bool:
    if column.exact is not None:
        distinct = np.array([x for x in column.exact.labels if isinstance(x, Integral)], object)
    elif _is_huge(column.values):
        distinct = np.unique(column.values)
    else:
        return False
    return len(np.unique(distinct.astype(np.float64))) < len(distinct)
