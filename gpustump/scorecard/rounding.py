"""Moving each cut to the roundest value that parts the rows nearly as well."""

import math
from collections.abc import Iterator, Sequence
from decimal import Decimal

import numpy as np

from gpustump.binning.own_bins import edge_at
from gpustump.inputs.arrays import Floats
from gpustump.inputs.columns import Unit
from gpustump.scorecard.divisions import Division, ordinary_cells, shape_of, sum_by_cell
from gpustump.scorecard.merging import RunLimits, gains_of
from gpustump.scorecard.rows import RefitRows

_DAY = 86_400
_CLOCK_STEPS = _DAY, 3600, 60
_LATEST_DATE = 2e11  # seconds, in the ninth millennium
_DIGITS = 17

# Rounding may cost a line's lowest price, but between these shares of the cut's own gain.
_TOLERANCES = 0.02, 0.2
_DRIFT = 0.05  # the share of its rows that a line for a rare class may gain or lose


class Rounder:
    """Rounds the cuts of one term. Its lines stay large enough, and become no more."""

    def __init__(
        self,
        divisions: Sequence[Division],
        rows: RefitRows,
        sizes: Floats,
        sample: RefitRows,
        derivatives: tuple[Floats, Floats],
        limits: RunLimits,
    ) -> None:
        """`sizes` are the rows'. `derivatives` are the sample's, of what the other terms leave."""
        self.divisions = list(divisions)
        self._rows, self._sizes, self._sample = rows, sizes, sample
        self._derivatives, self._limits = derivatives, limits
        self._first_sizes = self._measure(divisions)

    def round_axis(self, axis: int) -> None:
        """Round one feature's cuts."""
        for place in range(self.divisions[axis].n_ordinary - 1):
            self._round_cut(axis, place)

    def _round_cut(self, axis: int, place: int) -> None:
        division = self.divisions[axis]
        assert division.cuts is not None
        low, cut, high = [-math.inf, *division.cuts.tolist(), math.inf][place : place + 3]
        if cut == -math.inf:
            return

        def moved_to(*values: float) -> list[Division]:
            assert division.cuts is not None
            cuts = np.concatenate([division.cuts[:place], values, division.cuts[place + 1 :]])
            return [own.with_cuts(cuts) if own is division else own for own in self.divisions]

        gain = self._gain(self.divisions)
        own_gain = max(gain - self._gain(moved_to()), 0)
        tolerance = np.clip(self._limits.price, *(own_gain * np.array(_TOLERANCES)))
        least_gain = gain - tolerance
        unit = division.schema.units.get(division.feature, "number")
        for values in _untried(_round_values_near(cut, unit)):
            edges = (edge_at(division.schema, division.feature, value) for value in values)
            inside = [edge for edge in edges if low < edge < high]
            gains = {value: self._gain(moved_to(value)) for value in inside}
            for value in sorted(inside, key=gains.__getitem__, reverse=True):
                if gains[value] >= least_gain and self._fits(moved_to(value)):
                    self.divisions = moved_to(value)
                    return

    def _gain(self, divisions: Sequence[Division]) -> float:
        cells, n_cells = self._sample.cells(divisions), math.prod(shape_of(divisions))
        sums = (sum_by_cell(cells, values, n_cells) for values in self._derivatives)
        return float(gains_of(*sums).sum())

    def _fits(self, divisions: Sequence[Division]) -> bool:
        sizes = self._measure(divisions)
        if np.count_nonzero(sizes[0]) > self._limits.max_lines:
            return False
        cells = slice(None), *ordinary_cells(divisions)
        before, after = self._first_sizes[cells], sizes[cells]
        # The gain hardly counts rows that the model is sure of, as it may be around a rare class.
        is_small = before[0] < 1
        is_steady = np.allclose(after[0][is_small], before[0][is_small], rtol=_DRIFT)
        return is_steady and bool((after.max(axis=0)[before[0] > 0] >= 1).all())

    def _measure(self, divisions: Sequence[Division]) -> Floats:
        """(measures, lines...): the size of each line."""
        shape = shape_of(divisions)
        sizes = sum_by_cell(self._rows.cells(divisions), self._sizes, math.prod(shape))
        return sizes.reshape(-1, *shape)


def _round_values_near(value: float, unit: Unit) -> Iterator[tuple[float, ...]]:
    """The neighbours of a value on ever finer scales, such as 0 and 100, 50, 30 and 40, 35..."""
    if unit == "date" and abs(value) < _LATEST_DATE:
        for period in ("Y", "M"):
            first = np.datetime64(math.floor(value), "s").astype(f"M8[{period}]")
            yield tuple((first + np.arange(2)).astype("M8[s]").astype(np.float64).tolist())
    if unit == "duration":
        for days in _decimals_near(value / _DAY, finest=0):
            yield tuple(own * _DAY for own in days)
    if unit == "number":
        yield from _decimals_near(value)
        return
    for step in _CLOCK_STEPS:
        yield float(math.floor(value / step) * step), float(math.ceil(value / step) * step)
    yield from _decimals_near(value, coarsest=0)


def _decimals_near(
    value: float, coarsest: int | None = None, finest: int | None = None
) -> Iterator[tuple[float, ...]]:
    """On scales of 10^k and 5 x 10^(k-1), between these two powers of ten."""
    exact = Decimal(value)
    coarsest = exact.adjusted() + 1 if coarsest is None else coarsest
    finest = coarsest - _DIGITS if finest is None else finest
    steps = [Decimal(n).scaleb(power) for power in range(coarsest, finest - 1, -1) for n in (5, 1)]
    for step in steps[1:]:
        yield float(math.floor(exact / step) * step), float(math.ceil(exact / step) * step)


def _untried(scales: Iterator[tuple[float, ...]]) -> Iterator[list[float]]:
    tried: set[float] = set()
    for values in scales:
        yield sorted(set(values) - tried)
        tried.update(values)
