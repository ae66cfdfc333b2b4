"""The seam between the algorithm and the hardware.

Backends measure and the host decides. Every number that crosses this seam is the same, bit for
bit, on every backend: sums over rows are integers, and costs use only + - x / and sqrt, in a
fixed order.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from gpustump.backends.threads import Threads
from gpustump.binning.edges import Edges
from gpustump.inputs.arrays import Array, Bytes, Flags, Floats, Integers
from gpustump.inputs.table import Table
from gpustump.model.additive import Steps

if TYPE_CHECKING:
    from gpustump.backends.gradient import FitStumps, RowLoops
    from gpustump.backends.tree_rows import TreeRows
    from gpustump.backends.validation import LabelledRows, ValidationRows

LIGHTEST_WEIGHT = 2.0**-1000
"""No row's weight falls below this, so none underflows and drops out of the histogram."""

CLEAR_MARGIN = 1e-9
"""A split that costs this much more than another can neither win nor tie."""


class StumpCriterion(IntEnum):
    """What one branch costs, given the weight of each label in it."""

    ERROR = 0  # the weight of the lighter label
    EXPONENTIAL = 1  # sqrt(W+ W-): half the exponential loss that the best output leaves


def is_exponential(criterion: StumpCriterion) -> bool:
    """Which of the two criteria a scanner is to use. Any other is refused."""
    if criterion not in (StumpCriterion.ERROR, StumpCriterion.EXPONENTIAL):
        raise ValueError(f"no scanner has the criterion {criterion!r}; use ERROR or EXPONENTIAL")
    return criterion == StumpCriterion.EXPONENTIAL


class Span(NamedTuple):
    """One booster's rows, from `start` to `stop`. Those from `first` to `last` have label 1.

    Rows are kept sorted by class, so a row's position says what its label is.
    """

    start: int
    first: int
    last: int
    stop: int


@dataclass(frozen=True, eq=False)
class Candidates:
    """The splits that a scan may consider.

    For an ordered feature, `allowed[bin, side]` admits the threshold above that bin, with missing
    values sent right (side 0) or left (side 1). A nominal feature has a single candidate, in which
    each bin with `allowed[bin, 0]` is a branch and all its other bins share one more.

    A direction of +1 also bars the threshold above a bin if label 1's share of the weight falls
    across it, and -1 if it rises. `smoothing` is added to every weight in that test.
    """

    offsets: Integers  # (features + 1,), as in Edges
    nominal: Flags  # (features,)
    allowed: Flags  # (bins, 2)
    directions: Integers | None = None  # (bins,)
    smoothing: float = 0.0


class Profile(NamedTuple):
    """One feature as the latest scan saw it. The arrays are valid until the next backend call."""

    histogram: Integers  # (2, bins)
    costs: Floats  # (bins * 2,), of candidate 2 * bin + side; infinite where not allowed


class Scanner(Protocol):
    """Measures the cost of every candidate split, where the histograms live."""

    def scan(self, scales: Sequence[Sequence[float]]) -> Floats:
        """Each feature's lowest cost, (boosters, features), valid until the next backend call.

        A histogram's integers count as weight once multiplied by `scales[booster][label]`.
        A feature that another beats by `CLEAR_MARGIN` may be given an infinite cost.
        """

    def profile(self, booster: int, feature: int) -> Profile:
        """The detail behind one cost. It is quickest for the booster's cheapest feature."""

    def constrain(self, bin: int, direction: int) -> None:
        """From the next scan on, change the direction of a threshold that started with one."""

    def close(self) -> None:
        """Let go of any threads that wait for the next scan."""


class Weights(Protocol):
    """The row weights of several boosters, and for each a histogram that follows them.

    A weight is a float64, and a histogram holds the sum of the weights rounded up.
    """

    def reweight(self, booster: int, feature: int, factors: Floats) -> None:
        """Multiply each row's weight by `factors[label, bin]`; a factor of 1 skips the row.

        The work may wait for the next scan, which then serves all boosters at once.
        """

    def histograms(self) -> Integers:
        """A host copy of the histograms, (boosters, 2, bins)."""

    def scanner(self, candidates: Candidates, criterion: StumpCriterion) -> Scanner:
        """The scanner of these histograms."""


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


class Scores(NamedTuple):
    """The result of scoring a table."""

    values: Array  # (rows, ..., boosters), where the table lives
    saw_missing: Flags  # (used features,)


class Backend(Protocol):
    """A backend for the length of one call. Leaving it frees its threads and device memory."""

    name: str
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

    def validation_rows(self, rows: "LabelledRows") -> "ValidationRows":
        """For AdaBoost's early stopping: rows that this backend binned, with running scores."""

    def row_loops(self, bins: Bins) -> "RowLoops":
        """For the additive estimators: the passes over rows that this backend binned."""

    def stump_fitter(self) -> "FitStumps":
        """For the additive estimators: the loop over a term's cells, which runs on the host."""

    def tree_rows(self, bins: Bins, offsets: Integers, weights: Integers) -> "TreeRows":
        """For a tree: rows that this backend binned, in their own order."""
