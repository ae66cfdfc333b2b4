"""What a round of boosting sees of the rows: sums and factors by branch, never by bin."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from gpustump.backends.adaboost import Scanner, StumpCriterion, Weights
from gpustump.backends.portable import Numbers
from gpustump.backends.splits import Branchings
from gpustump.inputs.arrays import Integers, ParallelMap, in_turn

Result = TypeVar("Result")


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

    def run(self, function: Callable[..., Result], *arguments: Any) -> Result:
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
