"""How many independent observations each row stands for. A weight and a repeat are the same thing.

Where the columns have so few combinations that rows meet by chance, equal rows are separate
observations, and so are the units of a count. Otherwise a row is one observation, whatever it
weighs and however often it was copied.

Holding out either kind wrongly ruins a fit. A held-out row whose copy is trained on makes every
step look good. A held-out count of "yes" whose "no" is trained on makes every step look harmful.

Below, a pattern is a row's features, and its outcome is its target and offset.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustump.additive.losses import Loss
from gpustump.binning.dataset import Dataset
from gpustump.inputs.arrays import Floats, Integers, moved, namespace, to_host
from gpustump.inputs.hashing import Hashes, hash_rows, hash_values, mix
from gpustump.inputs.labels import count_classes, exact_sum, rounded
from gpustump.inputs.partition import Partition
from gpustump.inputs.row_values import read_partition_weights
from gpustump.inputs.sample import SAMPLE_ROWS, Portions, Strata, draw_rows
from gpustump.inputs.summary import NumberRange

_MOST_STUDIED_ROWS = 2**17
_CLEAR_SHARE = 0.25  # of a stratum's different rows; a bootstrap repeats 42%
_FEWEST_REPEATED = 10
_FEW_PATTERNS = 256  # Holding out one of so few would hide much of what a term is to learn.
_MOST_GRID_CELLS = 4096
_FEWEST_CATEGORY_ROWS = 8
_LARGEST_COUNT = 2.0**32


@dataclass(frozen=True, eq=False)
class Observations:
    """What one observation is, in a whole table."""

    total: float
    share_of_row: Floats | None = None  # by stratum, if copies count as one
    weight_of_one: float | None = None  # in the user's weights, if rows are counts
    counts_events: bool = False  # whether a row is also the sum of its target's events

    @property
    def has_copies(self) -> bool:
        """Whether the rows with one of `keys` are a single observation."""
        return self.share_of_row is not None

    @property
    def has_counts(self) -> bool:
        """Whether a row may be several observations."""
        return self.weight_of_one is not None

    def counts(self, partition: Partition) -> Floats:
        """The observations in each training row: a whole number, or for copies a fraction."""
        if self.share_of_row is not None:
            return moved(self.share_of_row, partition.xp)[strata_of(partition)]
        if self.weight_of_one is None:
            return partition.xp.ones(partition.n_training_rows)
        weights = np.minimum(_users_weights(partition), _LARGEST_COUNT * self.weight_of_one)
        counts = weights / self.weight_of_one
        if self.counts_events:
            counts = counts * partition.in_training(partition.values).clip(1, _LARGEST_COUNT)
        return np.rint(counts).clip(1, _LARGEST_COUNT)

    @staticmethod
    def keys(partition: Partition) -> Hashes:
        """A number for each training row, which its copies share."""
        rows = _rows_of(partition)
        return rows.patterns if partition.values is None else rows.patterns ^ rows.outcomes


def find_observations(dataset: Dataset, loss: Loss) -> Observations:
    """Decide whether a table has plain rows, copies or counts."""
    ask, n_rows = dataset.partitions.ask_partitions, dataset.totals.n_rows
    plain, is_weighted = Observations(n_rows), any(ask(_is_weighted))
    if n_rows > SAMPLE_ROWS and _sample_shows_plain_rows(dataset, is_weighted):
        return plain
    parts = ask(partial(_different_rows, total_weight=dataset.totals.total()))
    rows = _Rows(*map(np.concatenate, zip(*parts, strict=True))).merged()
    n_patterns, chances = len(np.unique(rows.patterns)), _chances_of_repeats(rows)
    is_lookup = len(rows.patterns) <= 1.1 * n_patterns  # A pattern has one outcome, or nearly.

    if _is_grouped(rows):
        if is_lookup and _is_summary(dataset, n_patterns):
            return _as_counts(dataset, counts_events=loss.power == 1 and any(ask(_has_offset)))
        if is_weighted and chances.max() >= _CLEAR_SHARE:
            # A row that is partly of each class, as an inferred outcome is, weighs less than 1.
            is_shared = n_patterns > _FEW_PATTERNS and min(ask(_lightest_weight)) < 1
            return _as_copies(dataset, rows) if is_shared else _as_counts(dataset)

    if is_lookup:  # A price list has a row for every combination, or for every category.
        is_natural = _fills_a_grid(dataset, n_patterns) or _most_categories(dataset) >= n_patterns
    else:  # Some patterns have met by chance, and they are too few to hold out.
        is_natural = (n_patterns if dataset.has_classes else len(rows.patterns)) <= _FEW_PATTERNS
    if is_natural or not _has_copies(rows, chances, n_rows):
        return plain
    return _as_copies(dataset, rows)


def strata_of(partition: Partition) -> NDArray[np.integer]:
    """Each training row's class, or for a target of numbers whether it is zero."""
    own = partition.in_training
    return _strata(own(partition.labels.codes), own(partition.values))


