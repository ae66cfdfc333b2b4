"""Drawing a bounded sample of rows from a table's partitions, and bringing it to one place.

A heavy row is first divided into portions, and the sample is drawn evenly from all the portions.
So it misses neither a few rows that hold most of the weight nor the many that hold little.
"""

import math
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpustump.inputs.arrays import Array, Floats, Integers, moved, namespace, starts_of, to_host
from gpustump.inputs.partition import Partition
from gpustump.inputs.table import ArrayTable, Table

SAMPLE_ROWS = 2**15


class Portions:
    """Some rows, each divided into equal portions that weigh less than `limits`.

    Portions are numbered row by row. How many a row has depends only on its weight, so each
    partition can count its own.
    """

    def __init__(self, weights: Floats | None, limits: Floats | float) -> None:
        self.weights = weights
        self._starts = None
        if weights is not None and (weights >= limits).any():
            self._starts = starts_of(1 + (weights / limits).astype(np.int64))

    def before(self, places: Integers) -> Integers:
        """How many portions the rows before each of these places have."""
        return places if self._starts is None else to_host(self._starts[places])

    def locate(self, portions: Integers) -> tuple[Integers, Floats | None]:
        """The place of each portion's row, and the portion's weight."""
        if self.weights is None:
            return portions, None
        if self._starts is None:
            return portions, self.weights[portions]
        portions = moved(portions, namespace(self._starts))
        places: Array = np.searchsorted(self._starts, portions, "right") - 1
        return places, self.weights[places] / (self._starts[places + 1] - self._starts[places])


class Strata(NamedTuple):
    """A partition's training rows, in groups that are each sampled on their own."""

    rows: Integers | None  # None for all, in the order of the table
    bounds: Integers  # where each stratum starts among `rows`, and where the last stops
    portions: Portions


class DrawnRows(NamedTuple):
    """Rows on the host, stratum by stratum. A heavy row may be there several times."""

    table: Table
    weights: Floats | None  # of each drawn portion
    codes: NDArray[Any]
    values: Floats | None
    offset: Floats | None


Stratify: TypeAlias = Callable[[Partition], Strata]


def draw_rows(
    ask_partitions: Callable[[Callable[[Partition], Any]], list[Any]],
    stratify: Stratify,
    choose: Callable[[Integers], Integers],
) -> DrawnRows:
    """The rows of some of a table's portions.

    Portions are numbered stratum by stratum, and within each partition by partition. `choose` is
    given the bounds of the strata in that numbering, and returns rising numbers.
    """
    numbers, counts = zip(*ask_partitions(partial(_count_portions, stratify)), strict=True)
    sizes = np.column_stack(counts)  # (strata, partitions)
    drawn = choose(starts_of(sizes.sum(axis=1)))
    if len(numbers) == 1:
        return ask_partitions(partial(_fetch, stratify, {numbers[0]: drawn}))[0]

    # A run is one partition's portions in one stratum. The partition numbers its own from zero.
    run_starts = starts_of(sizes.ravel())
    starts_in_partition = (sizes.cumsum(axis=0) - sizes).ravel()
    runs = run_starts.searchsorted(drawn, "right") - 1
    own_portions = drawn - run_starts[runs] + starts_in_partition[runs]
    owners = np.take(numbers, runs % len(numbers))

    wanted = {number: own_portions[owners == number] for number in np.unique(owners).tolist()}
    parts = ask_partitions(partial(_fetch, stratify, wanted))
    in_drawn_order = owners.argsort(kind="stable").argsort()
    return _joined([part for part in parts if part is not None], in_drawn_order)


def spread(n_rows: int, size: int) -> Integers:
    """Up to `size` distinct rising rows, one from each equal stretch. Always the same ones."""
    if n_rows <= size:
        return np.arange(n_rows)
    stretches = np.arange(size + 1) * n_rows // size
    return stretches[:-1] + (_jitter()[:size] * np.diff(stretches)).astype(np.int64)


def portion_limit(n_rows: int, total_weight: float, size: int) -> float:
    """The weight from which a row is divided, in a draw of `size` among these rows."""
    return max(2 * (total_weight / n_rows), math.ulp(0.0)) if n_rows > size else math.inf


@cache
def _jitter() -> Floats:
    """Evenly spaced rows would see only one phase of a periodic table."""
    return np.random.default_rng(0).random(SAMPLE_ROWS)


def _count_portions(stratify: Stratify, partition: Partition) -> tuple[int, Integers]:
    strata = stratify(partition)
    return partition.number, np.diff(strata.portions.before(strata.bounds))


def _fetch(
    stratify: Stratify, wanted: Mapping[int, Integers], partition: Partition
) -> DrawnRows | None:
    if partition.number not in wanted:
        return None
    strata = stratify(partition)
    places, weights = strata.portions.locate(wanted[partition.number])
    rows = to_host(places if strata.rows is None else strata.rows[places])

    def fetch(by_row: Any) -> Any:
        return None if by_row is None else to_host(by_row[rows])

    outcomes = map(fetch, (partition.labels.codes, partition.values, partition.offset))
    return DrawnRows(partition.table.excerpt(rows), moved(weights, np), *outcomes)


def _joined(parts: list[DrawnRows], order: Integers) -> DrawnRows:
    def join(arrays: Any) -> Any:
        return None if arrays[0] is None else np.concatenate(arrays)[order]

    tables, *others = zip(*parts, strict=True)
    blocks = [table.host_block(slice(0, table.n_rows)) for table in tables]
    return DrawnRows(ArrayTable(join(blocks)), *map(join, others))
