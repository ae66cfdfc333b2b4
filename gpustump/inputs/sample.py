"""The bounded samples from which bin edges and probabilities are fitted."""

import math
from functools import cache

import numpy as np

from gpustump.inputs.arrays import Floats, Integers, starts_of

SAMPLE_ROWS = 2**15

_LOWEST_PRICE = 5e-324


def spread(n_rows: int, size: int) -> Integers:
    """Up to `size` distinct rising rows, one from each equal stretch. Always the same ones."""
    if n_rows <= size:
        return np.arange(n_rows)
    stretches = np.arange(size + 1) * n_rows // size
    return stretches[:-1] + (_jitter()[:size] * np.diff(stretches)).astype(np.int64)


def ticket_price(n_rows: int, total_weight: float, size: int) -> float:
    """The weight that earns a row one more ticket, in a draw of `size` among these rows."""
    return max(2 * (total_weight / n_rows), _LOWEST_PRICE) if n_rows > size else math.inf


class Tickets:
    """Rows hold consecutive tickets, and a sample is a `spread` of those.

    Every row has one, and a heavy row more, each standing for an equal part of its weight. So a
    sample misses neither a few rows that hold most of the weight nor the many that hold little.
    A row's tickets depend only on its weight, so the parts of a table can count their own.
    """

    def __init__(self, weights: Floats | None, prices: Floats | float) -> None:
        self.weights = weights
        self._starts = None
        if weights is not None and (weights >= prices).any():
            self._starts = starts_of(1 + (weights / prices).astype(np.int64))

    def before(self, places: Integers) -> Integers:
        """How many tickets the rows before each of these places hold."""
        return places if self._starts is None else self._starts[places]

    def holders(self, tickets: Integers) -> tuple[Integers, Floats | None]:
        """The place of each ticket's row, and the weight that the ticket stands for."""
        if self.weights is None:
            return tickets, None
        if self._starts is None:
            return tickets, self.weights[tickets]
        places = self._starts.searchsorted(tickets, "right") - 1
        return places, self.weights[places] / (self._starts[places + 1] - self._starts[places])


@cache
def _jitter() -> Floats:
    """Evenly spaced rows would see only one phase of a periodic table."""
    return np.random.default_rng(0).random(SAMPLE_ROWS)