def count_strata(dataset: Dataset) -> Mapping[int, Integers]:
    """The training rows in each stratum, by the number of their partition."""
    n_strata = max(2, len(dataset.totals.classes))
    return dict(dataset.partitions.ask_partitions(partial(_count_strata, n_strata=n_strata)))


class _Rows(NamedTuple):
    """Rows as hashes. Each may stand for several equal rows of the table."""

    patterns: Hashes
    outcomes: Hashes
    strata: Integers
    repeats: Integers
    weights: Integers  # whole numbers, which add up alike in any order

    @classmethod
    def of(cls, patterns: Hashes, codes: NDArray[Any], values: Any, offset: Any) -> "_Rows":
        """Rows of weight 1."""
        outcomes = mix(hash_values(codes if values is None else values))
        if offset is not None:
            outcomes = mix(outcomes ^ hash_values(offset))
        ones = namespace(codes).ones(len(codes), np.int64)
        return cls(patterns, outcomes, _strata(codes, values).astype(np.int64), ones, ones)

    def merged(self) -> "_Rows":
        """Join equal rows, and keep those with the lowest hashes: all the rows of some patterns.

        The result is on the host.
        """
        keys = self.patterns ^ self.outcomes
        _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
        repeats = np.bincount(places, self.repeats).astype(np.int64)
        weights = np.bincount(places, self.weights).astype(np.int64)
        kept = np.argsort(self.patterns[firsts], kind="stable")[:_MOST_STUDIED_ROWS]
        rows = firsts[kept]
        patterns, outcomes, strata = self.patterns[rows], self.outcomes[rows], self.strata[rows]
        return _Rows(*map(to_host, (patterns, outcomes, strata, repeats[kept], weights[kept])))

    def outcomes_of_pattern(self) -> Integers:
        """For each merged row, how many different outcomes its pattern has."""
        _, places, counts = np.unique(self.patterns, return_inverse=True, return_counts=True)
        return counts[places]


def _sample_shows_plain_rows(dataset: Dataset, is_weighted: bool) -> bool:
    """Whether too few rows of a random sample meet, for the table to have copies or counts."""
    n_rows = dataset.totals.n_rows
    chosen = np.sort(np.random.default_rng(0).choice(n_rows, SAMPLE_ROWS, replace=False))
    drawn = draw_rows(dataset.partitions.ask_partitions, _whole_rows, lambda _: chosen)
    rows = _Rows.of(hash_rows(drawn.table), drawn.codes, drawn.values, drawn.offset).merged()
    meets = rows.repeats > 1
    if is_weighted:
        meets |= rows.outcomes_of_pattern() > 1
    # A row meets its twin only if that was drawn too.
    enough = _CLEAR_SHARE / 4 * SAMPLE_ROWS / n_rows * np.bincount(rows.strata)
    return bool((np.bincount(rows.strata, meets) <= enough).all())


def _chances_of_repeats(rows: _Rows) -> Floats:
    """For each stratum, about what share of its rows chance alone would repeat.

    Rows with different outcomes are no copies, so they show how often patterns meet by chance.
    A repeat also needs the outcomes to be equal, which those of a continuous target never are.
    """
    n_outcomes, meeting, equal = rows.outcomes_of_pattern(), [], []
    for stratum in np.unique(rows.strata):
        own = rows.strata == stratum
        n_own, weights = np.count_nonzero(own), rows.weights[own]
        share = weights[n_outcomes[own] > 1].sum() / weights.sum()
        meeting.append(share * n_own / (n_own + 2))  # A row or two may meet by accident.
        counts = np.unique(rows.outcomes[own], return_counts=True)[1]
        share_of_equal_pairs = (counts * (counts - 1)).sum() / max(1, n_own * (n_own - 1))
        equal.append(min(1.0, 2 * share_of_equal_pairs * n_outcomes[own].mean()))
    return max(meeting) * np.array(equal)


def _has_copies(rows: _Rows, chances: Floats, n_rows: int) -> bool:
    """Whether some stratum has clearly more repeated rows than chance would give it.

    Rows that meet by nature mostly meet in twos. Where few do, each of a row's copies counts.
    """
    _, strata = np.unique(rows.strata, return_inverse=True)
    is_repeated = rows.repeats > 1
    n_repeated = np.bincount(strata, is_repeated)
    few_twos = np.bincount(strata, rows.repeats == 2) < n_repeated / 10
    sizes = np.where(few_twos[strata], rows.repeats, 1)
    shares = np.bincount(strata, sizes * is_repeated) / np.bincount(strata, sizes)
    fewest = _FEWEST_REPEATED * rows.repeats.sum() / n_rows
    return bool(((n_repeated >= fewest) & (shares >= chances + _CLEAR_SHARE)).any())


