"""The cluster as the driver sees it: training rows, and weights whose histograms add up."""

from functools import partial, reduce

import numpy as np

from gpustump.backends.interface import Candidates, Criterion
from gpustump.backends.numpy.scanner import HostScanner
from gpustump.boosting.start import check_histogram_size
from gpustump.cluster.rows import ClusterRows
from gpustump.cluster.shard import Shard, Update
from gpustump.cluster.shards import Shards
from gpustump.data.arrays import Floats, Integers, ParallelMap
from gpustump.data.categories import Binning


class ClusterTraining:
    """Rows whose columns and edges are known. Each worker bins its own as they are weighed."""

    def __init__(
        self,
        rows: ClusterRows,
        binning: Binning,
        parallel: ParallelMap,
        backend: str,
        n_rounds: int,
    ) -> None:
        rows.group_for_training()
        self.census, self.sample = rows.census, rows.sample
        self.schema = rows.learn_schema(binning)
        rows.encode(self.schema)
        self.edges = rows.find_edges(self.schema, binning.max_bins, parallel)
        check_histogram_size(self.edges, len(self.census.classes))
        self.backend = backend
        self._shards, self._n_rounds = rows.shards, n_rounds

    def weigh(self, units: Floats) -> "ClusterWeights":
        """Start the boosters. `backend` then names the one that most of the shards are using."""
        step = partial(Shard.weigh, schema=self.schema, edges=self.edges, units=units)
        self._shards.tell(partial(step, name=self.backend, rounds=self._n_rounds))
        names = sorted(filter(None, self._shards.ask(Shard.backend)))
        self.backend = max(names, key=names.count)
        return ClusterWeights(self._shards)


class ClusterWeights:
    """A round is one call to each shard: every booster's update goes out, and histograms return."""

    def __init__(self, shards: Shards) -> None:
        self._shards = shards
        self._updates: list[Update] = []

    def reweight(self, booster: int, feature: int, factors: Floats) -> None:
        self._updates.append(Update(booster, feature, factors))

    def histograms(self) -> Integers:
        if self._updates:
            self._shards.tell(partial(Shard.reweight, updates=self._updates))
            self._updates = []
        parts = self._shards.ask(Shard.histograms)
        return reduce(np.add, (part for part in parts if part is not None))

    def scanner(self, candidates: Candidates, criterion: Criterion) -> HostScanner:
        return HostScanner(self.histograms, candidates, criterion)
