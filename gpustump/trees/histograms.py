"""The histograms of many nodes of a tree, arranged so that one search serves them all."""

from dataclasses import dataclass

import numpy as np

from gpustump.data.arrays import Flags, Integers


@dataclass(frozen=True, eq=False)
class Histograms:
    """A histogram for each node and each feature that varies in it, end to end.

    Deep nodes have few rows, so what they lack is left out. A histogram has a cell for each bin
    that its node occupies, and then one for missing values. A node lists only its own classes, and
    a class's place in that list is its rank. Shorter lists are filled out with no weight.
    """

    classes: Integers  # (ranks, nodes)
    totals: Integers  # (ranks, nodes), of stored weights
    nodes: Integers  # (histograms,), rising
    features: Integers  # (histograms,), rising within a node
    offsets: Integers  # where each histogram starts among the cells, then their number
    bins: Integers  # (cells,), within the feature
    sums: Integers  # (ranks, cells), of stored weights

    @classmethod
    def of(cls, classes: Integers, sums: Integers, table_offsets: Integers) -> "Histograms":
        """From the stored weights in all the table's bins, (ranks, nodes, bins)."""
        n_ranks, _, n_bins = sums.shape
        feature_of_bin = np.arange(len(table_offsets) - 1).repeat(np.diff(table_offsets))
        missing_bin_of_bin = table_offsets[feature_of_bin + 1] - 1
        totals = sums[:, :, : table_offsets[1]].sum(axis=2)

        # A bin that holds all of a node's rows belongs to a feature that does not vary.
        kept = sums.any(axis=0) & (sums != totals[:, :, None]).any(axis=0)
        nodes, bins = _where(kept)
        kept[nodes, missing_bin_of_bin.take(bins)] = True

        nodes, bins = _where(kept)
        kept_sums = sums.reshape(n_ranks, -1).take(nodes * n_bins + bins, axis=1)
        last_cells = np.flatnonzero(bins == missing_bin_of_bin.take(bins))
        features = feature_of_bin.take(bins)
        return cls(
            classes,
            totals,
            nodes[last_cells],
            features[last_cells],
            offsets=np.append(0, last_cells + 1),
            bins=bins - table_offsets.take(features),
            sums=kept_sums,
        )


def _where(flags: Flags) -> tuple[Integers, Integers]:
    """As `flags.nonzero()` in two dimensions, but several times as fast."""
    places = np.flatnonzero(flags)
    rows = places // flags.shape[1]
    return rows, places - rows * flags.shape[1]
