"""The lines of a scorecard."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import takewhile
from typing import Any

import numpy as np

from gpustump.inputs.arrays import Floats, Integers
from gpustump.inputs.columns import Label
from gpustump.model.additive import AdditiveModel
from gpustump.model.features import Features
from gpustump.model.term import FEWEST_ROWS, Term
from gpustump.model.words import ColumnWords
from gpustump.scorecard.monitoring import Observed, information_value, stability_index


@dataclass(frozen=True, eq=False)
class Range:
    """Numbers with `low < x <= high`, a special value, some categories, or the missing values.

    The lowest range also holds minus infinity. A special value is both its `low` and its `high`.
    """

    words: ColumnWords
    bins: Integers

    @cached_property
    def condition(self) -> str:
        """The range in words."""
        return self.words.range(self.bins)

    @property
    def missing(self) -> bool:
        """Whether this is the range of missing values."""
        return bool(self.bins[0] == self.words.missing_bin)

    @property
    def special(self) -> bool:
        """Whether this is one special value."""
        return int(self.bins[0]) in self.words.codes

    @cached_property
    def labels(self) -> tuple[Label, ...] | None:
        """Its categories, apart from the rare ones. None for numbers and for missing values."""
        return None if self.missing else self.words.labels(self.bins)

    @cached_property
    def n_pooled(self) -> int:
        """How many rare categories it has, whose labels the model does not keep."""
        return 0 if self.words.labels_are_hidden else self.words.n_pooled(self.bins)

    @property
    def low(self) -> float | None:
        """Where a range of numbers starts."""
        is_numeric = not self.missing and self.labels is None
        return self.words.cut(self.bins[0]) if is_numeric else None

    @property
    def high(self) -> float | None:
        """Where a range of numbers ends."""
        return None if self.low is None else self.words.cut(self.bins[-1] + 1)


def ranges_of(
    features: Features, term: Term, axis: int = 0, join_categories: bool = True
) -> list[Range]:
    """All the ranges of one of a term's features: its values in order, special values, missing.

    Neighbouring bins that score alike are joined, across any special value between them. So are
    any categories with no order that score alike, if `join_categories`.
    """
    feature = term.features[axis]
    words = ColumnWords.of(features, feature, term.edges[axis])
    scores = np.moveaxis(term.scores, axis, 0).reshape(words.missing_bin + 1, -1)
    apart = [*words.codes, words.missing_bin]
    if feature in features.schema.categories:
        apart.insert(0, words.missing_bin - 1)  # The empty bin, for new categories.
    bins = np.delete(np.arange(len(scores)), apart)

    if words.nominal and not words.labels_are_hidden:
        groups: dict[bytes | int, list[int]] = {}
        for own in bins.tolist():
            key = (scores[own] + 0.0).tobytes() if join_categories else own
            groups.setdefault(key, []).append(own)
        ranges = sorted((Range(words, np.array(own)) for own in groups.values()), key=_by_label)
    else:
        changes = (scores[bins[1:]] != scores[bins[:-1]]).any(axis=1)
        runs = np.split(bins, np.flatnonzero(changes) + 1)
        ranges = [Range(words, own) for own in runs if len(own)]
    return ranges + [Range(words, np.array([own])) for own in apart]


def _by_label(item: Range) -> tuple[bool, bool, bool, Label]:
    """Numbers, then text with "9 years" before "10 years", then groups, and the pool."""
    labels = item.labels or ()
    first = labels[0] if labels else ""
    if isinstance(first, str):
        first = re.sub("[0-9]+", lambda digits: digits[0].zfill(20), first)
    return item.n_pooled > 0, len(labels) > 1, isinstance(first, str), first


def add_up(table: Floats, axes: list[list[Range]]) -> Floats:
    """A table with an axis of bins for each feature, summed to one of ranges for each."""
    for axis, ranges in enumerate(axes):
        in_order = table.take(np.concatenate([item.bins for item in ranges]), axis)
        starts = np.cumsum([0, *(len(item.bins) for item in ranges[:-1])])
        table = np.add.reduceat(in_order, starts, axis)
    return table


def pick(table: Floats, axes: list[list[Range]]) -> Floats:
    """The same for a table that has one value throughout a range, as scores do."""
    return table[np.ix_(*([item.bins[0] for item in ranges] for ranges in axes))]


@dataclass(frozen=True, repr=False)
class Row:
    """One line of a scorecard.

    Attributes
    ----------
    label
        The class that `event_rate` and `score` are about. None for a model of numbers.
    feature : str, int or None
        The column's name, else its index. None for the base, which every row gets.
    condition : str
        The values that get this score, in words.
    count : float
        The training rows with those values, counted by sample weight.
    event_rate : float
        The share of them that have the class `label`, or their mean outcome, which for a model of
        rates is for each unit of exposure. NaN if there are none, or fewer than five in a line of
        a pair or of a regressor.
    score : float
        What those values add to the score, or to the points on a scorecard of points.
    low, high : float or None
        The exact range, `low < x <= high`; dates and durations are in seconds. A special value is
        both, and belongs to no other line.
    categories : tuple or None
        All the categories, however few `condition` lists. Empty for the line of the rare ones,
        which applies to every category that has no other line.
    feature_2, low_2, high_2, categories_2
        The same for the second feature of a pair.
    factor : float or None
        With a log link, what those values multiply the prediction by.
    exposure, new_exposure : float or None
        For a model of rates: the exposure of the training rows, and of any new ones.
    share, new_count, new_share, new_event_rate, predicted : float or None
        Given new rows: the line's share of the training rows; its count, share and event rate
        among the new ones; and the mean of what the model predicts for those.
    psi, iv, new_iv : float or None
        Given new rows: the stability index of the line's whole feature or pair, and its
        information value in training and on the new rows.
    """

    label: Any
    feature: str | int | None
    condition: str
    count: float
    event_rate: float
    score: float
    low: float | None = None
    high: float | None = None
    categories: tuple[Any, ...] | None = None
    feature_2: str | int | None = None
    low_2: float | None = None
    high_2: float | None = None
    categories_2: tuple[Any, ...] | None = None
    factor: float | None = None
    share: float | None = None
    new_count: float | None = None
    new_share: float | None = None
    new_event_rate: float | None = None
    predicted: float | None = None
    psi: float | None = None
    iv: float | None = None
    new_iv: float | None = None
    exposure: float | None = None
    new_exposure: float | None = None

    @property
    def mean_outcome(self) -> float:
        """`event_rate`, by the name that suits a model of numbers."""
        return self.event_rate

    def __repr__(self) -> str:
        names = [field.name for field in fields(self)]
        always = list(takewhile("feature_2".__ne__, names))
        shown = [name for name in names if name in always or getattr(self, name) is not None]
        return f"Row({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"


class Lines(Sequence[Row]):
    """The lines that one term has for one output. A pair has many, so each is made on demand.

    The base is a term with no features. Lines with no rows that score 0 are left out.
    """

    def __init__(
        self, model: AdditiveModel, term: Term, output: int, observed: Observed | None
    ) -> None:
        term = term.for_outputs([output])
        self._label = model.output_labels[output]
        self._names = [model.features.schema.name(feature) for feature in term.features]
        self._axes = [ranges_of(model.features, term, axis) for axis in range(len(term.features))]
        sizes, totals = self._by_line(term.sizes), self._by_line(term.totals)
        scores = np.ravel(pick(term.scores, self._axes))
        unit = model.fitted_with.weight_unit
        numbers = {"count": sizes * unit, "event_rate": _mean(totals, sizes), "score": scores}
        if term.exposures is not None:
            exposures = self._by_line(term.exposures)
            numbers |= {"exposure": exposures * unit, "event_rate": _mean(totals, exposures)}
        if term.is_pair or model.classes is None:  # Small cells have no mean of their own.
            numbers["event_rate"][sizes < FEWEST_ROWS] = math.nan
        if model.link.name == "log":
            with np.errstate(over="ignore"):
                numbers["factor"] = np.exp(scores)
        is_listed = (sizes > 0) | (scores != 0)
        if observed is not None:
            numbers |= self._monitored(observed, output, sizes, totals, "exposure" in numbers)
            is_listed |= numbers["new_count"] > 0
        self._cells = np.flatnonzero(is_listed)
        self._numbers = {name: values[self._cells] for name, values in numbers.items()}

    def _by_line(self, by_cell: Floats) -> Floats:
        return np.ravel(add_up(by_cell, self._axes))

    def _monitored(
        self, observed: Observed, output: int, sizes: Floats, totals: Floats, has_rates: bool
    ) -> dict[str, Floats]:
        new_sizes = self._by_line(observed.sizes)
        divisors = self._by_line(observed.exposures) if has_rates else new_sizes
        numbers = {
            "share": sizes / sizes.sum(),
            "new_count": new_sizes,
            "new_share": new_sizes / new_sizes.sum(),
            "predicted": _mean(self._by_line(observed.predicted[..., output]), divisors),
        }
        if has_rates:
            numbers["new_exposure"] = divisors
        of_term = {"psi": stability_index(sizes, new_sizes)}
        if self._label is not None:
            of_term["iv"] = information_value(sizes, totals)
        if observed.totals is not None:
            new_totals = self._by_line(observed.totals[..., output])
            numbers["new_event_rate"] = _mean(new_totals, divisors)
            if self._label is not None:
                of_term["new_iv"] = information_value(new_sizes, new_totals)
        if self._axes:
            numbers |= {name: np.full(len(sizes), value) for name, value in of_term.items()}
        return numbers

    def __len__(self) -> int:
        return len(self._cells)

    def __getitem__(self, index: Any) -> Any:
        values: dict[str, Any] = {name: float(own[index]) for name, own in self._numbers.items()}
        places = np.unravel_index(self._cells[index], [len(ranges) for ranges in self._axes])
        ranges = [own[place] for own, place in zip(self._axes, places, strict=True)]
        values["feature"] = None
        for name, item, suffix in zip(self._names, ranges, ("", "_2"), strict=False):
            values |= {field + suffix: x for field, x in _values_of(name, item).items()}
        condition = " & ".join(item.condition for item in ranges) or "base"
        return Row(self._label, condition=condition, **values)

    def groups_in_full(self) -> list[str]:
        """The groups of categories that the lines' conditions cut short."""
        groups = (item.words.in_full(item.bins) for ranges in self._axes for item in ranges)
        return [group for group in groups if group is not None]

    def unlisted_codes(self) -> list[str]:
        """A feature's special values that have no line, since they had no rows and score 0."""
        if len(self._axes) != 1:
            return []
        unlisted = np.delete(np.arange(len(self._axes[0])), self._cells)
        ranges = (self._axes[0][place] for place in unlisted)
        return [item.condition for item in ranges if item.special]

    def weightiest(self, n: int) -> list[Row]:
        """The n lines that move the training rows' scores most, in the card's order."""
        weights = self._numbers["count"] * np.abs(self._numbers["score"])
        return [self[index] for index in np.sort(np.argsort(-weights, kind="stable")[:n])]


def _values_of(name: str | int, item: Range) -> dict[str, Any]:
    categories = () if item.n_pooled else item.labels
    return {"feature": name, "low": item.low, "high": item.high, "categories": categories}


def _mean(totals: Floats, sizes: Floats) -> Floats:
    return np.divide(totals, sizes, out=np.full(len(sizes), math.nan), where=sizes > 0)


def lines_of(
    model: AdditiveModel, output: int, observed: dict[int, Observed] | None
) -> list[Lines]:
    """One output's base, and then each term that moves it, most important first."""
    terms = {Observed.ALL_ROWS: model.features.all_rows(model.intercept)}
    importances = model.term_importances([output])
    for number in sorted(model.numbered_terms, key=lambda number: -importances[number]):
        if model.term(number).scores[..., output].any():
            terms[number] = model.term(number)
    return [
        Lines(model, term, output, None if observed is None else observed[number])
        for number, term in terms.items()
    ]
