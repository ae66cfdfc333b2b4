"""Dividing a report's rows into groups, none of which gives away the outcome of a few rows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, takewhile
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from gpustump.inputs.arrays import Flags, Floats, Integers, as_array, to_host
from gpustump.inputs.columns import Column, Labelled, Numbers, as_labelled, from_array
from gpustump.inputs.schema import find_column
from gpustump.inputs.source import open_source
from gpustump.model.score_bands import round_cuts
from gpustump.model.term import FEWEST_ROWS
from gpustump.scorecard.divisions import Division

_MOST_LINES = 25  # A column with more has them joined.
_RANGES = 10
_MOST_SEGMENTS = 60
_MOST_VALUES = 12  # A segment with more numbers is cut into ranges.
_MOST_NAMED = 3
_DAY = 86400


@dataclass(frozen=True, eq=False)
class Groups:
    """The group of each row. A group is made of one or more *parts*, such as a card's lines."""

    codes: Integers
    part_names: list[str]
    n_ranges: int = 0  # So many parts, which come first, are ranges in rising order.
    name_ranges: Callable[[int, int], str] | None = None  # from one of those parts to another
    group_of_part: Integers | None = None  # -1 for a part with no rows; None until any are joined

    @classmethod
    def of_lines(cls, division: Division, lines: Integers) -> "Groups":
        """The rows by their lines of a card."""

        def name_ranges(first: int, last: int) -> str:
            return division.words.range(np.concatenate(division.bins[first : last + 1]))

        names = list(map(division.words.range, division.bins))
        return cls(lines, names, division.n_ordinary if division.is_ordered else 0, name_ranges)

    @classmethod
    def of_ranges(
        cls, name: str, cuts: Floats, codes: Integers, spell: Callable[[float], str]
    ) -> "Groups":
        """The rows by the ranges that some cuts make. One more group is for missing values."""

        def name_ranges(first: int, last: int) -> str:
            return range_names(name, np.delete(cuts, slice(first, last)), spell)[first]

        names = [*range_names(name, cuts, spell), f"{name} is missing"]
        return cls(codes, names, len(cuts) + 1, name_ranges)

    def merged(self, into: Integers) -> "Groups":
        """The groups once group i has joined `into[i]`. One that joins -1 has no rows."""
        before = self.group_of_part
        after = into if before is None else np.where(before < 0, -1, into[before])
        return replace(self, codes=into.take(self.codes), group_of_part=after)

    @cached_property
    def names(self) -> list[str]:
        """Each group's name."""
        if (groups := self.group_of_part) is None:
            return self.part_names
        return [self._name(np.flatnonzero(groups == own)) for own in range(groups.max() + 1)]

    def _name(self, parts: Integers) -> str:
        """Ranges that follow each other are named as one."""
        starts_run = (np.diff(parts) > 1) | (parts[1:] >= self.n_ranges)
        names = [
            self.name_ranges(run[0], run[-1])
            if self.name_ranges and len(run) > 1
            else self.part_names[run[0]]
            for run in np.split(parts, np.flatnonzero(starts_run) + 1)
        ]
        if len(names) > _MOST_NAMED:
            names[1:] = [f"{len(names) - 1:,} others"]
        return " or ".join(names)


