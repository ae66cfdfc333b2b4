"""Telling the user of categories that training did not have."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc

from gpustump.data.categories import Categories, Pool
from gpustump.data.columns import Labelled
from gpustump.data.warning import warn

_LEAST_RISE = 0.01  # in the pool's share of the rows, that is worth a word
_FALSE_ALARMS = 1e-7  # the chance of one, at most
_LONGEST_EXAMPLE = 60


def report_unseen(
    categories: Categories,
    column: Labelled,
    bins: NDArray[Any],
    name: str | int,
    handle_unknown: str,
) -> None:
    """Warn or raise if a column, whose rows have these bins, has categories that training lacked.

    The model cannot tell an unseen label from a pooled one, so with a pool it goes by their share.
    """
    if handle_unknown == "ignore" or not categories.labels:
        return
    if categories.unseen_bin not in map(categories.bin_of, column.labels):
        return
    unseen = bins == categories.unseen_bin
    n_unseen, pool = int(np.count_nonzero(unseen)), categories.pool
    if n_unseen == 0:
        return
    if pool and not _is_far_above(pool, n_unseen, int(np.count_nonzero(~np.isnan(bins)))):
        return

    example = repr(column.labels[column.codes[unseen.argmax()]])
    if len(example) > _LONGEST_EXAMPLE:
        example = example[:_LONGEST_EXAMPLE] + "..."
    rows = f"{n_unseen:,} of {len(bins):,} rows ({_percent(n_unseen / len(bins))})"
    found = f"column {name!r} has categories that training did not in {rows}, such as {example}"
    outcome = "they are scored as the training average"
    if pool:
        found += f" (this counts rare ones too, which were {_percent(pool.share)} in training)"
        outcome = "they are scored as the rare ones"
    if handle_unknown == "error":
        raise ValueError(f"{found}; correct them, fit again, or set handle_unknown='warn'")
    warn(f"{found}; {outcome}")


def _is_far_above(pool: Pool, n_unseen: int, n_rows: int) -> bool:
    """Whether the share is surely double training's, or halfway from it to every row."""
    tolerated = min(2 * pool.share + _LEAST_RISE, (1 + pool.share) / 2)
    chance_of_so_many = bdtrc(n_unseen - 1, n_rows, tolerated)
    return n_unseen > 1 and bool(chance_of_so_many < _FALSE_ALARMS)


def _percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.001 else "under 0.1%"
