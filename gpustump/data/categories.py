"""Which bin each label of a categorical column belongs to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustump.data.arrays import Floats
from gpustump.data.columns import PLAIN_NUMBERS, Label, Labelled, is_missing
from gpustump.data.vocabulary import Vocabulary, is_blank, label_kinds


class Binning(NamedTuple):
    """What an estimator's parameters say about the columns' bins."""

    categorical_features: Any
    max_bins: int
    # An ordered level with no rows joins its neighbour. Left unseen, it could break a constraint.
    keeps_levels: bool = False
    min_leaf: int | None = None
    bins: Mapping[Any, Any] | None = None
    special_values: Mapping[Any, Any] | None = None


@dataclass(frozen=True)
class Pool:
    """The rare categories of a column. They share a bin, and their labels are not kept."""

    n_categories: int
    share: float  # of the training rows that have a value in the column
    has_text: bool


@dataclass(frozen=True, eq=False)
class Categories:
    """The labels that a model keeps for a column, and the bin of each.

    After these bins come the pool's if there is one, an empty bin, and the bin for missing values.
    A label that is not kept goes to the pool, or else to the empty bin.

    The defaults describe a model of format version 1, whose pickles lack those fields.
    """

    labels: tuple[Label, ...]
    bins: tuple[int, ...]
    ordered: bool
    pool: Pool | None = None
    n_hidden_bins: int = 0  # whose labels were dropped, because the model does not use the column
    blank_is_missing: bool = False

    @cached_property
    def n_bins(self) -> int:
        """How many bins are for labels. Only a group that `bins` gave may have no rows."""
        n_listed = max(self.bins, default=-1) + 1
        return n_listed + self.n_hidden_bins + (self.pool is not None)

    @property
    def unseen_bin(self) -> int:
        """The bin of any label that matches none of `labels`."""
        return self.n_bins if self.pool is None else self.n_bins - 1

    @property
    def holds_text(self) -> bool:
        """Whether some of the column's training values were text."""
        if self.pool is not None and self.pool.has_text:
            return True
        return any(isinstance(label, str) for label in self.labels)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """Matches cells with `labels`."""
        return Vocabulary(self.labels)

    @cached_property
    def accepted_kinds(self) -> frozenset[str]:
        """Which of "numbers" and "text" a cell may be, and stand for a training category."""
        if self.labels and self.pool is not None and self.pool.has_text:
            return label_kinds(self.labels) | {"text"}
        return label_kinds(self.labels)

    @cached_property
    def _bin_of(self) -> dict[Label, int]:
        return dict(zip(self.labels, self.bins, strict=True))

    def without_labels(self) -> "Categories":
        """The same bins, with no record of which label was in which."""
        n_hidden_bins = self.n_bins - (self.pool is not None)
        return replace(self, labels=(), bins=(), n_hidden_bins=n_hidden_bins)

    def edges(self) -> Floats:
        """Edges that put each number from `encode` in the bin of that number."""
        return np.arange(self.n_bins, dtype=np.float64) + 0.5

    def bin_of(self, label: Label) -> int | None:
        """The bin of any plain label, or None if it stands for a missing value."""
        if label in self._bin_of:
            return self._bin_of[label]
        if self.blank_is_missing and is_blank(label):
            return None
        place = self.vocabulary.find(label)
        return self.unseen_bin if place is None else self.bins[place]

    def encode(self, column: Labelled) -> NDArray[np.float32]:
        """Each row's bin, or NaN where it is missing. The column's labels are plain."""
        bins = [self.bin_of(label) for label in column.labels]
        return np.array([*bins, None], np.float32).take(column.codes)

    def look_up(self, cells: Sequence[object]) -> list[int | None] | None:
        """The bins of a few cells, or None if they need `encode` and a check for unseen labels."""
        bins: list[int | None] = []
        for cell in cells:
            if type(cell) in (str, int, bool) and cell in self._bin_of:
                bins.append(self._bin_of[cell])
            elif type(cell) in PLAIN_NUMBERS and is_missing(cell):
                bins.append(None)
            elif type(cell) is str and len(cells) == 1 and self.pool and self.pool.has_text:
                bins.append(self.bin_of(cell))  # One row in the pool is never a surprise.
            else:
                return None
        return bins
