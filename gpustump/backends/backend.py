"""What every backend offers: binning, scoring, and the loops of each engine.

Backends measure and the host decides. Every number that a backend returns is the same, bit for
bit, on all of them: sums over rows are integers, and costs use only + - x / and sqrt, in a fixed
order.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from gpustump.backends.adaboost import Span, ValidationLoss, Weights
from gpustump.backends.additive import FitStumps, RowLoops
from gpustump.backends.threads import Threads
from gpustump.backends.trees import Descent, Routes, TreeRows
from gpustump.binning.edges import Edges
from gpustump.inputs.arrays import Array, Bytes, Flags, Floats, Integers
from gpustump.inputs.table import Table
from gpustump.model.additive import Steps


class Bins(Protocol):
    """A table binned to one byte per cell. It never changes."""

    def take(self, rows: Integers) -> "Bins":
        """These rows, in this order."""

    def column(self, feature: int) -> Bytes:
        """Every row's bin of one feature, on the host."""

    def sum_by_row(self, values: NDArray[np.uint64]) -> NDArray[np.uint64]:
        """For each row, the sum of `values[bin]` over its bins, on the host. Sums wrap around."""

    def weigh(self, spans: Sequence[Span], weights: Floats | None, units: Floats) -> Weights:
        """Start a booster per span, whose rows weigh `weights[row] * units[booster, label]`."""


class RowOrder(NamedTuple):
    """Some rows of a table, in groups such as classes. Within a group the rows rise."""

    rows: Integers
    bounds: Integers  # group g is rows[bounds[g]:bounds[g + 1]]


class ValidationSet(NamedTuple):
    """The rows to validate on."""

    bins: Bins
    codes: Integers  # each row's class
    weights: Floats  # which add up to TOTAL_WEIGHT
    n_boosters: int  # one for two classes, and otherwise one for each


class Scores(NamedTuple):
    """The result of scoring a table."""

    values: Array  # (rows, ..., boosters), where the table lives
    saw_missing: Flags  # (used features,)


class Backend(Protocol):
    """A backend for the length of one call. Leaving it frees its threads and device memory."""

    name: str
    xp: Any  # the module, numpy or cupy, of the arrays that it works on
    threads: Threads

    def __init__(self, threads: Threads, device: Any = None) -> None: ...

    @staticmethod
    def probe() -> None:
        """Raise, saying why, if this backend cannot run here."""

    def __enter__(self) -> Self: ...

    def __exit__(self, *exception: object) -> None: ...

    def bin(self, table: Table, edges: Edges, order: RowOrder | None = None) -> Bins:
        """Bin every row, or those of `order` in that order, and return when that is done."""

    def predict(self, table: Table, columns: Integers, steps: Steps) -> Scores:
        """Score every row; `columns` says where in the table each of `steps.features` is."""

    def contribute(self, table: Table, columns: Integers, steps: Steps, n_features: int) -> Scores:
        """What each feature adds to each score, (rows, features, boosters); 0 if it is unused."""

    def validation_loss(self, rows: ValidationSet) -> ValidationLoss:
        """For AdaBoost's early stopping: the loss of rows that this backend binned."""

    def row_loops(self, bins: Bins) -> RowLoops:
        """For the additive estimators: the passes over rows that this backend binned."""

    def stump_fitter(self) -> FitStumps:
        """For the additive estimators: the loop over a term's cells, which runs on the host."""

    def tree_rows(self, bins: Bins, offsets: Integers, weights: Integers) -> TreeRows:
        """For a tree: rows that this backend binned, in their own order."""

    def descent(self, routes: Routes, dtype: np.dtype[Any], columns: Integers) -> Descent:
        """For a tree: its routes, for a table of this type that has `routes.used` at `columns`."""
