"""The counts and outcomes of the training rows, which a model keeps for its scorecard.

They are those of the table's own rows, however boosting has tamed or divided them.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from gpustump.additive.losses import Loss
from gpustump.additive.scaling import (
    offsets_of,
    range_of,
    relative_exposures,
    values_of,
    weight_unit,
    weighted_mean,
)
from gpustump.binning.dataset import Dataset
from gpustump.inputs.arrays import Floats
from gpustump.inputs.partition import Partition
from gpustump.inputs.row_values import exposures_of
from gpustump.model.term import Sums


@dataclass(frozen=True)
class Outcomes:
    """Turns rows into whole numbers that the kernels add up exactly, and those sums back again."""

    n_classes: int
    weight_unit: float
    centre: float = 0.0  # y is counted as (y - centre) / scale
    scale: float = 1.0
    mean_exposure: float | None = None  # for a model of rates, as a share of the largest
    top_offset: float = 0.0

    @classmethod
    def of(cls, dataset: Dataset, loss: Loss) -> "Outcomes":
        """Units that suit all the rows."""
        n_classes, unit = len(dataset.totals.classes), weight_unit(dataset)
        if dataset.has_classes:
            return cls(n_classes, unit)
        top = range_of(dataset, offsets_of, "offset").high
        low, high = range_of(dataset, values_of, "y")
        centre = min(max(0.0, low), high)
        scale = weighted_mean(dataset, partial(_distances, centre=centre)) or 1.0
        if loss.link.name == "log" and dataset.fitted_with.has_any_offset:
            mean_exposure = weighted_mean(dataset, partial(relative_exposures, top=top))
            return cls(n_classes, unit, centre, scale, mean_exposure, top)
        return cls(n_classes, unit, centre, scale)

    def of_rows(self, partition: Partition) -> NDArray[np.float32]:
        """(outcomes, training rows): 1, each class's weight, and that times y and the exposure."""
        given = partition.in_training(partition.weights)
        ones = partition.xp.ones(partition.n_training_rows, np.float32)
        weights = np.ceil(self.weight_unit * (ones if given is None else given))
        codes = partition.in_training(partition.labels.codes)
        outcomes = [ones, *((codes == code) * weights for code in range(self.n_classes))]
        if partition.values is not None:
            outcomes.append(np.rint(weights * ((values_of(partition) - self.centre) / self.scale)))
        if self.mean_exposure is not None:
            exposures = relative_exposures(partition, self.top_offset)
            outcomes.append(np.rint(weights * (exposures / self.mean_exposure)))
        return np.vstack(outcomes, dtype=np.float32)

    def in_users_units(self, sums: Floats) -> Sums:
        """From the (outcomes, cells) sums of what `of_rows` gave."""
        n_rows, weighted = sums[0], sums[1:] / self.weight_unit
        if self.n_classes > 1:
            return Sums(n_rows, weighted, None, None)
        target_sums = weighted[1] * self.scale + weighted[0] * self.centre
        exposures = None
        if self.mean_exposure is not None:
            exposures = weighted[2] * self.mean_exposure * exposures_of(np.array(self.top_offset))
        return Sums(n_rows, weighted[:1], target_sums, exposures)


def _distances(partition: Partition, centre: float) -> Floats:
    return np.abs(values_of(partition) - centre)
