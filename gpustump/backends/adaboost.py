"""What AdaBoost asks of the hardware, and what a round sees of the rows through it.

Every backend must stop early at the same round, and no two libraries round exp and log alike. So
those are read from tables made on the host, and the rows' losses are added up as integers. NumPy
runs the formulas below on arrays, Numba compiles them, and validation.cu repeats them.
"""

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple, Protocol, TypeVar, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from gpustump.backends.portable import Numbers
from gpustump.backends.splits import Branchings, Candidates
from gpustump.binning.edges import MAX_BINS
from gpustump.inputs.arrays import Array, Floats, Integers, ParallelMap, in_turn, starts_of

IDLE = -1
"""In place of a feature: this booster's weights stay as they are."""

FILL = -2
"""In place of a feature: every row is new to the histogram, and takes its label's first factor."""

PLAN = np.dtype([("factors", "f8", (2, MAX_BINS)), ("scales", "f8", 2), ("feature", "i8")])
"""What one booster is to do in a round. `struct Plan` in plan.cuh mirrors it."""

REPORT = np.dtype(
    [("leader", "i8"), ("histogram", "i8", (2, MAX_BINS)), ("costs", "f8", 2 * MAX_BINS)]
)
"""A booster's cheapest feature, as a GPU reports it. `struct Report` in scan.cu mirrors it."""

LIGHTEST_WEIGHT = 2.0**-1000
"""No row's weight falls below this, so none underflows and drops out of the histogram."""

CLEAR_MARGIN = 1e-9
"""A split that costs this much more than another can neither win nor tie."""

TOTAL_WEIGHT = 2.0**52
"""What the rows' weights add up to. A loss is below 64, so the weighted sum fits in an int64."""

LARGEST_LOG_ODDS = 36.0  # Beyond this a probability is within rounding of 0 or 1.
POINTS_PER_UNIT = 256  # of log odds, in a table. A loss is then right to about 1e-6.
MANTISSA_POINTS = 1024
LOG_2 = 0.6931471805599453


Result = TypeVar("Result")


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


class ValidationLoss(Protocol):
    """The loss of some rows, which keep each booster's running log odds. Those start at zero."""

    def add_rounds(self, features: Integers, steps: Floats) -> Integers:
        """Add `steps[round, booster, bin]`, by a row's bin of `features[round, booster]`.

        Returns, on the host, the sum after each round of every row's loss times its weight,
        each rounded towards zero.
        """


class Plans:
    """Each booster's next update, in memory that the kernels read. The first fills the histograms.

    The three arrays are the fields of a `PLAN`, with a row for each booster.
    """

    def __init__(self, factors: Floats, scales: Floats, features: Integers, units: Floats) -> None:
        self.factors, self.scales, self.features = factors, scales, features
        self.factors[:] = units[:, :, None]
        self.features[:] = FILL

    def is_waiting(self, booster: int) -> bool:
        """Whether the booster has an update, which must be applied before it is given another."""
        return self.features.item(booster) != IDLE

    def reweight(self, booster: int, feature: int, factors: Floats) -> None:
        """Note an update for the next launch."""
        self.factors[booster, :, : factors.shape[1]] = factors
        self.features[booster] = feature

    def clear(self) -> None:
        """Mark the updates as done."""
        self.features.fill(IDLE)


def lay_out_weights(
    xp: Any, spans: Sequence[Span], weights: Array | None
) -> tuple[Array, Integers]:
    """Every booster's own copy of its rows' weights, end to end, and a table to find them by.

    The table has a row per booster: its span, then the number to add to a row to get its weight's
    index. `struct Span` in plan.cuh mirrors it.
    """
    starts = starts_of([span.stop - span.start for span in spans])
    table = np.column_stack((spans, starts[:-1] - [span.start for span in spans]))
    if weights is None:
        return xp.ones(int(starts[-1])), table
    return xp.concatenate([weights[span.start : span.stop] for span in spans]), table


class Tables(NamedTuple):
    """Three functions, each as (2, points): its values, and the rise from each to the next."""

    sigmoid: Floats
    log_loss: Floats  # -log(sigmoid)
    log: Floats  # of a mantissa, from 1 to 2


@cache
def loss_tables() -> Tables:
    """The tables that every backend reads."""
    n_points = int(2 * LARGEST_LOG_ODDS * POINTS_PER_UNIT) + 1
    odds_against = np.exp(-np.linspace(-LARGEST_LOG_ODDS, LARGEST_LOG_ODDS, n_points))
    mantissas = np.linspace(1, 2, MANTISSA_POINTS + 1)
    functions = 1 / (1 + odds_against), np.log1p(odds_against), np.log(mantissas)
    return Tables(*(np.stack([own, np.diff(own, append=own[-1])]) for own in functions))


def interpolate(table: Floats, position: Any) -> Any:
    """The straight line between the table's points on either side of a position."""
    point = np.int64(position)
    return table[0][point] + (position - point) * table[1][point]


