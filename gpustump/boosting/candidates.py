"""Which splits leave enough rows in every branch."""

import numpy as np

from gpustump.backends.interface import Candidates
from gpustump.data.arrays import Flags, Floats, Integers


def admit(sizes: Floats, offsets: Integers, nominal: Flags, min_leaf: float) -> Candidates:
    """The candidates for rows that fall into the bins as `sizes` says, counted by sample weight.

    A leaf size of 1 asks only that no branch be empty, however light its rows.
    """
    # Capping changes no comparison with the leaf size, and keeps the running sum accurate.
    capped = np.minimum(sizes, min_leaf) if min_leaf > 1 else (sizes > 0).astype(np.float64)
    enough = min_leaf * (1 - 1e-9)
    starts, missing_bins, n_bins = offsets[:-1], offsets[1:] - 1, np.diff(offsets)

    running = capped.cumsum()
    below = running - np.repeat(running[starts] - capped[starts], n_bins)
    above = np.repeat(running[missing_bins - 1], n_bins) - running
    missing = np.repeat(capped[missing_bins], n_bins)
    # A threshold has rows just below it and somewhere above it.
    is_threshold = (capped > 0) & (above > 0)
    allowed = np.empty((len(sizes), 2), bool)
    allowed[:, 0] = is_threshold & (below >= enough) & (above + missing >= enough)
    allowed[:, 1] = is_threshold & (missing > 0) & (below + missing >= enough) & (above >= enough)
    # Above the last value lies the split of present from missing.
    allowed[missing_bins - 1, 0] = np.minimum(below, missing)[missing_bins - 1] >= enough

    bins = np.flatnonzero(nominal.repeat(n_bins))
    allowed[bins, 0] = _own_branches(sizes[bins], capped[bins], n_bins[nominal], enough)
    allowed[bins, 1] = False
    return Candidates(offsets, nominal, allowed)


def _own_branches(sizes: Floats, capped: Floats, n_bins: Integers, enough: float) -> Flags:
    """Categories too small for a leaf share one. The smallest other joins them if they need it."""
    starts = n_bins.cumsum() - n_bins
    alone = capped >= enough
    shared = np.add.reduceat(np.where(alone, 0, capped), starts)
    wanting = (shared > 0) & (shared < enough)
    if wanting.any():
        smallest_first = np.lexsort((sizes, ~alone, starts.repeat(n_bins)))
        alone[smallest_first[starts[wanting]]] = False
    return alone & (np.add.reduceat(alone, starts) + (shared > 0) >= 2).repeat(n_bins)
