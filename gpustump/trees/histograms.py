"""The histograms of many nodes of a tree, arranged so that one scan serves them all."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from gpustump.data.arrays import Flags, Integers, starts_of

ClassSums: TypeAlias = dict[int, Integers]
"""A node's stored weight in every bin, for each class that it has, in order."""


@dataclass(frozen=True, eq=False)
class Strip:
    """Several nodes' histograms end to end, as if they were more features of one table.

    A feature has only the bins that its node occupies, and then its bin for missing values.
    """

    classes: Integers  # (classes, nodes), as in Histograms
    totals: Integers  # (classes, nodes)
    nodes: Integers  # of each feature, rising
    features: Integers  # their numbers in the table
    offsets: Integers  # where each feature starts among the cells, then their number
    bins: Integers  # of each cell, within its feature
    sums: Integers  # (classes, cells)

    def only(self, wanted: Flags) -> "Strip":
        """Some of the features."""
        n_cells = np.diff(self.offsets)
        cells = np.flatnonzero(wanted.repeat(n_cells))
        kept = self.nodes[wanted], self.features[wanted], starts_of(n_cells[wanted])
        return Strip(self.classes, self.totals, *kept, self.bins[cells], self.sums.take(cells, 1))


@dataclass(frozen=True, eq=False)
class Histograms:
    """The stored weights of some nodes, each of which lists only the classes that it has.

    Shorter lists are filled out with class 0 and no weight.
    """

    offsets: Integers  # as in Edges
    feature_of_bin: Integers
    classes: Integers  # (classes, nodes)
    sums: Integers  # (classes, nodes, bins)

    def for_nodes(self, nodes: Sequence[ClassSums]) -> "Histograms":
        """Those of other nodes of the same tree."""
        classes = np.zeros((max(map(len, nodes)), len(nodes)), np.int64)
        sums = np.zeros((*classes.shape, self.offsets[-1]), np.int64)
        for node, by_class in enumerate(nodes):
            for rank, own in enumerate(by_class.items()):
                classes[rank, node], sums[rank, node] = own
        return replace(self, classes=classes, sums=sums)

    def narrowed(self) -> Strip:
        """Without the bins and features that play no part in a split."""
        classes, sums, missing_bins = self.classes, self.sums, self.offsets[1:] - 1
        totals = sums[:, :, : self.offsets[1]].sum(axis=2)
        # A bin that holds all of a node's rows belongs to a feature that cannot split it.
        kept = sums.any(axis=0) & (sums != totals[:, :, None]).any(axis=0)
        nodes, bins = _where(kept)
        kept[nodes, missing_bins.take(self.feature_of_bin.take(bins))] = True

        nodes, bins = _where(kept)
        sums = sums.reshape(len(sums), -1).take(nodes * kept.shape[1] + bins, axis=1)
        features = self.feature_of_bin.take(bins)
        lasts = np.flatnonzero(bins == missing_bins.take(features))
        offsets, bins = np.append(0, lasts + 1), bins - self.offsets.take(features)
        return Strip(classes, totals, nodes[lasts], features[lasts], offsets, bins, sums)


def _where(flags: Flags) -> tuple[Integers, Integers]:
    """As `flags.nonzero()` in two dimensions, but several times as fast."""
    places = np.flatnonzero(flags)
    rows = places // flags.shape[1]
    return rows, places - rows * flags.shape[1]