class Screen:
    """Joins groups until none has under five rows, or differs by so few from one already shown.

    Without the second rule, subtracting a line of one table from a line of another could leave
    the outcome of one row.
    """

    def __init__(self, repeats: Floats | None) -> None:
        """In a table of counts, `repeats` says how many rows each one stands for."""
        self._repeats = repeats
        self._shown: list[Any] = []

    def show(self, codes: Integers) -> None:
        """Have later groups screened against those that these codes put the rows in."""
        self._shown.append(codes.astype(np.uint16))

    def joining_thin(self, codes: Integers, n_groups: int) -> Integers:
        """For `Groups.merged`: thin neighbours join each other, or else the group before them."""
        n_rows = np.bincount(codes, self._repeats, n_groups).tolist()
        into, group, filled = np.full(n_groups, -1), 0, 0
        for place in np.flatnonzero(n_rows):
            thin_run = sum(takewhile(lambda n: n < FEWEST_ROWS, n_rows[place:]))
            if filled >= FEWEST_ROWS and max(n_rows[place], thin_run) >= FEWEST_ROWS:
                group, filled = group + 1, 0
            into[place], filled = group, filled + n_rows[place]
        return into

    def without_thin(self, groups: Groups) -> Groups:
        """The groups that have rows, with the thin ones joined to their neighbours."""
        return groups.merged(self.joining_thin(groups.codes, len(groups.names)))

    def screened(self, groups: Groups) -> Groups:
        """Groups that may be shown, as from now on they are taken to be."""
        groups = self.without_thin(groups)
        while (two := self._two_to_join(groups)) is not None:
            into = np.arange(len(groups.names))
            into[max(two)] = min(two)
            groups = groups.merged(np.unique(into, return_inverse=True)[1])
        self.show(groups.codes)
        return groups

    def _two_to_join(self, groups: Groups) -> tuple[int, int] | None:
        codes, n_groups = groups.codes.astype(np.uint16), len(groups.names)
        for other in self._shown:
            shape = n_groups, int(other.max()) + 1
            cells = np.bincount(codes * shape[1] + other, self._repeats, math.prod(shape))
            if (two := _sharing_a_sliver(cells.reshape(shape))) is not None:
                return two
        return None


def _sharing_a_sliver(n_rows: Any) -> tuple[int, int] | None:
    """Two groups to join, if some of them differ by a few rows from some of the other kind.

    `n_rows` is a cross table. Think of its cells as links between the groups of the two kinds.
    The rows by which two such sets differ are then the links that lead out of them.
    """
    n_groups = len(n_rows)
    links = np.pad(n_rows, ((0, n_rows.shape[1]), (n_groups, 0)))
    if (inside := _thin_cut(links + links.T)) is None:
        return None
    leads_out = (n_rows > 0) & (inside[:n_groups, None] != inside[n_groups:])
    group, other = np.argwhere(leads_out)[0]
    # The group joins the one that has most of the other's remaining rows.
    remaining = np.where(np.arange(n_groups) == group, 0, n_rows[:, other])
    return int(group), int(remaining.argmax())


def _thin_cut(links: Any) -> Flags | None:
    """Some nodes that only a few rows link to the rest, by Stoer and Wagner's minimum cut."""
    members = np.eye(len(links), dtype=bool)
    while len(links) > 1:
        # Take the nodes one by one, always the one with the most rows to those already taken.
        order, strengths, to_taken = [], [], np.zeros(len(links))
        for _ in links:
            order.append(node := to_taken.argmax())
            strengths.append(to_taken[node])
            to_taken += links[node]
            to_taken[node] = -np.inf
        if 0 < strengths[-1] < FEWEST_ROWS:
            return members[order[-1]]
        # No cut between a node and the one before it is thinner than its strength, so a
        # node of five or more is merged with that one.
        starts = np.flatnonzero(np.array(strengths[:-1]) < FEWEST_ROWS)
        members = np.logical_or.reduceat(members[order], starts)
        links = np.add.reduceat(np.add.reduceat(links[np.ix_(order, order)], starts), starts, 1)
    return None


def number_in_full(number: float) -> str:
    """All the digits of a round number."""
    return f"{number:,.15g}"


def range_names(
    name: str, cuts: Floats, spell: Callable[[float], str] = number_in_full
) -> list[str]:
    """The ranges that these cuts make."""
    if len(cuts) == 0:
        return [f"any {name}"]
    ends = list(map(spell, cuts.tolist()))
    between = [f"{low} <= {name} < {high}" for low, high in pairwise(ends)]
    return [f"{name} < {ends[0]}", *between, f"{name} >= {ends[-1]}"]


def in_few_lines(division: Division, sizes: Floats) -> Division:
    """A column's lines if they are few. Else about its tenths, or its largest categories."""
    sizes = sizes[: division.n_ordinary]
    if len(sizes) <= _MOST_LINES:
        return division
    if division.is_ordered:
        sizes = np.minimum(sizes, sizes.sum() / _RANGES)  # A common value leaves room for others.
        groups = ((sizes.cumsum() - sizes / 2) / sizes.sum() * _RANGES).astype(np.int64)
        groups = np.minimum(groups, _RANGES - 1)
    else:
        groups = np.full(len(sizes), len(sizes))
        largest = np.argsort(-sizes, kind="stable")[: _MOST_LINES - 1]
        groups[largest] = largest
    groups = np.unique(groups, return_inverse=True)[1]
    line_of_bin = division.renumbering(groups)[division.line_of_bin]  # It keeps the term's bins.
    return replace(division, line_of_bin=line_of_bin, n_ordinary=int(groups.max()) + 1)


