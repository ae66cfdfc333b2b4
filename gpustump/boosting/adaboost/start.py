"""The boosters before their first round: their rows' weights, and the histograms of those."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpustump.backends.interface import Bins, Span, Weights
from gpustump.boosting.adaboost.factors import unit_for
from gpustump.boosting.by_class import RowsByClass
from gpustump.data.arrays import Floats, Integers
from gpustump.data.labels import scored_classes
from gpustump.data.totals import ClassTotals


def weigh_against_rest(rows: RowsByClass, bins: Bins, units: Floats) -> Weights:
    """Start a booster for each scored class, against the rest."""
    bounds = rows.bounds.tolist()
    codes = scored_classes(len(rows.classes))
    spans = [Span(0, bounds[code], bounds[code + 1], bounds[-1]) for code in codes]
    return bins.weigh(spans, rows.weights, units)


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
