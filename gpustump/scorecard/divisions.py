"""How a feature's bins are divided into a card's lines, and those as the parameter `bins`."""

import datetime
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.binning.edges import bins_within
from gpustump.binning.own_bins import cut_at
from gpustump.binning.special import bins_of_codes, with_bins_for
from gpustump.inputs.arrays import Floats, Integers, starts_of
from gpustump.inputs.categories import Categories
from gpustump.inputs.columns import Label
from gpustump.inputs.schema import Schema
from gpustump.model.additive import AdditiveModel
from gpustump.model.term import Term
from gpustump.model.words import ColumnWords
from gpustump.scorecard.recounting import bins_of_values, edges_by_feature

_EPOCH = datetime.datetime(1970, 1, 1)
_NANOSECONDS = 10**9


@dataclass(frozen=True, eq=False)
class Division:
    """Which line each of a feature's bins belongs to. Lines are numbered from 0.

    The first `n_ordinary` lines hold ranges or categories, and may be merged. Each later line
    stands alone. It is for a special value or for new categories, and the last for missing values.
    """

    schema: Schema
    feature: int
    edges: Floats  # as a term holds them
    line_of_bin: Integers
    n_ordinary: int
    cuts: Floats | None = None  # between the ranges; None for categories

    @classmethod
    def of_numbers(cls, schema: Schema, feature: int, cuts: Floats) -> "Division":
        """A line for each range between these cuts, and for each special value."""
        codes = schema.special_values(feature)
        edges, n_ranges = with_bins_for(codes, cuts), len(cuts) + 1
        line_of_bin = np.append(cuts.searchsorted(edges), [len(cuts), n_ranges + len(codes)])
        line_of_bin[bins_of_codes(codes, edges)] = n_ranges + np.arange(len(codes))
        return cls(schema, feature, edges, line_of_bin, n_ranges, cuts)

    @classmethod
    def of_categories(cls, schema: Schema, feature: int) -> "Division":
        """A line for each bin."""
        categories = schema.categories[feature]
        lines = np.arange(categories.n_bins + 2)
        return cls(schema, feature, categories.edges(), lines, categories.n_bins)

    @classmethod
    def of_term(
        cls, schema: Schema, term: Term, axis: int = 0, join_categories: bool = True
    ) -> "Division":
        """The lines that a term's scores make of one of its features."""
        scores = np.moveaxis(term.scores, axis, 0)
        return cls.by_scores(schema, term.features[axis], term.edges[axis], scores, join_categories)

    @classmethod
    def by_scores(
        cls,
        schema: Schema,
        feature: int,
        edges: Floats,
        scores: Floats,
        join_categories: bool = True,
    ) -> "Division":
        """The lines that the scores of each bin make, in the order in which a card lists them.

        Neighbouring bins that score alike are joined, across any special value between them. So are
        any categories with no order that score alike, if `join_categories`.
        """
        words = ColumnWords(schema, feature, edges, schema.special_values(feature))
        scores = scores.reshape(len(scores), -1)
        alone = [*words.codes, words.missing_bin]
        if feature in schema.categories:
            alone.insert(0, words.missing_bin - 1)  # The empty bin, for new categories.
        bins = np.delete(np.arange(len(scores)), alone)

        if words.nominal and not words.labels_are_hidden:
            groups: dict[bytes | int, list[int]] = {}
            for own in bins.tolist():
                key = (scores[own] + 0.0).tobytes() if join_categories else own
                groups.setdefault(key, []).append(own)
            ordinary = sorted(map(np.array, groups.values()), key=partial(_by_label, words))
        else:
            changes = (scores[bins[1:]] != scores[bins[:-1]]).any(axis=1)
            ordinary = np.split(bins, np.flatnonzero(changes) + 1) if len(bins) else []

        line_of_bin = np.empty(len(scores), np.int64)
        for line, bins_of_line in enumerate(ordinary):
            line_of_bin[bins_of_line] = line
        line_of_bin[alone] = len(ordinary) + np.arange(len(alone))
        cuts = None
        if feature not in schema.categories:
            cuts = np.array([edges[own[0] - 1] for own in ordinary[1:]])
        return cls(schema, feature, edges, line_of_bin, len(ordinary), cuts)

    @property
    def is_ordered(self) -> bool:
        """Whether the ordinary lines have an order, as ranges and ordered categories do."""
        return self.cuts is not None or self.schema.categories[self.feature].ordered

    @property
    def n_lines(self) -> int:
        """All the lines, including those that have no rows."""
        return int(self.line_of_bin[-1]) + 1

    @cached_property
    def bins(self) -> list[Integers]:
        """The bins of each line."""
        return [np.flatnonzero(self.line_of_bin == line) for line in range(self.n_lines)]

    @cached_property
    def words(self) -> ColumnWords:
        """Puts the bins into words."""
        codes = self.schema.special_values(self.feature)
        return ColumnWords(self.schema, self.feature, self.edges, codes)

    def is_missing(self, line: int) -> bool:
        """Whether a line is that of the missing values."""
        return line == self.n_lines - 1

    def is_special(self, line: int) -> bool:
        """Whether a line is that of one special value."""
        return self.cuts is not None and self.n_ordinary <= line < self.n_lines - 1

    def describe(self, line: int) -> dict[str, Any]:
        """The fields of a `Row` that say which values a line holds."""
        words, bins = self.words, self.bins[line]
        fields = {"feature": self.schema.name(self.feature), "condition": words.range(bins)}
        if self.is_missing(line):
            return fields
        if self.cuts is None:
            return fields | {"categories": () if words.n_pooled(bins) else words.labels(bins)}
        return fields | {"low": words.cut(bins[0]), "high": words.cut(bins[-1] + 1)}

    def lines_of(self, values: NDArray[Any]) -> Integers:
        """The line of each value."""
        return self.line_of_bin.take(bins_of_values(self.edges, values))

    def renumbering(self, groups: Integers) -> Integers:
        """What each line becomes once ordinary line i has joined `groups[i]`."""
        return np.append(groups, groups.max() + 1 + np.arange(self.n_lines - self.n_ordinary))

    def merged(self, groups: Integers) -> "Division":
        """The division in which ordinary line i has joined `groups[i]`."""
        if self.cuts is not None:
            return self.with_cuts(self.cuts[np.diff(groups) != 0])
        line_of_bin = self.renumbering(groups)[self.line_of_bin]
        return replace(self, line_of_bin=line_of_bin, n_ordinary=int(groups.max()) + 1)

    def with_cuts(self, cuts: Floats) -> "Division":
        """The same feature of numbers, cut elsewhere."""
        return Division.of_numbers(self.schema, self.feature, cuts)


