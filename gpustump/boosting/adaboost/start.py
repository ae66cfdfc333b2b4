"""The boosters before their first round: their rows' weights, and the histograms of those."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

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
class Start:
    """Boosters before their first round."""

    weights: Weights
    offsets: Integers
    units: Floats  # (boosters, 2): the stored weight of a row whose sample weight is 1
    histograms: Integers  # (boosters, 2, bins), as they are now

    @classmethod
    def one_against_rest(
        cls, totals: ClassTotals, offsets: Integers, weigh: Callable[[Floats], Weights]
    ) -> "Start":
        """A booster for each scored class. `weigh` starts them, given their units."""
        sums = totals.weights()
        units = _units([(np.delete(sums, c).sum(), sums[c]) for c in totals.scored_classes])
        weights = weigh(units)
        return cls(weights, offsets, units, weights.histograms())

    @classmethod
    def by_class(cls, bins: Bins, offsets: Integers, examples: RowsByClass) -> "Start":
        """A booster for each class that has only that class's rows, to count them."""
        spans = [
            Span(first, first, last, last) for first, last in pairwise(examples.bounds.tolist())
        ]
        units = _units([(1.0, total) for total in examples.totals().weights()])
        weights = bins.weigh(spans, examples.weights, units)
        return cls(weights, offsets, units, weights.histograms())

    def counts(self) -> Floats:
        """The sample weight of each class in each bin, (classes, bins)."""
        counts = self.histograms / self.units[:, :, None]
        return counts[0] if len(counts) == 1 else counts[:, 1].copy()

    def scales(self, booster: int) -> list[float]:
        """What makes one booster's stored weights sum to 1."""
        units = self.units[booster]
        total = (self.histograms[booster, :, : self.offsets[1]].sum(axis=1) / units).sum()
        return (1 / (units * total)).tolist()


def _units(label_totals: list[tuple[float, float]]) -> Floats:
    return np.array([[unit_for(total) for total in totals] for totals in label_totals])
