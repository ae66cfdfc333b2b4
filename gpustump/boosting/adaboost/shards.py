"""The rows' weights, in one shard or in many. Histograms from several shards add up."""

from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from gpustump.backends.interface import Candidates, StumpCriterion, Weights
from gpustump.backends.numpy.scanner import HostScanner
from gpustump.backends.shard import Shard, Shards
from gpustump.boosting.adaboost.start import weigh_against_rest
from gpustump.boosting.by_class import bin_by_class
from gpustump.data.arrays import Floats, Integers
from gpustump.data.edges import Edges


class Update(NamedTuple):
    """The arguments of `Weights.reweight`."""

    booster: int
    feature: int
    factors: Floats


def weigh_shards(shards: Shards, edges: Edges, units: Floats) -> Weights:
    """Bin each shard's rows, and start the boosters on them."""
    shards.tell(partial(_weigh, edges=edges, units=units))
    return ClusterWeights(shards) if shards.local is None else shards.local.state


class ClusterWeights:
    """A round is one call to each shard: every booster's update goes out, and histograms return."""

    def __init__(self, shards: Shards) -> None:
        self._shards = shards
        self._updates: list[Update] = []

    def reweight(self, booster: int, feature: int, factors: Floats) -> None:
        self._updates.append(Update(booster, feature, factors))

    def histograms(self) -> Integers:
        if self._updates:
            self._shards.tell(partial(_reweight, updates=self._updates))
            self._updates = []
        parts = self._shards.ask(_histograms)
        return reduce(np.add, (part for part in parts if part is not None))

    def scanner(self, candidates: Candidates, criterion: StumpCriterion) -> HostScanner:
        return HostScanner(self.histograms, candidates, criterion)


def _weigh(shard: Shard, edges: Edges, units: Floats) -> None:
    if shard.training_partitions():
        shard.state = weigh_against_rest(*bin_by_class(shard, edges), units)


def _reweight(shard: Shard, updates: list[Update]) -> None:
    if shard.state is not None:
        for update in updates:
            shard.state.reweight(*update)


def _histograms(shard: Shard) -> Integers | None:
    return None if shard.state is None else shard.state.histograms()
