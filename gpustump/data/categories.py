"""Which bin each label of a categorical column belongs to."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustump.data.arrays import Floats, Integers
from gpustump.data.columns import (
    PLAIN_NUMBERS,
    Label,
    Labelled,
    as_labelled,
    factorize,
    is_missing,
    unit_of,
)
from gpustump.data.edges import MAX_BINS
from gpustump.data.quantiles import quantile_cuts

_FEW_CATEGORIES = 10
_FEWEST_ROWS = 20
_MOST_BINS = MAX_BINS - 2  # One is for unseen labels, and one for missing values.
_NEVER = 2**62  # in place of a label's first row
_GAP_MARKS = frozenset({"", "?", "-", ".", "na", "n/a", "#n/a", "nan", "null", "none"})
_LOOKS_NUMERIC = re.compile(
    r"\s*+[-+\u2212(<>]?[$€£¥]?\s*+[-+]?(\d{1,3}([ '\u00a0\u202f]\d{3})+|\d+|(?=[.,]\d))"
    r"(,\d{3})*(\.\d{3}(?=[.,]))*([.,]\d*)?([eE][-+]?\d+)?\s*+[%$€£¥)]?\s*+"
)


class Binning(NamedTuple):
    """What an estimator's parameters say about the columns' bins."""

    categorical_features: Any
    max_bins: int
    # An ordered level with no rows joins its neighbour. Left unseen, it could break a constraint.
    keeps_levels: bool = False


@dataclass(frozen=True, eq=False)
class Categories:
    """The labels seen in training, and the bin of each. Pooled labels share a bin.

    After these bins comes one for unseen labels, and then the one for missing values.
    """

    labels: tuple[Label, ...]
    bins: tuple[int, ...]
    ordered: bool

    @cached_property
    def n_bins(self) -> int:
        """How many bins hold labels, which is also the bin of an unseen label."""
        return max(self.bins, default=-1) + 1

    @cached_property
    def _bin_of(self) -> dict[Label, int]:
        return dict(zip(self.labels, self.bins, strict=True))

    @cached_property
    def kinds(self) -> frozenset[str]:
        """Which of "numbers" and "text" the labels are."""
        return label_kinds(self.labels)

    def edges(self) -> Floats:
        """Edges that put each number from `encode` in the bin of that number."""
        return np.arange(self.n_bins, dtype=np.float64) + 0.5

    def encode(self, column: Labelled) -> NDArray[np.float32]:
        """Each row's bin, or NaN where it is missing. The column's labels are plain."""
        bins = [self._bin_of.get(label, self.n_bins) for label in column.labels]
        return np.array([*bins, np.nan], np.float32).take(column.codes)

    def look_up(self, cells: Sequence[object]) -> list[int | None] | None:
        """The bins of a few cells, if each is plainly a known label or missing."""
        bins: list[int | None] = []
        for cell in cells:
            if type(cell) in (str, int, bool) and cell in self._bin_of:
                bins.append(self._bin_of[cell])
            elif type(cell) in PLAIN_NUMBERS and is_missing(cell):
                bins.append(None)
            else:
                return None
        return bins


def label_kinds(labels: Iterable[Label]) -> frozenset[str]:
    """Which of "numbers" and "text" these plain labels are."""
    return frozenset("text" if kind is str else "numbers" for kind in set(map(type, labels)))


@dataclass(frozen=True, eq=False)
class Tally:
    """A column's labels as given, with how many rows have each and which row has it first."""

    labels: Sequence[Any]
    counts: Integers
    firsts: Integers
    declared: bool  # as in Labelled
    ordered: bool

    @classmethod
    def of(cls, column: Labelled, rows: Integers | None) -> "Tally":
        """Count the labels in `rows` (None for all)."""
        codes = column.codes if rows is None else column.codes[rows]
        counts = _count(codes, len(column.labels))
        seen = np.flatnonzero(counts)
        places = _first_rows(codes, len(counts), len(seen))[seen]
        firsts = np.full(len(counts), _NEVER)
        firsts[seen] = places if rows is None else rows[places]
        return cls(column.labels, counts, firsts, column.declared, column.ordered)

    @classmethod
    def merge(cls, parts: Mapping[int, "Tally"], name: str | int) -> "Tally":
        """The tally of a column, from those of its parts by the row at which each starts."""
        orders = {tuple(part.labels) if part.ordered else None for part in parts.values()}
        if len(orders) > 1:
            raise ValueError(
                f"column {name!r} has ordered categories that differ between partitions; give it "
                "one pandas.CategoricalDtype that lists them all, with astype"
            )
        labels = [label for part in parts.values() for label in part.labels]
        counts = np.concatenate([part.counts for part in parts.values()])
        firsts = np.concatenate([start + part.firsts for start, part in parts.items()])
        declared = any(part.declared for part in parts.values())
        joined = cls(labels, counts, firsts, declared, ordered=orders != {None})
        return joined.regroup(factorize(labels))

    def regroup(self, groups: Labelled) -> "Tally":
        """The tally once label i has become `groups.labels[groups.codes[i]]`."""
        counts, firsts = np.zeros(len(groups.labels), np.int64), np.full(len(groups.labels), _NEVER)
        np.add.at(counts, groups.codes, self.counts)
        np.minimum.at(firsts, groups.codes, self.firsts)
        return replace(self, labels=groups.labels, counts=counts, firsts=firsts)