def _by_label(words: ColumnWords, bins: Integers) -> tuple[bool, bool, bool, Label]:
    """Numbers, then text with "9 years" before "10 years", then groups, and the pool."""
    labels = words.labels(bins) or ()
    first = labels[0] if labels else ""
    if isinstance(first, str):
        first = re.sub("[0-9]+", lambda digits: digits[0].zfill(20), first)
    return words.n_pooled(bins) > 0, len(labels) > 1, isinstance(first, str), first


def divisions_of(schema: Schema, term: Term) -> list[Division]:
    """The lines that a term's scores make of each of its features."""
    return [Division.of_term(schema, term, axis) for axis in range(len(term.features))]


def line_of_each_bin(schema: Schema, term: Term, output: int) -> Integers:
    """(bins...): the place of each bin's line in the flattened table of one output's lines."""
    divisions = divisions_of(schema, term.for_outputs([output]))
    return cells_of(np.ix_(*(own.line_of_bin for own in divisions)), shape_of(divisions))


def largest_line(schema: Schema, term: Term, output: int) -> int:
    """The place there of the line with the most rows, or in a model of rates the most exposure."""
    sizes = term.sizes if term.exposures is None else term.exposures
    return int(np.bincount(line_of_each_bin(schema, term, output).ravel(), sizes.ravel()).argmax())


def add_up(table: Floats, divisions: Sequence[Division]) -> Floats:
    """A table with an axis of bins for each feature, summed to one with an axis of lines."""
    for axis, division in enumerate(divisions):
        in_order = table.take(np.concatenate(division.bins), axis)
        table = np.add.reduceat(in_order, starts_of(list(map(len, division.bins)))[:-1], axis)
    return table


def pick(table: NDArray[Any], divisions: Sequence[Division]) -> NDArray[Any]:
    """The same for a table that has one value throughout a line, as scores do."""
    return table[np.ix_(*([bins[0] for bins in division.bins] for division in divisions))]


