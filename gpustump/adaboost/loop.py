"""AdaBoost's rounds: choose a split, fit a stump to it, and reweight the rows.

A row's true weight is its stored weight times a scale that its whole label shares. So the factor
that most of a label's rows need can go into the scale, leaving those rows a factor of 1.

These are portable functions. Numba compiles them, and the interpreter runs them for every other
backend. Python sees their stumps a batch at a time, in boosters.py.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpustump.adaboost.monotone import MonotoneSteps, add_step, limit_weight
from gpustump.backends.adaboost import Candidate, StumpCriterion, WeightedRows
from gpustump.backends.by_class import unit_for
from gpustump.backends.portable import Numbers, commonest, portable
from gpustump.backends.splits import TOLERANCE, WHOLE, Branchings
from gpustump.model.history import Stump

# A booster's ending says why it has stopped.
NOT_ENDED = 0
PERFECT = 1  # A stump made no mistake.
EXHAUSTED = 2  # No stump does better than chance.
OVERSHOT = 3  # The learning rate is too high to lower the loss.

_CONSTANT_SHARE = 0.9
"""The constant stump wins with this share of the best split's gain. Otherwise the base rate
would ride on a split that isolates a single row."""

_CANCELLING_RATE = 2.0
"""At this learning rate a stump goes as far beyond its best weight as it started short of it, so
the next round would only undo it."""


# Each label's stored total stays in this range: far above the rounding of single rows to
# integers, and safely inside int64.
_LOWEST_TOTAL, _HIGHEST_TOTAL = 2.0**54, 2.0**61

_LARGEST_STEP = 300.0  # exp(2 * this) times a total still fits float64
_LARGEST_NORMALISER = math.exp(1e-9)

SMALLEST_ERROR = 2.0**-62
"""What a perfect stump's error counts as: less than the integer histograms can tell from zero."""


class Rule(NamedTuple):
    """How the weight of each label in each branch becomes a stump.

    In Freund and Schapire's discrete form, each branch votes -1 or +1. In Schapire and Singer's
    real form, it outputs half its smoothed log odds.
    """

    is_real: bool
    learning_rate: float
    smoothing: float

    @classmethod
    def of(cls, algorithm: str, learning_rate: float, n_rows: float) -> "Rule":
        """The rule for "discrete" or "real"."""
        is_real = algorithm == "real"
        smoothing = max(2 / n_rows, SMALLEST_ERROR) if is_real else 0.0
        return cls(is_real, float(learning_rate), smoothing)

    @property
    def criterion(self) -> StumpCriterion:
        """What the best split has least of."""
        return StumpCriterion.EXPONENTIAL if self.is_real else StumpCriterion.ERROR

    def default_min_leaf(self, n_rows: float) -> int:
        """The fewest rows in a branch, where the user has not said."""
        if not self.is_real:
            return 1
        # The exponential criterion favours tiny pure branches.
        return min(20, max(1, math.floor(n_rows / 25 + 1e-9)))


class Branches(NamedTuple):
    """Room for the branches of one stump, which every round overwrites."""

    sums: Numbers  # [label][branch]: the stored weight
    sizes: Numbers  # [label][branch]: the stored weight before the first round
    weights: Numbers  # [label][branch]: the true weight, which sums to 1
    outputs: Numbers  # [branch]
    factors: Numbers  # [label][branch]: what the stored weights are to be multiplied by

    @classmethod
    def empty(cls, rows: WeightedRows, most_branches: int) -> "Branches":
        """Room for a stump with up to this many branches."""
        integers, floats = np.zeros((2, most_branches), np.int64), np.zeros((2, most_branches))
        return cls(
            sums=rows.to_numbers(integers),
            sizes=rows.to_numbers(integers),
            weights=rows.to_numbers(floats),
            outputs=rows.to_numbers(floats[0]),
            factors=rows.to_numbers(floats),
        )


class State(NamedTuple):
    """All that the rounds read and write, apart from the rows."""

    rule: Rule
    endings: Numbers  # by booster
    first_rounds: Numbers  # by booster: how many rounds a warm start has already run
    branches: Branches
    monotone: MonotoneSteps
    record: "Record"


@portable
def run_rounds(rows: WeightedRows, state: State, start: int, stop: int) -> None:
    """Run these rounds of every booster, and put their stumps on record."""
    for round in range(start, stop):
        if _have_all_ended(state.endings):
            break
        rows.scan()
        for booster in range(len(state.endings)):
            if state.endings[booster] == NOT_ENDED and round >= state.first_rounds[booster]:
                split = _choose_split(rows, state, booster)
                weight, error = _fit_stump(state, split)
                _reweight(rows, state, booster, split, weight, error)
                if is_kept(state.endings[booster], round):
                    _write_stump(state.record, booster, split, weight, error, state.branches)


