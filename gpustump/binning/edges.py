"""The thresholds that divide each feature into bins."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.inputs.arrays import Floats, Integers, starts_of

MAX_BINS = 256
"""Bins of one feature, the one for missing values included: a bin number is one byte."""


@dataclass(frozen=True, eq=False)
class Edges:
    """Every feature's rising thresholds, end to end.

    A value's bin is the number of its feature's edges that lie below it. So n edges make
    n + 1 bins, and one more, the last, holds missing values.
    """

    values: Floats
    starts: Integers  # (features + 1,)

    @classmethod
    def join(cls, features: Sequence[Floats]) -> "Edges":
        """Lay the edges of several features end to end."""
        return cls(np.concatenate([np.empty(0), *features]), starts_of([len(e) for e in features]))

    def replacing(self, new: Mapping[int, Floats]) -> "Edges":
        """The same edges, apart from those of some features."""
        if not new:
            return self
        lengths, parts, first = np.diff(self.starts), [], 0
        for feature in sorted(new):
            parts += [self.values[self.starts[first] : self.starts[feature]], new[feature]]
            lengths[feature], first = len(new[feature]), feature + 1
        parts.append(self.values[self.starts[first] :])
        return Edges(np.concatenate(parts), starts_of(lengths))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, feature: int) -> Floats:
        return self.values[self.starts[feature] : self.starts[feature + 1]]

    @cached_property
    def offsets(self) -> Integers:
        """Where each feature's bins start among the bins of all features, then their total."""
        return self.starts + 2 * np.arange(len(self.starts))

    def bins(self, feature: int) -> slice:
        """One feature's place among the bins of all features."""
        return slice(self.offsets[feature], self.offsets[feature + 1])

    def comparable_to(self, dtype: np.dtype[Any]) -> NDArray[Any]:
        """The edges in `dtype`, such that values of that type compare as they would in float64."""
        return self.values if dtype == np.float64 else self._rounded_down

    @cached_property
    def _rounded_down(self) -> NDArray[np.float32]:
        with np.errstate(over="ignore"):
            nearest = self.values.astype(np.float32)
            below = np.nextafter(nearest, np.float32(-np.inf))
        return np.where(nearest > self.values, below, nearest)


def bins_within(edges: Floats, finer_edges: Floats) -> Integers:
    """For each bin of the finer edges, the bin of `edges` that holds it."""
    return np.append(edges.searchsorted(np.append(finer_edges, np.inf)), len(edges) + 1)