def _is_grouped(rows: _Rows) -> bool:
    """Whether equal rows have been joined. Those of a sample would repeat unevenly.

    A grouped table has each row once. If a column was since dropped, it has each at most once for
    every value of that column, and many rows reach that limit. The few that go beyond it are light,
    as those of pooled categories are.
    """
    limit = np.quantile(rows.repeats, 0.98, weights=rows.weights, method="inverted_cdf")
    return bool(np.mean(rows.repeats == limit) > 1 / 3)


def _is_summary(dataset: Dataset, n_patterns: int) -> bool:
    """Whether the rows are means or totals, of which a category has too few to hold any out."""
    most = min(_FEW_PATTERNS, _FEWEST_CATEGORY_ROWS * max(2, _most_categories(dataset)))
    return n_patterns < most and _fills_a_grid(dataset, n_patterns)


def _as_copies(dataset: Dataset, rows: _Rows) -> Observations:
    sizes = np.sum(list(count_strata(dataset).values()), axis=0)
    n_different = np.bincount(rows.strata, minlength=len(sizes))
    n_repeats = np.bincount(rows.strata, rows.repeats, minlength=len(sizes))
    shares = np.maximum(n_different, 1) / np.maximum(n_repeats, 1)
    return Observations(float((sizes * shares).sum()), share_of_row=shares)


def _as_counts(dataset: Dataset, counts_events: bool = False) -> Observations:
    weight_of_one = min(1.0, *dataset.partitions.ask_partitions(_lightest_weight))
    unsummed = Observations(0, None, weight_of_one, counts_events)
    sums = dataset.partitions.ask_partitions(partial(_sum_counts, observations=unsummed))
    total = rounded(sum(sums))
    if total == dataset.totals.n_rows:
        return Observations(total)
    return replace(unsummed, total=total)


def _fills_a_grid(dataset: Dataset, n_patterns: int) -> bool:
    """Whether the patterns are a good part of all combinations of bins, and no bin hides any."""
    n_bins = np.diff(dataset.edges.offsets) - 1.0  # but for that of missing values
    for feature, categories in dataset.schema.categories.items():
        n_bins[feature] = max(1, categories.n_bins)
    with np.errstate(over="ignore"):
        fewest, most = n_bins.prod(), (n_bins + 1).prod()
    return bool(n_patterns <= most and fewest <= min(4 * n_patterns, _MOST_GRID_CELLS))


def _most_categories(dataset: Dataset) -> int:
    return max((own.n_bins for own in dataset.schema.categories.values()), default=0)


def _strata(codes: NDArray[Any], values: Floats | None) -> NDArray[np.integer]:
    return codes if values is None else (values == 0).view(np.uint8)


def _count_strata(partition: Partition, n_strata: int) -> tuple[int, Integers]:
    return partition.number, count_classes(strata_of(partition), n_strata)


def _rows_of(partition: Partition) -> _Rows:
    own = partition.in_training
    hashes = hash_rows(partition.table) if partition.n_training_rows else np.empty(0, np.uint64)
    patterns = own(moved(hashes, partition.xp))
    outcomes = partition.labels.codes, partition.values, partition.offset
    return _Rows.of(patterns, *map(own, outcomes))


def _different_rows(partition: Partition, total_weight: float) -> _Rows:
    rows = _rows_of(partition)
    if partition.weights is not None:
        shares = partition.in_training(partition.weights) / total_weight
        rows = rows._replace(weights=np.ceil(shares * 2**50).astype(np.int64))
    return rows.merged()


def _whole_rows(partition: Partition) -> Strata:
    bounds = np.array([0, partition.n_training_rows])
    return Strata(partition.rows, bounds, Portions(None, np.inf))


def _is_weighted(partition: Partition) -> bool:
    return bool((_users_weights(partition) != 1).any())


def _has_offset(partition: Partition) -> bool:
    return partition.offset is not None


def _users_weights(partition: Partition) -> Floats:
    given, n_rows, xp = partition.inputs.sample_weight, partition.source.n_rows, partition.xp
    if given is None or partition.n_training_rows == 0:
        return xp.ones(partition.n_training_rows)
    return partition.in_training(read_partition_weights(given, n_rows, "sample_weight", xp))


def _lightest_weight(partition: Partition) -> float:
    return NumberRange.of(_users_weights(partition)).low


def _sum_counts(partition: Partition, observations: Observations) -> int:
    return exact_sum(observations.counts(partition))
