"""The layout of row weights and of a round's instructions, shared by the backends."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpustump.backends.seam import Span
from gpustump.binning.edges import MAX_BINS
from gpustump.inputs.arrays import Array, Floats, Integers, starts_of

IDLE = -1
"""In place of a feature: this booster's weights stay as they are."""

FILL = -2
"""In place of a feature: every row is new to the histogram, and takes its label's first factor."""

PLAN = np.dtype([("factors", "f8", (2, MAX_BINS)), ("scales", "f8", 2), ("feature", "i8")])
"""What one booster is to do in a round. `struct Plan` in plan.cuh mirrors it."""

REPORT = np.dtype(
    [("leader", "i8"), ("histogram", "i8", (2, MAX_BINS)), ("costs", "f8", 2 * MAX_BINS)]
)
"""A booster's cheapest feature, as a GPU reports it. `struct Report` in scan.cu mirrors it."""


class Plans:
    """Each booster's next update, in memory that the kernels read. The first fills the histograms.

    The three arrays are the fields of a `PLAN`, with a row for each booster.
    """

    def __init__(self, factors: Floats, scales: Floats, features: Integers, units: Floats) -> None:
        self.factors, self.scales, self.features = factors, scales, features
        self.factors[:] = units[:, :, None]
        self.features[:] = FILL

    def is_waiting(self, booster: int) -> bool:
        """Whether the booster has an update, which must be applied before it is given another."""
        return self.features.item(booster) != IDLE

    def reweight(self, booster: int, feature: int, factors: Floats) -> None:
        """Note an update for the next launch."""
        self.factors[booster, :, : factors.shape[1]] = factors
        self.features[booster] = feature

    def clear(self) -> None:
        """Mark the updates as done."""
        self.features.fill(IDLE)


def lay_out_weights(
    xp: Any, spans: Sequence[Span], weights: Array | None
) -> tuple[Array, Integers]:
    """Every booster's own copy of its rows' weights, end to end, and a table to find them by.

    The table has a row per booster: its span, then the number to add to a row to get its weight's
    index. `struct Span` in plan.cuh mirrors it.
    """
    starts = starts_of([span.stop - span.start for span in spans])
    table = np.column_stack((spans, starts[:-1] - [span.start for span in spans]))
    if weights is None:
        return xp.ones(int(starts[-1])), table
    return xp.concatenate([weights[span.start : span.stop] for span in spans]), table
