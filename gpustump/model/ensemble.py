"""A boosted model: its stumps, and the step functions that they add up to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.data.arrays import Floats
from gpustump.data.edges import Edges
from gpustump.model.features import Features
from gpustump.model.split import Split, describe_stump
from gpustump.model.steps import Steps
from gpustump.model.stump import Stump


@dataclass(frozen=True, eq=False)
class Additive:
    """A sum of stumps, as a score for each bin of each feature that they use.

    Each feature's scores are centred on their training mean, and are zero for an empty bin.
    """

    features: Features
    intercept: Floats  # (boosters,)
    bin_scores: dict[int, Floats]  # feature -> (bins, boosters), by rising feature

    @classmethod
    def of(cls, features: Features, stumps: Sequence[Sequence[Stump]]) -> "Additive":
        """Add up each booster's stumps."""
        intercept = np.zeros(len(stumps))
        sums: dict[int, Floats] = {}
        for booster, its_stumps in enumerate(stumps):
            for stump in its_stumps:
                if stump.feature is None:
                    intercept[booster] += stump.weight * stump.outputs[0]
                    continue
                if stump.feature not in sums:
                    sums[stump.feature] = np.zeros((len(stumps), len(stump.branch_of_bin)))
                sums[stump.feature][booster] += stump.bin_scores()
        bin_scores = {}
        for feature, scores in sorted(sums.items()):
            sizes = features.sizes[features.edges.bins(feature)]
            mean = (scores * (sizes / sizes.sum())).sum(axis=1)
            intercept += mean
            bin_scores[feature] = np.where(sizes[:, None] > 0, scores.T - mean, 0.0)
        return cls(features, intercept, bin_scores)

    def with_scores(self, changed: dict[int, Floats]) -> "Additive":
        """The same, with other scores for some of the features."""
        return replace(self, bin_scores=self.bin_scores | changed)

    def shifted(self, shift: Floats) -> "Additive":
        """The same, with `shift[booster]` added to every score."""
        return replace(self, intercept=self.intercept + shift) if shift.any() else self

    @cached_property
    def steps(self) -> Steps:
        """The same function, with neighbouring bins of equal score joined."""
        return self.steps_of(list(self.bin_scores))

    def steps_of(self, used: Sequence[int]) -> Steps:
        """The part of `steps` that some of the used features make."""
        edges, values = [], [np.empty((0, len(self.intercept)))]
        for feature in used:
            scores = self.bin_scores[feature]
            changes = np.flatnonzero((scores[1:-1] != scores[:-2]).any(axis=1))
            edges.append(self.features.edges[feature][changes])
            values += [scores[changes], scores[-2:]]
        table = np.ascontiguousarray(np.concatenate(values))
        return Steps(np.array(used, np.int64), Edges.join(edges), table, self.intercept)

    def scores_of(self, feature: int) -> Floats:
        """Any feature's scores, (bins, boosters). They are zero if no stump uses it."""
        if feature in self.bin_scores:
            return self.bin_scores[feature]
        return np.zeros((len(self.features.edges[feature]) + 2, len(self.intercept)))

    @cached_property
    def _mean_sizes(self) -> Floats:
        """The mean absolute contribution over the training rows, (used features, boosters)."""
        means = np.empty((len(self.bin_scores), len(self.intercept)))
        for place, (feature, scores) in enumerate(self.bin_scores.items()):
            sizes = self.features.sizes[self.features.edges.bins(feature)]
            means[place] = (np.abs(scores.T) * (sizes / sizes.sum())).sum(axis=1)
        return means

    def importances(self, boosters: list[int] | slice = slice(None)) -> Floats:
        """Each feature's share of the mean absolute contribution over the training rows."""
        importances = np.zeros(self.features.schema.n_features)
        importances[list(self.bin_scores)] = self._mean_sizes[:, boosters].sum(axis=1)
        return importances / (importances.sum() or 1.0)

    def ranked(self, boosters: list[int]) -> list[int]:
        """The features that move these boosters' scores, most important first."""
        importances = self.importances(boosters)
        used = np.flatnonzero(importances)
        return used[np.argsort(-importances[used], kind="stable")].tolist()


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Two classes have one booster, for the second. More have one each, against the rest."""

    classes: NDArray[Any]
    stumps: Sequence[Sequence[Stump]]  # [booster][round]; a booster may have ended early
    shift: Floats  # (boosters,), which calibration and class weights add to the score
    additive: Additive  # the stumps and the shift, added up
    probability_scale: float

    @property
    def features(self) -> Features:
        """What the model remembers of its training table."""
        return self.additive.features

    @property
    def n_rounds(self) -> int:
        """The rounds of the booster that ran longest."""
        return max(map(len, self.stumps))

    @property
    def labels(self) -> list[Any]:
        """The classes as plain values. Dates are text, since `tolist` may make integers of them."""
        is_time = self.classes.dtype.kind in "Mm"
        return (self.classes.astype(str) if is_time else self.classes).tolist()

    @property
    def boosted_classes(self) -> list[Any]:
        """The class that each booster's high scores mean."""
        return self.labels[-len(self.stumps) :]

    @cached_property
    def splits(self) -> list[list[Split]]:
        """The stumps, for people."""
        return [[describe_stump(self.features, stump) for stump in own] for own in self.stumps]
