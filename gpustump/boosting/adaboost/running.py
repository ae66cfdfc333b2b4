"""The scores of some rows, a round at a time."""

from collections.abc import Callable, Sequence

import numpy as np

from gpustump.backends.steps import Steps
from gpustump.data.arrays import Array, Floats, namespace
from gpustump.data.edges import Edges
from gpustump.model.features import Features
from gpustump.model.history import Stump


def bin_numbers(features: Features, feature: int) -> Steps:
    """The step function whose score is a value's bin of one feature."""
    edges = Edges.join([features.edges[feature]])
    numbers = np.arange(edges.offsets[-1], dtype=np.float64)
    return Steps(np.array([feature]), edges, numbers[:, None], np.zeros(1))


class RunningScores:
    """Adds stumps to `scores[booster, row]`, which may be on a GPU.

    `read_bins(feature)` gives every row's bin, and is asked at most once for a feature.
    """

    def __init__(
        self, features: Features, read_bins: Callable[[int], Array], scores: Array
    ) -> None:
        self.scores = scores
        self._by_booster = list(scores)
        self._xp = namespace(scores)
        self._features = features
        self._read_bins = read_bins
        self._columns: dict[int, tuple[Array, bool]] = {}

    def add(self, stumps: Sequence[Stump | None]) -> None:
        """Take in one round, which has None for a booster that has ended."""
        for scores, stump in zip(self._by_booster, stumps, strict=True):
            if stump is None:
                continue
            if stump.feature is None:
                scores += stump.weight * stump.outputs[0]
                continue
            bins, any_unseen = self._columns.get(stump.feature) or self._read(stump.feature)
            by_bin = stump.bin_scores()
            if any_unseen:  # An empty bin scores the training mean, or as its neighbour does.
                sizes = self._sizes(stump.feature)
                by_bin[sizes == 0] = (by_bin * (sizes / sizes.sum())).sum()
                by_bin = by_bin[self._features.stand_ins(stump.feature)]
            scores += self._xp.take(self._xp.asarray(by_bin, scores.dtype), bins)

    def _read(self, feature: int) -> tuple[Array, bool]:
        bins = self._read_bins(feature)
        empty = np.flatnonzero(self._sizes(feature) == 0).tolist()
        self._columns[feature] = bins, any((bins == bin).any() for bin in empty)
        return self._columns[feature]

    def _sizes(self, feature: int) -> Floats:
        return self._features.sizes[self._features.edges.bins(feature)]
