"""The rows that count, with their classes and weights."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustump.data.arrays import Floats, Integers, ParallelMap, as_array, starts_of, to_host
from gpustump.data.census import Census
from gpustump.data.labels import Labels
from gpustump.data.sample import SAMPLE_ROWS, Tickets, spread, ticket_price
from gpustump.data.table import Table, row_slices

_BLOCK_ROWS = 1 << 18
_LIGHTEST_SHARE = 1e-250  # of the heaviest weight; below this, scales would leave float64


def read_weights(sample_weight: Any, n_rows: int, name: str = "sample_weight") -> Floats | None:
    """Check the weights, and return them as float64."""
    if sample_weight is None:
        return None
    weights = read_some_weights(sample_weight, n_rows, name)
    with np.errstate(over="ignore"):
        check_total_weight(weights.sum(), name)
    return weights


def read_some_weights(sample_weight: Any, n_rows: int, name: str) -> Floats:
    """`read_weights` for a part of a table, whose weights may all be zero."""
    try:
        weights = to_host(as_array(sample_weight)).astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from error
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(
            f"{name} has shape {weights.shape}; expected one weight per row, ({n_rows},)"
        )
    if not (weights.min() >= 0 and weights.max() < np.inf):
        row = int(np.argmin((weights >= 0) & (weights < np.inf)))
        fault = "NaN" if np.isnan(weights[row]) else "negative" if weights[row] < 0 else "infinite"
        raise ValueError(f"{name} is {fault} at row {row}; weights must be finite and at least 0")
    return weights


def check_total_weight(total: float, name: str) -> None:
    """Raise unless the sum of all the rows' weights is one to divide by."""
    if total == 0:
        raise ValueError(f"{name} is zero for every row; at least one weight must be above zero")
    if total == np.inf:
        raise ValueError(f"the sum of {name} overflows; divide all the weights by a constant")


def _sort_by_class(
    codes: NDArray[Any], n_classes: int, each: Callable[..., Iterable[Any]]
) -> tuple[Integers, Integers]:
    """The rows in a stable order of class, a block at a time, and where each class starts."""
    blocks = row_slices(len(codes), 1, _BLOCK_ROWS)

    def count(block: slice) -> list[int] | Integers:
        if n_classes != 2:
            return np.bincount(codes[block], minlength=n_classes)
        n_second = int(np.count_nonzero(codes[block]))
        return [block.stop - block.start - n_second, n_second]

    starts = starts_of(np.transpose(list(each(count, blocks))).ravel())
    rows = np.empty(len(codes), np.int64)

    def place(index: int) -> None:
        block = blocks[index]
        firsts, stops = starts[index : -1 : len(blocks)], starts[index + 1 :: len(blocks)]
        if n_classes > 2:
            parts = np.split(codes[block].argsort(kind="stable"), (stops - firsts).cumsum()[:-1])
        else:  # Twice as quick as sorting.
            parts = [np.flatnonzero(codes[block] == code) for code in range(n_classes)]
        for part, first, stop in zip(parts, firsts.tolist(), stops.tolist(), strict=True):
            np.add(part, block.start, out=rows[first:stop])

    list(each(place, range(len(blocks))))
    return rows, starts[:: len(blocks)].copy()


def draw_by_class(census: Census, bounds: Integers) -> Integers:
    """A bounded sample that draws alike on every class, whose tickets start at `bounds`."""
    size, runs = class_sample_size(census), pairwise(bounds.tolist())
    return np.concatenate([start + spread(stop - start, size) for start, stop in runs])


def class_sample_size(census: Census) -> int:
    """The most rows that `draw_by_class` takes from one class."""
    return SAMPLE_ROWS // (1 if census.n_rows <= SAMPLE_ROWS else len(census.classes))


class Sample(NamedTuple):
    """A few rows on the host, weighted to stand for all. The table has just those, in order."""

    table: Table
    examples: "Examples"


