"""How often each label of a column occurs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.data.arrays import Floats, Integers
from gpustump.data.columns import Labelled, factorize
from gpustump.data.outcomes import Outcomes

_NEVER = 2**62  # in place of a label's first row


@dataclass(frozen=True, eq=False)
class LabelCounts:
    """A column's labels as given: how many rows have each, their weight, and the first of them."""

    labels: Sequence[Any]
    counts: Integers
    weights: Floats
    firsts: Integers
    declared: bool  # as in Labelled
    ordered: bool

    @classmethod
    def of(cls, column: Labelled, outcomes: Outcomes) -> "LabelCounts":
        """Count the labels in the training rows."""
        rows, n_labels = outcomes.rows, len(column.labels)
        codes = column.codes if rows is None else column.codes[rows]
        counts = np.bincount(np.add(codes, 1, dtype=np.intp), minlength=n_labels + 1)[1:]
        weights = outcomes.weigh(column.codes, n_labels)
        if weights is None:
            weights = counts.astype(np.float64)
        seen = np.flatnonzero(counts)
        places = _first_rows(codes, n_labels, len(seen))[seen]
        firsts = np.full(n_labels, _NEVER)
        firsts[seen] = places if rows is None else rows[places]
        return cls(column.labels, counts, weights, firsts, column.declared, column.ordered)

    @classmethod
    def merge(cls, parts: Mapping[int, "LabelCounts"], name: str | int) -> "LabelCounts":
        """The tally of a column, from those of its parts by the row at which each starts."""
        orders = {tuple(part.labels) if part.ordered else None for part in parts.values()}
        if len(orders) > 1:
            raise ValueError(
                f"column {name!r} has ordered categories that differ between partitions; give it "
                "one pandas.CategoricalDtype that lists them all, with astype"
            )
        labels = [label for part in parts.values() for label in part.labels]
        counts = np.concatenate([part.counts for part in parts.values()])
        weights = np.concatenate([part.weights for part in parts.values()])
        firsts = np.concatenate([start + part.firsts for start, part in parts.items()])
        declared = any(part.declared for part in parts.values())
        joined = cls(labels, counts, weights, firsts, declared, ordered=orders != {None})
        return joined.regroup(factorize(labels))

    def regroup(self, groups: Labelled) -> "LabelCounts":
        """The tally once label i has become `groups.labels[groups.codes[i]]`."""
        n_groups = len(groups.labels)
        if n_groups == len(self.labels):
            return replace(self, labels=groups.labels)
        counts, firsts = np.zeros(n_groups, np.int64), np.full(n_groups, _NEVER)
        np.add.at(counts, groups.codes, self.counts)
        np.minimum.at(firsts, groups.codes, self.firsts)
        weights = np.bincount(groups.codes, self.weights, n_groups).astype(np.float64)
        return replace(self, labels=groups.labels, counts=counts, weights=weights, firsts=firsts)

    def select(self, places: Integers) -> "LabelCounts":
        """The tally of some of the labels, in this order."""
        labels = [self.labels[place] for place in places.tolist()]
        counts, weights, firsts = self.counts[places], self.weights[places], self.firsts[places]
        return LabelCounts(labels, counts, weights, firsts, self.declared, self.ordered)


def _first_rows(codes: NDArray[np.integer], n_labels: int, n_seen: int) -> Integers:
    """The first row of each label. Most columns show all their labels early."""
    first = np.full(n_labels + 1, len(codes))
    start = 0
    while np.count_nonzero(first[:-1] < len(codes)) < n_seen:
        stop = min(len(codes), 4 * start + 1024)
        np.minimum.at(first, codes[start:stop], np.arange(start, stop))
        start = stop
    return first[:-1]
