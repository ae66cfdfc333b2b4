"""What some rows show of one column. The summaries of a table's parts merge into the whole's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np

from gpustump.data.arrays import Array
from gpustump.data.columns import (
    EXACT_INTEGERS,
    Column,
    Labelled,
    Numbers,
    Unit,
    as_labelled,
    common_unit,
    zones_in,
)
from gpustump.data.dates import is_gap_mark, read_date
from gpustump.data.label_counts import LabelCounts
from gpustump.data.lookalikes import refuse_broken_dates, refuse_numbers_as_text
from gpustump.data.outcomes import Outcomes
from gpustump.data.source import Source
from gpustump.data.table import ArrayTable, SparseTable
from gpustump.data.zones import Zones, refuse_mixed_zones, zones_of


@dataclass(frozen=True, eq=False)
class ColumnSummary:
    """A column of labels has counts. One with nothing but missing values may have no unit."""

    unit: Unit | None
    counts: LabelCounts | None = None
    merges_integers: bool = False  # Some distinct integers are equal as float64.
    zones: Zones = frozenset()
    has_text_dates: bool = False

    @property
    def is_blank(self) -> bool:
        """Whether these rows could be part of a column of any kind."""
        return self.unit is None and (self.counts is None or len(self.counts.labels) == 0)

    def concluded(self, name: str | int) -> "ColumnSummary":
        """The summary of a whole column, once it is decided whether its text is dates or labels."""
        if self.counts is None:
            refuse_mixed_zones(self.zones, name)
            return self
        if self.counts.declared:
            return self
        if dates := _all_dates(self.counts):
            return ColumnSummary("date", zones=zones_of(dates), has_text_dates=True).concluded(name)
        refuse_numbers_as_text(self.counts, name)
        refuse_broken_dates(self.counts, name)
        return self


def summarise_column(
    column: Column, outcomes: Outcomes, listed: bool, mixed: bool = False
) -> tuple[ColumnSummary, Column]:
    """Summarise the training rows, and return the column too: as labels, if it has categories.

    Numbers are labels if the column is `listed` as categorical, or is `mixed` with text elsewhere.
    """
    if isinstance(column, Labelled):
        unit = common_unit(column.labels)
    else:
        unit = None if column.unit == "number" and _is_all_missing(column.values) else column.unit
    zones = zones_in(column) if unit == "date" else frozenset()
    if isinstance(column, Numbers):
        if not (listed or mixed):
            return ColumnSummary(unit, None, _merges_integers(column), zones), column
        column = as_labelled(column)
    tally = LabelCounts.of(replace(column, declared=True) if listed else column, outcomes)
    return ColumnSummary(unit, tally, zones=zones), column


def _all_dates(tally: LabelCounts) -> list[object]:
    """The labels of the training rows as dates, or nothing if one is neither a date nor a gap."""
    dates = []
    for place in np.flatnonzero(tally.counts).tolist():
        if (date := read_date(tally.labels[place])) is not None:
            dates.append(date)
        elif not is_gap_mark(tally.labels[place]):
            return []
    return dates


def is_mixed(summaries: Sequence[ColumnSummary]) -> bool:
    """Whether the parts of a column hold different kinds of cell, which makes them all labels."""
    kinds = {
        "labels" if summary.counts else summary.unit
        for summary in summaries
        if not summary.is_blank
    }
    return len(kinds) > 1


def merge_summaries(
    summaries: Sequence[ColumnSummary], starts: Sequence[int], name: str | int
) -> ColumnSummary:
    """The summary of a column whose parts begin at these rows, and are not mixed."""
    if len(summaries) == 1:
        return summaries[0]
    units = {summary.unit for summary in summaries if not summary.is_blank}
    tallies = {start: s.counts for start, s in zip(starts, summaries, strict=True) if s.counts}
    return ColumnSummary(
        units.pop() if len(units) == 1 else None,
        LabelCounts.merge(tallies, name) if tallies else None,
        any(summary.merges_integers for summary in summaries),
        frozenset(zone for summary in summaries for zone in summary.zones),
    )


def columns_to_summarise(source: Source, listed: set[int]) -> Sequence[int]:
    """The columns that may hold anything but numbers which float64 tells apart."""
    table = source.table
    if isinstance(table, SparseTable):
        if listed:
            raise ValueError(
                "categorical_features cannot apply to a sparse matrix, which holds only numbers; "
                "one-hot encode those columns, or pass a dense table"
            )
        data, features = table.matrix.data, table.matrix.indices
        return np.unique(features[np.abs(data) > EXACT_INTEGERS]).tolist() if is_huge(data) else []
    if isinstance(table, ArrayTable) and not is_huge(table.array):
        return sorted(listed)
    return range(source.n_features)


def is_huge(values: Array) -> bool:
    """Whether some of these are integers that float64 may round."""
    if values.dtype.kind not in "iu" or values.dtype.itemsize < 8 or values.size == 0:
        return False
    return max(int(values.max()), -int(values.min())) > EXACT_INTEGERS


def _is_all_missing(values: Array) -> bool:
    return values.dtype.kind == "f" and bool(np.isnan(values[0])) and bool(np.isnan(values).all())


def _merges_integers(column: Numbers) -> bool:
    if column.exact is not None:
        distinct = np.array([x for x in column.exact.labels if isinstance(x, Integral)], object)
    elif is_huge(column.values):
        distinct = np.unique(column.values)
    else:
        return False
    return len(np.unique(distinct.astype(np.float64))) < len(distinct)