@dataclass(frozen=True, eq=False)
class Examples:
    """Rows of a table, sorted by class: class c has `rows[bounds[c]:bounds[c + 1]]`."""

    classes: NDArray[Any]
    rows: Integers
    bounds: Integers
    weights: Floats | None  # beside `rows`; None if all are 1

    @classmethod
    def group(
        cls, labels: Labels, weights: Floats | None, parallel: ParallelMap | None = None
    ) -> "Examples":
        """Sort the rows by class, leaving out those of weight zero."""
        rows, bounds = _sort_by_class(labels.codes, len(labels.classes), parallel or map)
        examples = cls(labels.classes, rows, bounds, None if weights is None else weights[rows])
        if examples.weights is None or examples.weights.all():
            return examples
        return examples.select(np.flatnonzero(examples.weights))

    def select(self, places: Integers) -> "Examples":
        """The examples at these rising places."""
        weights = None if self.weights is None else self.weights[places]
        return Examples(self.classes, self.rows[places], places.searchsorted(self.bounds), weights)

    @cached_property
    def census(self) -> Census:
        """The rows and the weight of each class."""
        return Census.of(self.classes, self.bounds, self.weights)

    def for_training(self, whole: Census | None = None) -> "Examples":
        """Drop classes with no rows, and scale weights whose mean is below 1 up to that.

        If these are only some of the training rows, `whole` is the census of all.
        """
        whole = whole or self.census
        whole.require_two_classes()
        present = whole.sizes > 0
        weights, heaviest = self.weights, whole.heaviest
        if weights is not None:
            if (total := whole.total()) < whole.n_rows:
                weights, heaviest = weights / total * whole.n_rows, heaviest / total * whole.n_rows
            weights = np.maximum(weights, heaviest * _LIGHTEST_SHARE)
        bounds = starts_of(np.diff(self.bounds)[present])
        return Examples(self.classes[present], self.rows, bounds, weights)

    def in_table_order(self, n_rows: int) -> Integers | None:
        """The rising rows, or None if they are all of the table's."""
        return np.sort(self.rows, kind="stable") if len(self.rows) < n_rows else None

    def tickets_in_table_order(self, n_rows: int, whole: Census) -> Tickets:
        """For one draw among all the rows, whatever their class."""
        if self.weights is None:
            return Tickets(None, np.inf)
        weights = np.zeros(n_rows)
        weights[self.rows] = self.weights
        kept = weights if len(self.rows) == n_rows else weights[weights > 0]
        return Tickets(kept, ticket_price(whole.n_rows, whole.total(), SAMPLE_ROWS))

    def codes(self) -> Integers:
        """Each example's class."""
        return np.repeat(np.arange(len(self.classes)), np.diff(self.bounds))

    def class_weights(self) -> Floats:
        """Each class's total weight."""
        return self.census.class_weights()

    def tickets(self, whole: Census) -> Tickets:
        """For `draw_by_class` among all the rows, of which these may be only some."""
        if self.weights is None:
            return Tickets(None, np.inf)
        totals = zip(whole.sizes.tolist(), whole.class_weights().tolist(), strict=True)
        prices = [ticket_price(size, weight, class_sample_size(whole)) for size, weight in totals]
        return Tickets(self.weights, np.repeat(prices, np.diff(self.bounds)))

    def sample(self, table: Table) -> Sample:
        """The examples that `draw_by_class` picks, with their rows of the table."""
        tickets = self.tickets(self.census)
        places, weights = tickets.holders(draw_by_class(self.census, tickets.before(self.bounds)))
        sample = replace(self.select(places), weights=weights)
        return Sample(table.excerpt(sample.rows), sample.standing_for(self.census))

    def standing_for(self, whole: Census) -> "Examples":
        """These examples, weighted so that each class weighs what it does in the whole."""
        codes = self.codes()
        weights = whole.class_weights()[codes] / self.class_weights()[codes]
        if self.weights is not None:
            weights *= self.weights
        return Examples(self.classes, self.rows, self.bounds, weights)

    def hold_out(
        self, fraction: float, random: np.random.RandomState
    ) -> tuple["Examples", "Examples"]:
        """Split every class into training and validation rows. Each keeps a row to train on."""
        held = np.zeros(len(self.rows), bool)
        generator = np.random.default_rng(random.randint(2**31))
        for start, stop in pairwise(self.bounds.tolist()):
            size = min(max(1, round(fraction * (stop - start))), stop - start - 1)
            held[start + generator.choice(stop - start, size, replace=False, shuffle=False)] = True
        if not held.any():
            raise ValueError("there are too few rows to hold any out; set early_stopping=False")
        return self.select(np.flatnonzero(~held)), self.select(np.flatnonzero(held))
