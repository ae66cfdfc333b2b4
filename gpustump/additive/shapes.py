"""The shapes that the smooth half expects of a term, as priors for its cells."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from gpustump.additive.columns import TermMaker
from gpustump.additive.priors import Basis, Chain, Prior
from gpustump.additive.stumps import Axis
from gpustump.inputs.arrays import Floats

Shape: TypeAlias = Callable[[Floats], Prior]
"""Makes a prior from the hessians of a term's cells."""

_CURVE_WAVES = 16
_PAIR_GROUPS = 24  # of each column
_PAIR_PRODUCTS = 96


def independent(n_cells: int) -> list[Shape]:
    """For categories: each has a score of its own."""
    return [partial(Chain, np.empty(0), np.ones(n_cells))]


def walk_or_curve(axis: Axis, shares: Floats) -> list[Shape]:
    """For a column with an order: steps anywhere, or a gentle curve. The evidence decides."""
    walk = partial(Chain, _positions(shares[: axis.n_ordered]), shares)
    return [walk, partial(Basis, _waves(axis, shares, _CURVE_WAVES, smoothness=2))]


@dataclass(frozen=True, eq=False)
class Side:
    """One column of a pair, in a few groups."""

    axis: Axis
    shapes: Floats  # (groups, shapes): uncorrelated over the rows, and the largest first
    sizes: Floats  # the shapes' standard deviations over the rows

    @classmethod
    def of(cls, maker: TermMaker, feature: int) -> "Side":
        """Of many categories, the largest have a group each, and the rest share one."""
        axis = maker.axis(feature, _PAIR_GROUPS)
        if maker.is_nominal(feature):
            counts = maker.counts[maker.features.edges.bins(feature)]
            ranks = np.argsort(-counts, kind="stable").argsort()
            n_groups = min(_PAIR_GROUPS, int(np.count_nonzero(counts)))
            axis = Axis(feature, np.minimum(ranks, n_groups - 1), 0, n_groups)
        shares = maker.shares(axis)
        waves = _waves(axis, shares, _PAIR_GROUPS, smoothness=1)
        _, sizes, turn = np.linalg.svd(waves * np.sqrt(shares)[:, None], full_matrices=False)
        n_shapes, total = axis.n_groups - 1, math.hypot(*sizes)
        return cls(axis, waves @ turn[:n_shapes].T / total, sizes[:n_shapes] / total)


def products(down: Side, across: Side) -> list[Shape]:
    """For a pair: the largest products of its columns' shapes."""
    sizes = np.outer(down.sizes, across.sizes)
    largest = np.argsort(-sizes.ravel(), kind="stable")[:_PAIR_PRODUCTS]
    first, second = np.unravel_index(largest, sizes.shape)
    shapes = down.shapes[:, None, first] * across.shapes[None, :, second]
    return [partial(Basis, shapes.reshape(-1, len(largest)))]


def _waves(axis: Axis, shares: Floats, most: int, smoothness: int) -> Floats:
    """(groups, shapes): cosines over the ordered groups, and a shape for each other group.

    A wave shrinks with its frequency, to the power `smoothness`. At 1 the sum is a random walk.
    """
    n_ordered = axis.n_ordered
    frequencies = np.arange(1, min(most, n_ordered - 1) + 1)
    shapes = np.zeros((axis.n_groups, len(frequencies)))
    if len(frequencies):
        own = shares[:n_ordered] / shares[:n_ordered].sum()
        waves = np.cos(np.pi * np.outer(_positions(own), frequencies)) / frequencies**smoothness
        waves -= own @ waves
        shapes[:n_ordered] = waves / math.sqrt((own @ np.square(waves)).sum())
    shapes = np.hstack([shapes, np.eye(axis.n_groups)[:, n_ordered:]])
    return shapes - shares @ shapes


def _positions(shares: Floats) -> Floats:
    """Where ordered groups lie, from 0 to 1: halfway between rank by rows and number."""
    widths = (shares / shares.sum() + 1 / len(shares)) / 2
    return np.cumsum(widths) - widths / 2
