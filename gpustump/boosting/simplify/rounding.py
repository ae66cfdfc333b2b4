"""Moving each cut to the roundest value that parts the rows nearly as well."""

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import chain

import numpy as np

from gpustump.boosting.simplify.divisions import Division, ordinary_cells, shape_of, sum_by_cell
from gpustump.boosting.simplify.merging import Limits, gains_of
from gpustump.boosting.simplify.round_numbers import round_values_near
from gpustump.boosting.simplify.rows import Rows
from gpustump.data.arrays import Floats
from gpustump.data.columns import Unit
from gpustump.data.vocabulary import to_float32

# Rounding may cost a part of a line's lowest price, but between these shares of the cut's own gain.
_OF_PRICE = 1.0
_TOLERANCES = 0.02, 0.2


class Rounder:
    """Rounds the cuts of one term. Its lines stay large enough, and become no more."""

    def __init__(
        self,
        divisions: Sequence[Division],
        rows: Rows,
        sample: Rows,
        derivatives: tuple[Floats, Floats],
        limits: Limits,
    ) -> None:
        """`derivatives` are the sample's, of what the other terms leave."""
        self.divisions = list(divisions)
        self._rows, self._sample = rows, sample
        self._derivatives, self._limits = derivatives, limits

    def round_axis(self, axis: int, unit: Unit, shared: Collection[float]) -> None:
        """Round one feature's cuts. Those `shared` with its other terms are tried first."""
        for place in range(self.divisions[axis].n_ordinary - 1):
            self._round_cut(axis, place, unit, shared)

    def _round_cut(self, axis: int, place: int, unit: Unit, shared: Collection[float]) -> None:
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
        tolerance = np.clip(self._limits.price * _OF_PRICE, *(own_gain * np.array(_TOLERANCES)))
        least_gain = gain - tolerance
        for values in _untried(chain([tuple(shared)], round_values_near(cut, unit))):
            inside = [x for x in values if low < x < high and self._is_safe(division.feature, x)]
            gains = {value: self._gain(moved_to(value)) for value in inside}
            for value in sorted(inside, key=gains.__getitem__, reverse=True):
                if gains[value] >= least_gain and self._fits(moved_to(value)):
                    self.divisions = moved_to(value)
                    return

    def _is_safe(self, feature: int, cut: float) -> bool:
        """A float32 that prints as the cut, such as 0.3, must not lie above it."""
        twin = to_float32(cut)
        return twin <= cut or not (self._sample.columns[feature] == np.float64(twin)).any()

    def _gain(self, divisions: Sequence[Division]) -> float:
        cells, n_cells = self._sample.cells(divisions), math.prod(shape_of(divisions))
        sums = (sum_by_cell(cells, values, n_cells) for values in self._derivatives)
        return float(gains_of(*sums).sum())

    def _fits(self, divisions: Sequence[Division]) -> bool:
        shape = shape_of(divisions)
        sizes = np.bincount(self._rows.cells(divisions), self._rows.weights, math.prod(shape))
        smallest = sizes.reshape(shape)[ordinary_cells(divisions)].min()
        is_short = np.count_nonzero(sizes) <= self._limits.max_lines
        return bool(is_short and smallest >= self._limits.min_size)


def _untried(scales: Iterator[tuple[float, ...]]) -> Iterator[list[float]]:
    tried: set[float] = set()
    for values in scales:
        yield sorted(set(values) - tried)
        tried.update(values)
