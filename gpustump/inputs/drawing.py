"""Drawing a sample of rows from a table's partitions, and bringing it to one place."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpustump.inputs.arrays import Floats, Integers, starts_of
from gpustump.inputs.partition import Partition
from gpustump.inputs.sample import Tickets
from gpustump.inputs.table import ArrayTable, Table


class TicketedRows(NamedTuple):
    """A partition's training rows in the order in which they hold tickets, divided into strata."""

    rows: Integers | None  # None for all, in the order of the table
    bounds: Integers  # of the strata
    tickets: Tickets


class DrawnRows(NamedTuple):
    """Rows on the host, in the order of their tickets. A heavy row may be there several times."""

    table: Table
    weights: Floats | None  # what each ticket stands for
    codes: NDArray[Any]
    values: Floats | None
    offset: Floats | None


Order: TypeAlias = Callable[[Partition], TicketedRows]


def draw_rows(
    ask_partitions: Callable[[Callable[[Partition], Any]], list[Any]],
    order: Order,
    choose: Callable[[Integers], Integers],
) -> DrawnRows:
    """The rows that hold some of a table's tickets.

    Tickets are numbered stratum by stratum, and within each partition by partition. `choose` is
    given the bounds of the strata in that numbering, and returns rising tickets.
    """
    numbers, counts = zip(*ask_partitions(partial(_count_tickets, order=order)), strict=True)
    sizes = np.column_stack(counts)  # (strata, partitions)
    drawn = choose(starts_of(sizes.sum(axis=1)))
    if len(numbers) == 1:
        return ask_partitions(partial(_holders, order=order, tickets={numbers[0]: drawn}))[0]

    # A run is one partition's tickets in one stratum. The partition numbers its own from zero.
    run_starts = starts_of(sizes.ravel())
    starts_in_partition = (sizes.cumsum(axis=0) - sizes).ravel()
    runs = run_starts.searchsorted(drawn, "right") - 1
    own_tickets = drawn - run_starts[runs] + starts_in_partition[runs]
    owners = np.take(numbers, runs % len(numbers))

    tickets = {number: own_tickets[owners == number] for number in np.unique(owners).tolist()}
    parts = ask_partitions(partial(_holders, order=order, tickets=tickets))
    in_ticket_order = owners.argsort(kind="stable").argsort()
    return _joined([part for part in parts if part is not None], in_ticket_order)


def _count_tickets(partition: Partition, order: Order) -> tuple[int, Integers]:
    ticketed = order(partition)
    return partition.number, np.diff(ticketed.tickets.before(ticketed.bounds))


def _holders(partition: Partition, order: Order, tickets: Mapping[int, Integers]) -> Any:
    if partition.number not in tickets:
        return None
    ticketed = order(partition)
    places, weights = ticketed.tickets.holders(tickets[partition.number])
    rows = places if ticketed.rows is None else ticketed.rows[places]
    values = None if partition.values is None else partition.values[rows]
    offset = None if partition.offset is None else partition.offset[rows]
    codes = partition.labels.codes[rows]
    return DrawnRows(partition.table.excerpt(rows), weights, codes, values, offset)


def _joined(parts: list[DrawnRows], order: Integers) -> DrawnRows:
    def join(arrays: Any) -> Any:
        return None if arrays[0] is None else np.concatenate(arrays)[order]

    tables, *others = zip(*parts, strict=True)
    blocks = [table.host_block(slice(0, table.n_rows)) for table in tables]
    return DrawnRows(ArrayTable(join(blocks)), *map(join, others))
