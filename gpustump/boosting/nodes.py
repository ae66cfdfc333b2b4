"""The choice of a split at one node of a tree, from the weight of each class in each bin."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpustump.backends.interface import Criterion
from gpustump.backends.numpy.scanner import HostScanner
from gpustump.boosting.candidates import admit
from gpustump.boosting.splits import TOLERANCE, Choice, SplitSearch
from gpustump.boosting.start import Binned, Start
from gpustump.data.arrays import Bytes, Flags, Floats, Integers
from gpustump.model.features import Features
from gpustump.model.stump import NO_BRANCH

_MANY_CELLS = 1 << 13  # Above this, it pays to drop the beaten features before breaking ties.


@dataclass(frozen=True, eq=False)
class Histogram:
    """A node's stored weights, over some of the table's classes, features and bins."""

    classes: Integers
    features: Integers
    offsets: Integers  # where each of `features` starts among `cells`, then their number
    cells: Integers  # places among the bins of all features
    sums: Integers  # (classes, cells)

    def within(self, sums: Integers) -> "Histogram":
        """The histogram of some of these rows, given their sums for every class and bin."""
        return replace(self, sums=sums.take(self.cells, axis=1).take(self.classes, axis=0))

    def narrowed(self, wanted: Flags | bool = True) -> "Histogram":
        """The wanted features, less the classes, bins and features that play no part in a split.

        So a small node is quick to scan, however many bins the table has.
        """
        starts, stops = self.offsets[:-1], self.offsets[1:]
        kept = np.logical_or.reduce(self.sums)
        varies = (np.add.reduceat(kept, starts) > 1) & wanted
        kept[stops - 1] = True  # A feature always ends with its bin for missing values.
        places = (kept & varies.repeat(stops - starts)).nonzero()[0]
        offsets = np.append(places.searchsorted(starts[varies]), len(places))
        present = self.sums[:, : stops[0]].any(axis=1)
        sums = self.sums.take(places, axis=1)[present]
        return Histogram(
            self.classes[present], self.features[varies], offsets, self.cells[places], sums
        )


class Division(NamedTuple):
    """A chosen split, in terms of all the table's bins and classes."""

    feature: int
    branch_of_bin: Bytes  # NO_BRANCH where the node's rows give no guidance
    counts: Floats  # (branches, classes)


class Ground:
    """What all the nodes of a tree share."""

    def __init__(self, binned: Binned, criterion: str, min_leaf: int | None) -> None:
        offsets = binned.edges.offsets
        start = Start.by_class(binned.bins, offsets, binned.examples)
        self.features = Features(binned.schema, binned.edges, start.counts())
        self.criterion = Criterion[criterion.upper()]
        self.min_leaf = min_leaf or 1
        self.nominal = binned.schema.nominal()
        self.units: Floats = start.units[:, 1]  # per class, the stored weight of one row
        classes, features = np.arange(len(self.units)), np.arange(len(self.nominal))
        sums = start.histograms[:, 1]
        self.root = Histogram(classes, features, offsets, np.arange(offsets[-1]), sums)


class NodeSearch:
    """The candidates at a node, whose narrowed histogram has at least one feature.

    Many splits err exactly as much as no split does, so those that tie by error are then
    compared by Gini impurity.
    """

    def __init__(self, ground: Ground, histogram: Histogram) -> None:
        self._ground = ground
        self._histogram = histogram
        self._units = ground.units[histogram.classes]
        self._sizes = (histogram.sums / self._units[:, None]).sum(axis=0)
        self._scales = (1 / (self._units * self._sizes[: histogram.offsets[1]].sum())).tolist()
        nominal = ground.nominal[histogram.features]
        candidates = admit(self._sizes, histogram.offsets, nominal, ground.min_leaf)
        self._search = SplitSearch(candidates, self._sizes)
        self._scanner, self.costs = self._scan(ground.criterion)

    def best(self) -> Division | None:
        """The best split of any feature, or None if there is no candidate."""
        lowest = self.costs.min()
        tied = self.costs <= lowest + TOLERANCE
        if len(self._sizes) > _MANY_CELLS and not tied.all():
            return NodeSearch(self._ground, self._histogram.narrowed(tied)).best()
        costs = self.break_ties(lowest)
        choice = self._search.best(self._scanner, 0, costs)
        return None if choice is None else self._widen(choice)

    def best_of(self, place: int) -> Division:
        """The best split of the histogram's feature at this place, which has a candidate."""
        histogram, costs = self._scanner.profile(0, place)
        return self._widen(self._search.choose(place, histogram, costs, costs.min() + TOLERANCE))

    def break_ties(self, lowest: Floats) -> Floats:
        """Keep the candidates that tie with `lowest`, and return each feature's least impurity.

        `lowest` is one cost, or one for each feature. Call this once, before any choice.
        """
        if self._ground.criterion == Criterion.GINI:
            return self.costs
        offsets = 2 * self._histogram.offsets
        limits = lowest.repeat(np.diff(offsets)) if lowest.ndim else lowest
        beaten = self._scanner.costs[0] > limits + TOLERANCE
        if np.count_nonzero(~beaten) == 1:
            return self.costs
        self._scanner, _ = self._scan(Criterion.GINI)
        self._scanner.costs[0, beaten] = np.inf
        return np.minimum.reduceat(self._scanner.costs[0], offsets[:-1])

    def _scan(self, criterion: Criterion) -> tuple[HostScanner, Floats]:
        sums = self._histogram.sums[None]
        scanner = HostScanner(sums.view, self._search.candidates, criterion)
        return scanner, scanner.scan([self._scales])[0]

    def _widen(self, choice: Choice) -> Division:
        histogram, features = self._histogram, self._ground.features
        place, narrow = choice.cut.feature, choice.cut.branch_of_bin
        feature = histogram.features.item(place)
        own, bins = slice(*histogram.offsets[place : place + 2]), features.edges.bins(feature)
        kept = histogram.cells[own] - bins.start
        table = np.full(bins.stop - bins.start, NO_BRANCH, np.uint8)
        if not self._ground.nominal[feature]:
            # Values that this node lacks follow the threshold. An unseen category cannot.
            n_values = len(table) - 1 - (feature in features.schema.categories)
            table[:n_values] = narrow[-2]
            table[: kept[:-1][narrow[:-1] == 0][-1] + 1] = 0
        table[kept] = np.where(self._sizes[own] > 0, narrow, NO_BRANCH)

        counts = np.zeros((len(choice.sums[0]), len(self._ground.units)))
        counts[:, histogram.classes] = np.array(choice.sums).T / self._units
        return Division(feature, table, counts)