@portable
def _choose_split(rows: WeightedRows, state: State, booster: int) -> Candidate:
    """The best split, unless the constant stump does nearly as well. Writes its branches' weights.

    Ends the booster if neither does better than chance.
    """
    branches, scales = state.branches, rows.scales[booster]
    split = _best_split(rows, booster, branches.sums, branches.sizes)

    negative_sum, positive_sum = label_totals(branches, split.n_branches)
    negative, positive = negative_sum * scales[0], positive_sum * scales[1]
    chance_cost = (negative + positive) / 2
    constant_cost = branch_cost(state.rule, negative, positive)
    split_gain, constant_gain = chance_cost - split.cost, chance_cost - constant_cost

    is_exhausted = split_gain <= TOLERANCE and constant_gain <= TOLERANCE
    if is_exhausted:
        state.endings[booster] = EXHAUSTED
    if is_exhausted or constant_gain + TOLERANCE >= _CONSTANT_SHARE * split_gain:
        split = Candidate(0, WHOLE, 1, constant_cost)
        branches.sums[0][0], branches.sums[1][0] = negative_sum, positive_sum
    normalise(branches, split.n_branches, scales)
    return split


@portable
def _best_split(rows: WeightedRows, booster: int, sums: Numbers, sizes: Numbers) -> Candidate:
    """Among costs within `TOLERANCE` of the lowest, the lowest feature's lowest threshold.

    Writes `sums` and `sizes` as `first_within` does. If no split is allowed, the cost is infinite.
    """
    return rows.first_within(booster, rows.lowest_cost(booster) + TOLERANCE, sums, sizes)


@portable
def _fit_stump(state: State, split: Candidate) -> tuple[float, float]:
    """The rule's stump, within any monotone constraint: its weight and its error."""
    weight, error = fit_stump(state.rule, state.branches, split.n_branches)
    return limit_weight(state.monotone, split, weight, state.branches.outputs), error


@portable
def _reweight(
    rows: WeightedRows, state: State, booster: int, split: Candidate, weight: float, error: float
) -> None:
    """Make the stump's mistakes heavier, unless it ends the booster."""
    if plan_reweighting(state, booster, split, weight, error, rows.scales[booster]):
        rows.reweight(booster, split, state.branches.factors)
        add_step(state.monotone, rows, split, weight, state.branches.outputs)


@portable
def plan_reweighting(
    state: State, booster: int, split: Candidate, weight: float, error: float, scales: Numbers
) -> bool:
    """Write the stump's factors. Returns False, with the booster ended, if it cannot go on."""
    if state.endings[booster] != NOT_ENDED:
        return False
    if error == 0:
        state.endings[booster] = PERFECT
        return False
    if state.rule.learning_rate >= _CANCELLING_RATE or not plan_update(
        state.branches, split.n_branches, weight, scales
    ):
        state.endings[booster] = OVERSHOT
        return False
    return True


@portable
def is_kept(ending: int, round: int) -> bool:
    """Whether a stump joins the model. The first always does, so that the model has one."""
    return ending in (NOT_ENDED, PERFECT) or round == 0


@portable
def _have_all_ended(endings: Numbers) -> bool:
    for ending in endings:  # noqa: SIM110 (Numba compiles no generators)
        if ending == NOT_ENDED:
            return False
    return True


class Record(NamedTuple):
    """Where a batch of rounds writes its stumps, as plain numbers, in the order they were made."""

    counts: Numbers  # of stumps, and of their branches
    # By stump.
    boosters: Numbers
    features: Numbers
    numbers: Numbers  # of the candidate
    weights: Numbers
    errors: Numbers
    n_branches: Numbers
    # By branch, one stump after another.
    negatives: Numbers
    positives: Numbers
    outputs: Numbers

    @classmethod
    def empty(cls, rows: WeightedRows, n_stumps: int, most_branches: int) -> "Record":
        """Room for this many stumps."""
        integers, floats = np.zeros(n_stumps, np.int64), np.zeros(n_stumps)
        by_branch = np.zeros(n_stumps * most_branches)
        return cls(
            counts=rows.to_numbers(np.zeros(2, np.int64)),
            boosters=rows.to_numbers(integers),
            features=rows.to_numbers(integers),
            numbers=rows.to_numbers(integers),
            weights=rows.to_numbers(floats),
            errors=rows.to_numbers(floats),
            n_branches=rows.to_numbers(integers),
            negatives=rows.to_numbers(by_branch),
            positives=rows.to_numbers(by_branch),
            outputs=rows.to_numbers(by_branch),
        )


@portable
def _write_stump(
    record: Record, booster: int, split: Candidate, weight: float, error: float, branches: Branches
) -> None:
    place, first_branch = record.counts[0], record.counts[1]
    record.counts[0] += 1
    record.counts[1] += split.n_branches
    record.boosters[place] = booster
    record.features[place] = split.feature
    record.numbers[place] = split.number
    record.weights[place] = weight
    record.errors[place] = error
    record.n_branches[place] = split.n_branches
    negatives, positives = branches.weights[0], branches.weights[1]
    for branch in range(split.n_branches):
        record.negatives[first_branch + branch] = negatives[branch]
        record.positives[first_branch + branch] = positives[branch]
        record.outputs[first_branch + branch] = branches.outputs[branch]


