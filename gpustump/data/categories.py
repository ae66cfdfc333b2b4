"""Which bin each label of a categorical column belongs to."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gpustump.data.arrays import Floats, Integers, to_host
from gpustump.data.columns import Column, Label, Labelled, is_number, plain_label
from gpustump.data.edges import MAX_BINS
from gpustump.data.quantiles import quantile_cuts

_FEW_CATEGORIES = 10
_FEWEST_ROWS = 20
_MOST_BINS = MAX_BINS - 2  # One is for unseen labels, and one for missing values.
_LOOKS_NUMERIC = re.compile(
    r"\s*[-+\u2212(]?[$€£¥]?\s*[-+]?(\d{1,3}([ '\u00a0\u202f]\d{3})+|\d+|(?=[.,]\d))"
    r"(,\d{3})*(\.\d{3}(?=[.,]))*([.,]\d*)?([eE][-+]?\d+)?\s*[%$€£¥)]?\s*"
)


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

    def edges(self) -> Floats:
        """Edges that put each number from `encode` in the bin of that number."""
        return np.arange(self.n_bins) + 0.5

    def encode(self, column: Labelled) -> NDArray[np.float32]:
        """Each row's bin, or NaN where it is missing."""
        bins = [self._bin_of.get(plain_label(label), self.n_bins) for label in column.labels]
        return np.array([*bins, np.nan], np.float32).take(column.codes)


def as_labelled(column: Column) -> Labelled:
    """Take each distinct number of a numeric column as a label."""
    if isinstance(column, Labelled):
        return column
    values = to_host(column.values)
    labels = np.unique(values[values == values])
    codes = np.where(values == values, labels.searchsorted(values), -1)
    return Labelled(codes, labels.tolist(), declared=True)


def learn_categories(column: Labelled, rows: Integers | None, max_bins: int) -> Categories:
    """Give a bin to each label that occurs in `rows`, pooling the rare ones."""
    codes = column.codes if rows is None else column.codes[rows]
    counts = _count(codes, len(column.labels))
    seen = np.flatnonzero(counts)
    limit = min(max_bins, _MOST_BINS)
    if column.ordered:
        bins = np.arange(len(seen))
        if len(seen) > limit:
            bins = quantile_cuts(counts[seen], limit).searchsorted(bins)
    else:
        # Bins follow the rows rather than the labels, so that no tie depends on a name.
        seen = seen[np.argsort(_first_rows(codes, len(counts), len(seen))[seen])]
        alone = _stands_alone(counts[seen], limit)
        bins = np.where(alone, np.cumsum(alone) - 1, alone.sum())
    labels = tuple(plain_label(column.labels[code]) for code in seen.tolist())
    return Categories(labels, tuple(bins.tolist()), column.ordered)


def refuse_numbers_as_text(column: Labelled, rows: Integers | None, name: str | int) -> None:
    """Raise if most of a text column is numbers, which as categories would lose their order."""
    numeric = np.array(
        [is_number(x) or _LOOKS_NUMERIC.fullmatch(str(x)) is not None for x in column.labels], bool
    )
    if not numeric.any():
        return
    counts = _count(column.codes if rows is None else column.codes[rows], len(numeric))
    present = counts > 0
    # Counting labels too catches a column that is mostly "?" or "n/a".
    if 2 * counts[numeric].sum() <= counts.sum() and not (
        (present & numeric).sum() > _FEW_CATEGORIES * (present & ~numeric).sum()
    ):
        return
    culprit = min(np.flatnonzero(present), key=lambda c: (numeric[c], _parses(column.labels[c])))
    row = int(np.argmax(column.codes == culprit))
    raise ValueError(
        f"column {name!r} is text but looks numeric (row {row} is {column.labels[culprit]!r}); "
        "convert it, or list it in categorical_features"
    )


def _parses(label: Label) -> bool:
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
        # Labels that tie at the limit are all pooled.
        alone &= counts > np.sort(counts)[-limit]
    return alone
