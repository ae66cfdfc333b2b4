"""The shapes that the smooth half expects of a term, as priors for its cells."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np

from gpustump.additive.columns import TermMaker
from gpustump.additive.priors import Basis, Chain, Prior
from gpustump.additive.stumps import Axis
from gpustump.inputs.arrays import Floats

Shape: TypeAlias = Callable[[Floats], Prior]
"""Makes a prior from the hessians of a term's cells."""

_CURVE_WAVES = 24
_PAIR_GROUPS = 24  # of each column
_PAIR_PRODUCTS = 96
_LEADING_SHAPES = 4  # of each column


def independent(n_cells: int) -> list[Shape]:
    """For categories: each has a score of its own."""
    return [partial(Chain, np.empty(0), np.ones(n_cells))]


def walk_or_curve(axis: Axis, shares: Floats) -> list[Shape]:
    """For a column with an order: steps anywhere, or a gentle curve. The evidence decides."""
    positions = _positions(shares[: axis.n_ordered])
    # Cosines are flat at both ends, so the column takes up only the middle of theirs.
    frequencies = np.arange(1, _CURVE_WAVES + 1)
    waves = np.cos(np.pi * np.outer(1 / 6 + positions * 2 / 3, frequencies)) / frequencies**2
    return [partial(Chain, positions, shares), partial(Basis, _with_other_groups(waves, shares))]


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
        frequencies = np.arange(1, axis.n_ordered)  # These waves add up to a random walk.
        waves = np.cos(np.pi * np.outer(_positions(shares[: axis.n_ordered]), frequencies))
        waves = _with_other_groups(waves / frequencies, shares)
        _, sizes, turn = np.linalg.svd(waves * np.sqrt(shares)[:, None], full_matrices=False)
        # Scaled by the rows alone, a rare group's shape would be huge, and its products more so.
        weights = (shares + 1 / len(shares)) / 2
        n_shapes, total = axis.n_groups - 1, math.sqrt((weights @ np.square(waves)).sum())
        return cls(axis, waves @ turn[:n_shapes].T / total, sizes[:n_shapes] / total)

    @cached_property
    def leading(self) -> tuple[Floats, Floats]:
        """The leading shapes, filled up with zeros, and the product of every two of them."""
        shapes = np.pad(self.shapes, ((0, 0), (0, _LEADING_SHAPES)))[:, :_LEADING_SHAPES]
        return shapes, (shapes[:, :, None] * shapes[:, None, :]).reshape(len(shapes), -1)


def products(down: Side, across: Side) -> list[Shape]:
    """For a pair: the largest products of its columns' shapes."""
    sizes = np.outer(down.sizes, across.sizes)
    largest = np.argsort(-sizes.ravel(), kind="stable")[:_PAIR_PRODUCTS]
    first, second = np.unravel_index(largest, sizes.shape)
    shapes = down.shapes[:, None, first] * across.shapes[None, :, second]
    return [partial(Basis, shapes.reshape(-1, len(largest)))]


def leading_products(
    down: Side, across: Side, gradients: Floats, hessians: Floats
) -> tuple[Floats, Floats]:
    """From a pair's sums by cell, those along the products of its columns' leading shapes.

    They are (outputs, products) and (outputs, products, products).
    """
    n = _LEADING_SHAPES
    (left, left_squares), (right, right_squares) = down.leading, across.leading
    table = -1, len(left), len(right)
    pulls = left.T @ gradients.reshape(table) @ right
    information = left_squares.T @ hessians.reshape(table) @ right_squares
    information = information.reshape(-1, n, n, n, n).swapaxes(2, 3)
    return pulls.reshape(-1, n * n), information.reshape(-1, n * n, n * n)


def _with_other_groups(waves: Floats, shares: Floats) -> Floats:
    """(groups, shapes): the ordered groups' waves, and a shape for each group outside the order.

    They are centred on the rows, and the waves are scaled to a mean variance of 1.
    """
    n_ordered = len(waves)
    shapes = np.eye(len(shares))[:, n_ordered:]
    if n_ordered > 1:
        own = shares[:n_ordered] / shares[:n_ordered].sum()
        waves = waves - own @ waves
        waves /= math.sqrt((own @ np.square(waves)).sum())
        shapes = np.hstack([np.pad(waves, ((0, len(shares) - n_ordered), (0, 0))), shapes])
    return shapes - shares @ shapes


def _positions(shares: Floats) -> Floats:
    """Where ordered groups lie, from 0 to 1: halfway between rank by rows and number."""
    widths = (shares / shares.sum() + 1 / max(len(shares), 1)) / 2
    return np.cumsum(widths) - widths / 2