def learn_categories(tally: Tally, binning: Binning) -> Categories:
    """Give a bin to each plain label that some row has, pooling the rare ones."""
    tally = tally.regroup(as_labelled(Labelled(np.arange(len(tally.labels)), tally.labels)))
    seen = np.flatnonzero(tally.counts)
    limit = min(binning.max_bins, _MOST_BINS)
    if tally.ordered:
        bins = np.arange(len(seen))
        if len(seen) > limit:
            bins = quantile_cuts(tally.counts[seen], limit).searchsorted(bins)
        if binning.keeps_levels and len(seen):
            bins = bins[np.maximum(np.cumsum(tally.counts > 0) - 1, 0)]
            seen = np.arange(len(bins))
    else:
        # Bins follow the rows rather than the labels, so that no tie depends on a name.
        seen = seen[np.argsort(tally.firsts[seen])]
        alone = _stands_alone(tally.counts[seen], limit)
        bins = np.where(alone, np.cumsum(alone) - 1, alone.sum())
    labels = tuple(tally.labels[code] for code in seen.tolist())
    return Categories(labels, tuple(bins.tolist()), tally.ordered)


def refuse_numbers_as_text(tally: Tally, name: str | int) -> None:
    """Raise if most of a text column is numbers, which as categories would lose their order."""
    numeric = np.fromiter(map(_looks_numeric, tally.labels), bool, len(tally.labels))
    counts, present = tally.counts, tally.counts > 0
    if not (present & numeric).any():
        return
    words = ~numeric & [str(label).strip().lower() not in _GAP_MARKS for label in tally.labels]
    # Counting labels too catches a column that is mostly some other mark for a gap.
    if counts[numeric].sum() <= counts[words].sum() and not (
        (present & numeric).sum() > _FEW_CATEGORIES * (present & words).sum()
    ):
        return
    # Name the first of the cells that are furthest from being numbers.
    fitness = numeric + np.fromiter(map(parses_as_number, tally.labels), np.int8, len(numeric))
    worst = np.lexsort((tally.firsts, fitness, ~present))[0]
    raise ValueError(
        f"column {name!r} is text but looks numeric (row {tally.firsts[worst]} is "
        f"{tally.labels[worst]!r}); convert it, or list it in categorical_features"
    )


def _looks_numeric(label: object) -> bool:
    text = label.decode("latin-1") if isinstance(label, bytes) else label
    if isinstance(text, str):
        return _LOOKS_NUMERIC.fullmatch(text) is not None
    return unit_of(label) is not None


def parses_as_number(label: Label) -> bool:
    """Whether `float` takes the label."""
    try:
        float(label)
    except (TypeError, ValueError):
        return False
    return True


def _count(codes: NDArray[np.integer], n_labels: int) -> Integers:
    return np.bincount(np.add(codes, 1, dtype=np.intp), minlength=n_labels + 1)[1:]


def _first_rows(codes: NDArray[np.integer], n_labels: int, n_seen: int) -> Integers:
    """The first row of each label. Most columns show all their labels early."""
    first = np.full(n_labels + 1, len(codes))
    start = 0
    while np.count_nonzero(first[:-1] < len(codes)) < n_seen:
        stop = min(len(codes), 4 * start + 1024)
        np.minimum.at(first, codes[start:stop], np.arange(start, stop))
        start = stop
    return first[:-1]


def _stands_alone(counts: Integers, limit: int) -> NDArray[np.bool_]:
    alone = counts >= (_FEWEST_ROWS if len(counts) > _FEW_CATEGORIES else 0)
    if alone.sum() + (not alone.all()) > limit:
        alone[np.argsort(-counts, kind="stable")[limit - 1 :]] = False
    return alone