def read_segments(segments: Any, X: Any, n_rows: int) -> dict[str, Column]:
    """The columns of X that `segments` lists, or its own if it is a table, a series or a dict."""
    own = nw.from_native(segments, pass_through=True, allow_series=True)
    if isinstance(own, nw.Series):
        return {str(own.name or "segment"): _segment(own.name, segments, n_rows)}
    if isinstance(own, nw.DataFrame):
        segments = {name: own.get_column(name).to_native() for name in own.columns}
    if isinstance(segments, dict):
        return {str(name): _segment(name, values, n_rows) for name, values in segments.items()}

    source, listed = open_source(X), [] if segments is None else segments
    if isinstance(listed, str) or not np.iterable(listed):
        listed = [listed]
    listed = list(listed)
    if len(listed) > source.n_features or any(map(np.ndim, listed)):
        raise ValueError(
            "segments must list columns of X, and seems to hold the rows' values; pass those in a "
            "dict, such as {'region': values}"
        )
    places = [find_column(source.names, source.n_features, name, "segments") for name in listed]
    return {source.names[p] if source.names else f"x[{p}]": source.column(p) for p in places}


def _segment(name: Any, values: Any, n_rows: int) -> Column:
    """A segment that the user gave by its values."""
    if len(values) != n_rows:
        raise ValueError(
            f"segments has {len(values):,} values of {name!r}; give one for each of the "
            f"{n_rows:,} rows"
        )
    series = nw.from_native(values, pass_through=True, series_only=True)
    if isinstance(series, nw.Series):  # An array would lose the order of its categories.
        return open_source(series.alias("segment").to_frame().to_native()).column(0)
    if isinstance(values, list | tuple):  # Among text, NumPy would make text of a NaN.
        values = np.array(values, object)
    return from_array(to_host(as_array(values)))


def segment_groups(
    name: str, column: Column, rows: Integers, weights: Floats, repeats: Floats | None
) -> Groups:
    """A group for each value of a column in these rows, or if it has many numbers, each tenth."""
    if isinstance(column, Numbers):
        values = to_host(column.values)[rows].astype(np.float64)
        is_present = ~np.isnan(values)
        if len(np.unique(values[is_present])) > _MOST_VALUES:
            values = values if column.unit == "number" else values / _DAY
            cuts = round_cuts(values[is_present], weights[is_present], _RANGES)
            spell = {"number": number_in_full, "date": _date, "duration": _days}[column.unit]
            codes = np.where(is_present, cuts.searchsorted(values, "right"), len(cuts) + 1)
            return Groups.of_ranges(name, cuts, codes, spell)
    return _by_label(name, as_labelled(column), rows, repeats)


def _date(days: float) -> str:
    moment = np.datetime64(round(days * _DAY), "s")
    return str(np.datetime_as_string(moment, "auto")).replace("T", " ")


def _days(days: float) -> str:
    return f"{number_in_full(days)} days"


def _by_label(name: str, column: Labelled, rows: Integers, repeats: Floats | None) -> Groups:
    """A rare label could itself be one person's, so it is never named."""
    labels: Sequence[Any] = column.labels
    codes = column.codes[rows].astype(np.int64) % (len(labels) + 1)  # Missing values come last.
    n_rows = np.bincount(codes, repeats, len(labels) + 1)[:-1]
    largest = np.argsort(-n_rows, kind="stable")[:_MOST_SEGMENTS]
    named = sorted(largest[n_rows[largest] >= FEWEST_ROWS].tolist())
    if not column.ordered:
        named.sort(key=lambda code: (isinstance(labels[code], str), labels[code]))
    into = np.full(len(labels) + 1, len(named))
    into[named], into[-1] = np.arange(len(named)), len(named) + 1
    names = [f"{name} = {labels[code]}" for code in named]
    return Groups(into.take(codes), [*names, f"{name} is rare", f"{name} is missing"])
