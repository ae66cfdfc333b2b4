"""What some rows show of one column. The surveys of a table's parts merge into the whole's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np

from gpustump.data.arrays import Array, Integers
from gpustump.data.categories import (
    Binning,
    Categories,
    Tally,
    learn_categories,
    refuse_numbers_as_text,
)
from gpustump.data.columns import (
    EXACT_INTEGERS,
    Column,
    Labelled,
    Numbers,
    Unit,
    as_labelled,
    common_unit,
)


@dataclass(frozen=True, eq=False)
class Survey:
    """A column of labels has a tally. One with nothing but missing values may have no unit."""

    unit: Unit | None
    tally: Tally | None = None
    merges_integers: bool = False  # Some distinct integers are equal as float64.

    @property
    def is_blank(self) -> bool:
        """Whether these rows could be part of a column of any kind."""
        return self.unit is None and (self.tally is None or len(self.tally.labels) == 0)

    def categories(self, name: str | int, binning: Binning) -> Categories | None:
        """The column's categories, unless it holds numbers."""
        if self.tally is None:
            return None
        if not self.tally.declared:
            refuse_numbers_as_text(self.tally, name)
        return learn_categories(self.tally, binning)


def survey_column(
    column: Column, rows: Integers | None, listed: bool, mixed: bool = False
) -> tuple[Survey, Column]:
    """Survey `rows` (None for all), and return the column too: as labels, if it has categories.

    Numbers are labels if the column is `listed` as categorical, or is `mixed` with text elsewhere.
    """
    if isinstance(column, Labelled):
        unit = common_unit(column.labels)
    else:
        unit = None if column.unit == "number" and _is_all_missing(column.values) else column.unit
        if not (listed or mixed):
            return Survey(unit, None, _merges_integers(column)), column
        column = as_labelled(column)
    tally = Tally.of(replace(column, declared=True) if listed else column, rows)
    return Survey(unit, tally), column


def is_mixed(surveys: Sequence[Survey]) -> bool:
    """Whether the parts of a column hold different kinds of cell, which makes them all labels."""
    kinds = {"labels" if survey.tally else survey.unit for survey in surveys if not survey.is_blank}
    return len(kinds) > 1


def merge_surveys(surveys: Sequence[Survey], starts: Sequence[int], name: str | int) -> Survey:
    """The survey of a column whose parts begin at these rows, and are not mixed."""
    units = {survey.unit for survey in surveys if not survey.is_blank}
    tallies = {start: s.tally for start, s in zip(starts, surveys, strict=True) if s.tally}
    return Survey(
        units.pop() if len(units) == 1 else None,
        Tally.merge(tallies, name) if tallies else None,
        any(survey.merges_integers for survey in surveys),
    )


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