def position_of(log_odds: Any) -> Any:
    """Where to read the table of the sigmoid, or of the log loss."""
    bounded = np.minimum(np.maximum(log_odds, -LARGEST_LOG_ODDS), LARGEST_LOG_ODDS)
    return (bounded + LARGEST_LOG_ODDS) * POINTS_PER_UNIT


def logarithm(table: Floats, number: Any) -> Any:
    """The natural logarithm of (1 + fraction) x 2^exponent, which are read from its bits."""
    bits = np.float64(number).view(np.int64)
    exponent, fraction = (bits >> 52) - 1023, (bits & (2**52 - 1)) * 2.0**-52
    return interpolate(table, fraction * MANTISSA_POINTS) + exponent * LOG_2


class Candidate(NamedTuple):
    """One of the candidate splits, and what the latest scan found that it costs."""

    feature: int
    number: int  # as in `Branchings`
    n_branches: int
    cost: float


class WeightedRows:
    """The rows of several boosters, for portable functions that the interpreter runs.

    Those functions use `scales` and the methods from `scan` on. numba/rounds.py has the same in
    compiled form. `first_histograms` are the boosters' histograms before their first round.

    Attributes
    ----------
    boosters
        Which of the boosters of `weights` these are. The methods here count them from 0.
    side_by_side
        The map that lets groups with such rows run at the same time, if they can.
    """

    def __init__(
        self, weights: Weights, scanner: Scanner, branchings: Branchings, first_histograms: Integers
    ) -> None:
        self.weights, self.scanner, self.branchings = weights, scanner, branchings
        self.first_histograms = first_histograms
        self.boosters = range(len(first_histograms))
        self.side_by_side: ParallelMap = in_turn
        # A stored weight times scales[booster][label] is a true weight.
        self.scales = self.to_numbers(np.zeros((len(first_histograms), 2)))

    def to_numbers(self, array: NDArray[Any]) -> Numbers:
        """A copy of the array that portable functions can read and write."""
        return array.tolist()

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Call a portable function with these rows and the arguments."""
        return function(self, *arguments)

    def close(self) -> None:
        """End the scans."""
        self.scanner.close()

    def scan(self) -> None:
        """Cost every candidate of every booster, with the weights and scales as they are now."""
        self._costs = self.scanner.scan(self.scales)

    def lowest_cost(self, booster: int) -> float:
        """The cost of the cheapest candidate, which is infinite if none is allowed."""
        costs = self._costs[booster]
        return costs.item(costs.argmin())

    def first_within(self, booster: int, limit: float, sums: Numbers, sizes: Numbers) -> Candidate:
        """The lowest-numbered candidate that costs no more than `limit`.

        Writes its stored weights to sums[label][branch], and its first ones to `sizes`.
        """
        feature = int((self._costs[booster] <= limit).argmax())
        histogram, costs = self.scanner.profile(booster, feature)
        place = int((costs <= limit).argmax())
        start = self.branchings.offsets[feature]
        number = 2 * start + place
        branching = self.branchings.of(feature, number)
        first_histogram = self.first_histograms[booster, :, start : start + histogram.shape[1]]
        n_branches = len(branching.starts)
        sums[0][:n_branches], sums[1][:n_branches] = branching.sums(histogram)
        sizes[0][:n_branches], sizes[1][:n_branches] = branching.sums(first_histogram)
        return Candidate(feature, number, n_branches, costs.item(place))

    def reweight(self, booster: int, split: Candidate, factors: Numbers) -> None:
        """Multiply each row's stored weight by factors[label][branch]."""
        by_branch = np.array((factors[0][: split.n_branches], factors[1][: split.n_branches]))
        branch_of_bin = self.branchings.of(split.feature, split.number).branch_of_bin
        by_bin = by_branch.take(branch_of_bin, 1, mode="clip")
        self.weights.reweight(self.boosters[booster], split.feature, by_bin)

    def constrain(self, bin: int, direction: int) -> None:
        """As `Scanner.constrain`."""
        self.scanner.constrain(bin, direction)


@runtime_checkable
class CompilingScanner(Protocol):
    """A scanner whose backend can compile portable functions."""

    def groups(self, rows: WeightedRows, n_rounds: int) -> list[WeightedRows]:
        """Divide the boosters into groups, and give each its rows, compiled if that pays."""


def open_groups(
    weights: Weights,
    branchings: Branchings,
    criterion: StumpCriterion,
    first_histograms: Integers,
    n_rounds: int,
) -> list[WeightedRows]:
    """The rows of each group: the boosters that run every round together. Close them afterwards."""
    scanner = weights.scanner(branchings.candidates, criterion)
    rows = WeightedRows(weights, scanner, branchings, first_histograms)
    if isinstance(scanner, CompilingScanner):
        return scanner.groups(rows, n_rounds)
    return [rows]
