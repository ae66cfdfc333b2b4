"""How a term divides a feature's values into lines."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.data.arrays import Floats, Integers
from gpustump.data.categories import Categories
from gpustump.data.special import bins_of_codes, with_bins_for
from gpustump.model.editing_bins import bins_of_values


@dataclass(frozen=True, eq=False)
class Division:
    """The first `n_ordinary` lines hold ranges or categories, and may be merged.

    Each later line stands alone. It is for a special value, unseen categories, or missing values.
    """

    feature: int
    edges: Floats  # as a term holds them
    line_of_bin: Integers
    n_ordinary: int
    is_ordered: bool = True
    cuts: Floats | None = None  # between the ranges; None for categories
    codes: tuple[float, ...] = ()

    @classmethod
    def of_numbers(cls, feature: int, cuts: Floats, codes: tuple[float, ...]) -> "Division":
        """A line for each range between these cuts, and for each special value."""
        edges, n_ranges = with_bins_for(codes, cuts), len(cuts) + 1
        line_of_bin = np.append(cuts.searchsorted(edges), [len(cuts), n_ranges + len(codes)])
        line_of_bin[bins_of_codes(codes, edges)] = n_ranges + np.arange(len(codes))
        return cls(feature, edges, line_of_bin, n_ranges, cuts=cuts, codes=codes)

    @classmethod
    def of_categories(cls, feature: int, categories: Categories) -> "Division":
        """A line for each bin."""
        lines = np.arange(categories.n_bins + 2)
        return cls(feature, categories.edges(), lines, categories.n_bins, categories.ordered)

    @property
    def n_lines(self) -> int:
        """All the lines, including those that have no rows."""
        return int(self.line_of_bin[-1]) + 1

    def lines_of(self, values: NDArray[Any]) -> Integers:
        """The line of each value."""
        return self.line_of_bin.take(bins_of_values(self.edges, values))

    def renumbering(self, groups: Integers) -> Integers:
        """What each line becomes once ordinary line i has joined `groups[i]`."""
        return np.append(groups, groups.max() + 1 + np.arange(self.n_lines - self.n_ordinary))

    def merged(self, groups: Integers) -> "Division":
        """The division in which ordinary line i has joined `groups[i]`."""
        if self.cuts is not None:
            return self.with_cuts(self.cuts[np.diff(groups) != 0])
        line_of_bin = self.renumbering(groups)[self.line_of_bin]
        return replace(self, line_of_bin=line_of_bin, n_ordinary=int(groups.max()) + 1)

    def with_cuts(self, cuts: Floats) -> "Division":
        """The same feature of numbers, cut elsewhere."""
        return Division.of_numbers(self.feature, cuts, self.codes)


def shape_of(divisions: Sequence[Division]) -> tuple[int, ...]:
    """The lines along each axis of a term."""
    return tuple(division.n_lines for division in divisions)


def ordinary_cells(divisions: Sequence[Division]) -> tuple[slice, ...]:
    """The part of a term's table that has neither missing nor special values."""
    return tuple(slice(division.n_ordinary) for division in divisions)


def cells_of(lines: Sequence[NDArray[Any]], shape: tuple[int, ...]) -> Integers:
    """Each row's place in a term's flattened table, from its line on each axis."""
    first = lines[0].astype(np.intp, copy=False)
    return first if len(lines) == 1 else first * shape[1] + lines[1]


def sum_by_cell(cells: Integers, values: Floats, n_cells: int) -> Floats:
    """(outputs, cells) sums of (outputs, rows) values."""
    return np.array([np.bincount(cells, own, n_cells) for own in values])
