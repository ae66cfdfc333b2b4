"""Which century a two-digit year is in. Nothing here depends on today's date.

A column's two-digit years are read as the hundred years from its `first_year`.
"""

from collections.abc import Collection

import numpy as np

from gpustump.inputs.arrays import Floats

REAL_YEARS = range(1901, 2100)  # Others, such as 1900 and 9999, are usually marks for "no date".

_USUAL_BREAK = 30  # Spreadsheets read 29 as 2029, and 30 as 1930.
_NARROWEST_BREAK = 5
_EARLIEST_MIDDLE = 1940


def choose_first_year(short_years: Collection[int]) -> int | None:
    """The first of 100 years with these in their middle, or None if they have no clear start.

    Two-digit years lie on a circle, and a wide gap in it parts the latest from the earliest.

    >>> choose_first_year(range(39, 100)), choose_first_year([98, 99, 0, 1, 2])
    (1919, 1950)
    """
    years = sorted(set(short_years))
    previous = [years[-1] - 100, *years[:-1]]
    gap_before = {year: year - before for year, before in zip(years, previous, strict=True)}
    earliest = max(years, key=lambda year: gap_before[year])
    if gap_before[earliest] < _NARROWEST_BREAK:
        return None
    # A few scattered years leave several wide gaps, and then the usual one is the likeliest.
    usual = next((year for year in years if year >= _USUAL_BREAK), years[0])
    if 2 * gap_before[usual] >= gap_before[earliest]:
        earliest = usual
    middle = earliest + (100 - gap_before[earliest]) // 2
    return _EARLIEST_MIDDLE + (middle - _EARLIEST_MIDDLE) % 100 - 50


def first_year_around(seconds: Floats) -> int | None:
    """The first of 100 years with these instants in their middle, or None if none hold them all."""
    instants = seconds[np.isfinite(seconds)].astype("datetime64[s]")
    years = instants.astype("datetime64[Y]").astype(int) + 1970
    real = [year for year in years.tolist() if year in REAL_YEARS]
    if not real or max(real) - min(real) > 100 - _NARROWEST_BREAK:
        return None
    return (min(real) + max(real)) // 2 - 50