def root_mean_square(table: Floats, sizes: Floats, divisions: Sequence[Division]) -> Floats:
    """The same for standard errors, weighted by rows. In a line with no rows, all cells count."""
    lines = np.ix_(*(division.line_of_bin for division in divisions))
    weights = np.where(add_up(sizes, divisions)[lines] > 0, sizes, 1.0)
    shares = weights / add_up(weights, divisions)[lines]
    unit = table.max() or 1.0  # The squares might else overflow.
    return unit * np.sqrt(add_up(shares[..., None] * np.square(table / unit), divisions))


def shape_of(divisions: Sequence[Division]) -> tuple[int, ...]:
    """The lines along each axis of a term."""
    return tuple(division.n_lines for division in divisions)


def ordinary_cells(divisions: Sequence[Division]) -> tuple[slice, ...]:
    """The part of a term's table that has neither missing nor special values."""
    return tuple(slice(division.n_ordinary) for division in divisions)


def cells_of(lines: Sequence[NDArray[Any]], shape: tuple[int, ...]) -> Integers:
    """Each row's place in a term's flattened table, from its line on each axis."""
    first = lines[0].astype(np.intp, copy=False)
    return first if len(lines) == 1 else first * shape[1] + lines[1]


def sum_by_cell(cells: Integers, values: Floats, n_cells: int) -> Floats:
    """(outputs, cells) sums of (outputs, rows) values."""
    return np.array([np.bincount(cells, own, n_cells) for own in values])


def bins_of(model: AdditiveModel) -> dict[Any, Any]:
    """The model's cut points and groups of categories, as the `bins` parameter takes them.

    A column that is also in pairs has the cuts of all its terms.
    """
    schema = model.features.schema
    bins: dict[Any, Any] = {schema.name(feature): [] for feature in range(schema.n_features)}
    for feature, edges in edges_by_feature(model.terms).items():
        division = Division.by_scores(schema, feature, edges, _scores(model, feature, edges))
        if division.cuts is None:
            bins[schema.name(feature)] = _groups(schema.categories[feature], division.line_of_bin)
            continue
        cuts = [_as_cell(schema, feature, cut) for cut in division.cuts.tolist()]
        # An empty list would leave out a column that is used for its missing or special values.
        bins[schema.name(feature)] = cuts or [math.inf]
    return bins


def _scores(model: AdditiveModel, feature: int, edges: Floats) -> Floats:
    """For each bin between these edges, all the scores that the feature's terms give it."""
    scores = []
    for term in [model.term(feature), *model.pairs]:
        if feature in term.features:
            axis = term.features.index(feature)
            by_bin = np.moveaxis(term.scores, axis, 0)[bins_within(term.edges[axis], edges)]
            scores.append(by_bin.reshape(len(by_bin), -1))
    return np.hstack(scores)


def _groups(categories: Categories, line_of_bin: Integers) -> list[list[Label]]:
    groups: dict[int, list[Label]] = {}
    for label, own_bin in zip(categories.labels, categories.bins, strict=True):
        groups.setdefault(line_of_bin[own_bin], []).append(label)
    # Labels that share a line with the rare ones go unlisted, so that they will share one again.
    if categories.pool is not None and len(groups) > 1:
        groups.pop(line_of_bin[categories.unseen_bin], None)
    return list(groups.values())


def _as_cell(schema: Schema, feature: int, cut: float) -> Any:
    """A cut as a number, a date or a duration: Python's own, if that holds it exactly."""
    unit = schema.units.get(feature, "number")
    if unit == "number" or not math.isfinite(cut):
        return cut_at(cut, unit)
    # Version 1 did not record time zones, and a cut in UTC suits a column with or without one.
    needs_zone = feature in schema.local_times or schema.has_old_bins
    whole, fraction = math.floor(cut), cut % 1
    microseconds = round(fraction * 1e6)
    if whole + microseconds / 1e6 != cut and abs(cut) < 2**63 / _NANOSECONDS - 1:
        ticks = whole * _NANOSECONDS + round(fraction * _NANOSECONDS)
        if unit == "duration":
            return np.timedelta64(ticks, "ns")
        if not needs_zone:
            return np.datetime64(ticks, "ns")
    try:
        span = datetime.timedelta(seconds=whole, microseconds=microseconds)
        moment = _EPOCH + span
    except OverflowError:
        return np.timedelta64(whole, "s") if unit == "duration" else np.datetime64(whole, "s")
    if unit == "duration":
        return span
    return moment.replace(tzinfo=datetime.UTC) if needs_zone else moment
