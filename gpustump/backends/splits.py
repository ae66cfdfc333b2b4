"""Choosing a split from the costs that a backend has measured. Ties are settled only here."""

from gpustump.backends.portable import Numbers, portable
from gpustump.backends.rows import Candidate, WeightedRows

TOLERANCE = 1e-12
"""Costs this close are tied, the total weight being 1."""


@portable
def best_split(rows: WeightedRows, booster: int, sums: Numbers, sizes: Numbers) -> Candidate:
    """Among costs within `TOLERANCE` of the lowest, the lowest feature's lowest threshold.

    Writes `sums` and `sizes` as `first_within` does. If no split is allowed, the cost is infinite.
    """
    return rows.first_within(booster, rows.lowest_cost(booster) + TOLERANCE, sums, sizes)
