"""The rows' weights before the first round, in one shard or in many."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from gpustump.backends.adaboost import Span, StumpCriterion, Weights
from gpustump.backends.backend import Bins
from gpustump.backends.by_class import RowsByClass, bin_by_class, unit_for
from gpustump.backends.numpy.adaboost import HostScanner
from gpustump.backends.shard import Shard, Shards, ShardStates
from gpustump.backends.splits import Candidates
from gpustump.binning.edges import Edges
from gpustump.inputs.arrays import Floats, Integers
from gpustump.inputs.labels import ClassTotals, scored_classes


@dataclass(frozen=True, eq=False)
class FirstWeights:
    """The boosters' weights before their first round."""

    weights: Weights
    offsets: Integers
    units: Floats  # (boosters, 2): the stored weight of a row whose sample weight is 1
    histograms: Integers  # (boosters, 2, bins)

    @classmethod
    def against_rest(
        cls, totals: ClassTotals, offsets: Integers, weigh: Callable[[Floats], Weights]
    ) -> "FirstWeights":
        """A booster for each scored class. `weigh` starts them, given their units."""
        sums = totals.weights()
        units = np.empty((len(totals.scored_classes), 2))
        for booster, code in enumerate(totals.scored_classes):
            units[booster] = unit_for(np.delete(sums, code).sum()), unit_for(sums[code])
        weights = weigh(units)
        return cls(weights, offsets, units, weights.histograms())

    def counts(self) -> Floats:
        """The sample weight of each class in each bin, (classes, bins)."""
        if len(self.units) == 1:
            return self.histograms[0] / self.units[0, :, None]
        return self.histograms[:, 1] / self.units[:, 1:]

    def scales(self) -> Floats:
        """What makes each booster's stored weights sum to 1, (boosters, 2)."""
        stored = self.histograms[:, :, : self.offsets[1]].sum(axis=2)
        totals = (stored / self.units).sum(axis=1, keepdims=True)
        return 1 / (self.units * totals)


def weigh_shards(shards: Shards, edges: Edges, units: Floats) -> Weights:
    """Bin each shard's rows, and start the boosters on them."""
    weights = shards.start(partial(_weigh, edges=edges, units=units))
    return ClusterWeights(weights) if weights.local is None else weights.local


def weigh_against_rest(rows: RowsByClass, bins: Bins, units: Floats) -> Weights:
    """Start a booster for each scored class, against the rest."""
    bounds = rows.bounds.tolist()
    codes = scored_classes(len(rows.classes))
    spans = [Span(0, bounds[code], bounds[code + 1], bounds[-1]) for code in codes]
    return bins.weigh(spans, rows.weights, units)


class Update(NamedTuple):
    """The arguments of `Weights.reweight`."""

    booster: int
    feature: int
    factors: Floats


class ClusterWeights:
    """A round is one call to each shard: every booster's update goes out, and histograms return."""

    def __init__(self, by_shard: ShardStates[Weights]) -> None:
        self._by_shard = by_shard
        self._updates: list[Update] = []

    def reweight(self, booster: int, feature: int, factors: Floats) -> None:
        self._updates.append(Update(booster, feature, factors))

    def histograms(self) -> Integers:
        if self._updates:
            self._by_shard.tell(partial(_reweight, updates=self._updates))
            self._updates = []
        return reduce(np.add, self._by_shard.ask(_histograms))

    def scanner(self, candidates: Candidates, criterion: StumpCriterion) -> HostScanner:
        return HostScanner(self.histograms, candidates, criterion)


def _weigh(shard: Shard, edges: Edges, units: Floats) -> Weights:
    return weigh_against_rest(*bin_by_class(shard, edges), units)


def _reweight(weights: Weights, updates: list[Update]) -> None:
    for update in updates:
        weights.reweight(*update)


def _histograms(weights: Weights) -> Integers:
    return weights.histograms()