def take_stumps(record: Record, branchings: Branchings) -> Iterator[tuple[int, Stump]]:
    """Empty the record, and yield each of its stumps after the booster that made it."""
    counts, *stump_fields, negatives, positives, outputs = record
    n_stumps, all_branches = counts
    counts[0] = counts[1] = 0
    by_stump = [_first(field, n_stumps) for field in stump_fields]
    negatives, positives = _first(negatives, all_branches), _first(positives, all_branches)
    outputs = _first(outputs, all_branches)
    stop = 0
    for booster, feature, number, weight, error, n_branches in zip(*by_stump, strict=True):
        start, stop = stop, stop + n_branches
        branch_of_bin = branchings.of(feature, number).branch_of_bin
        class_weights = negatives[start:stop], positives[start:stop]
        if number == WHOLE:
            feature = None
        stump = Stump(feature, branch_of_bin, class_weights, outputs[start:stop], weight, error)
        yield booster, stump


def _first(numbers: Numbers, count: int) -> tuple[Any, ...]:
    """The first of some numbers, as Python's own."""
    return tuple(np.asarray(numbers[:count]).tolist())


@portable
def branch_cost(rule: Rule, negative: float, positive: float) -> float:
    """The criterion, for one branch."""
    return math.sqrt(negative * positive) if rule.is_real else min(negative, positive)


@portable
def fit_stump(rule: Rule, branches: Branches, n_branches: int) -> tuple[float, float]:
    """Write each branch's output, and return the stump's weight and its error."""
    negatives, positives, outputs = branches.weights[0], branches.weights[1], branches.outputs
    error = 0.0
    for branch in range(n_branches):
        negative, positive = negatives[branch], positives[branch]
        error += negative if negative < positive else positive

    # A perfect stump ends the fit, so in either form it votes with full confidence.
    if rule.is_real and error > 0:
        for branch in range(n_branches):
            odds = (positives[branch] + rule.smoothing) / (negatives[branch] + rule.smoothing)
            outputs[branch] = 0.5 * math.log(odds)
        return rule.learning_rate, error

    # Each branch votes for its heavier label, and the stump counts for more the less it errs.
    for branch in range(n_branches):
        outputs[branch] = 1.0 if positives[branch] > negatives[branch] + TOLERANCE else -1.0
    if error >= 0.5:
        return 0.0, error
    counted_error = max(error, SMALLEST_ERROR)
    return rule.learning_rate * (0.5 * math.log((1 - counted_error) / counted_error)), error


@portable
def label_totals(branches: Branches, n_branches: int) -> tuple[int, int]:
    """The stored weight of each label."""
    negative_sums, positive_sums = branches.sums[0], branches.sums[1]
    negative = positive = 0
    for branch in range(n_branches):
        negative += negative_sums[branch]
        positive += positive_sums[branch]
    return negative, positive


@portable
def normalise(branches: Branches, n_branches: int, scales: Numbers) -> None:
    """Rescale so that the true weights sum to 1, and write them.

    The previous round only estimated the total, since it could not know how rows would round.
    """
    negative, positive = label_totals(branches, n_branches)
    total = negative * scales[0] + positive * scales[1]
    for label in range(2):
        scales[label] /= total
        sums, weights = branches.sums[label], branches.weights[label]
        for branch in range(n_branches):
            weights[branch] = sums[branch] * scales[label]


@portable
def plan_update(branches: Branches, n_branches: int, weight: float, scales: Numbers) -> bool:
    """Write a stump's factors, and the scales that will then make the true weights sum to 1.

    Returns False, and leaves the scales alone, if the stump would raise the exponential loss.
    """
    for branch in range(n_branches):
        if weight * abs(branches.outputs[branch]) > _LARGEST_STEP:
            return False
    negative_total, negative_shared = _plan_label(branches, n_branches, 0, weight)
    positive_total, positive_shared = _plan_label(branches, n_branches, 1, -weight)
    normaliser = scales[0] * negative_total + scales[1] * positive_total
    if normaliser > _LARGEST_NORMALISER:
        return False
    scales[0] = scales[0] * negative_shared / normaliser
    scales[1] = scales[1] * positive_shared / normaliser
    return True


@portable
def _plan_label(
    branches: Branches, n_branches: int, label: int, step: float
) -> tuple[float, float]:
    """Write one label's factors. Return its total after the update, and what its scale takes."""
    factors, sums, outputs = branches.factors[label], branches.sums[label], branches.outputs
    total = 0.0
    for branch in range(n_branches):
        factors[branch] = math.exp(step * outputs[branch])
        total += factors[branch] * sums[branch]

    shared = commonest(factors, branches.sizes[label], n_branches)
    stored_total = total / shared
    if not _LOWEST_TOTAL <= stored_total <= _HIGHEST_TOTAL:
        shared /= unit_for(stored_total)
    for branch in range(n_branches):
        factors[branch] /= shared
    return total, shared
