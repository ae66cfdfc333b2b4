"""The boosters of a fit: the weights that they start from, and their stream of rounds.

A group is the boosters that run every round together. The backend decides who they are: a GPU
serves all the boosters with one launch, and a CPU may give each a thread of its own.

Rounds are run in batches, between which Python can stop, show progress or be interrupted.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import zip_longest
from time import perf_counter
from typing import NamedTuple, TypeAlias

import numpy as np

from gpustump.adaboost.loop import (
    EXHAUSTED,
    NOT_ENDED,
    Branches,
    Record,
    Rule,
    State,
    run_rounds,
    take_stumps,
)
from gpustump.adaboost.monotone import MonotoneSteps
from gpustump.backends.adaboost import Span, StumpCriterion, WeightedRows, Weights, open_groups
from gpustump.backends.backend import Bins
from gpustump.backends.by_class import RowsByClass, bin_by_class, unit_for
from gpustump.backends.numpy.adaboost import HostScanner
from gpustump.backends.shard import Shard, Shards, ShardStates
from gpustump.backends.splits import Branchings, Candidates
from gpustump.binning.edges import Edges
from gpustump.inputs.arrays import Flags, Floats, Integers
from gpustump.inputs.labels import ClassTotals, scored_classes
from gpustump.model.history import Stump

_BATCH_BRANCHES = 1 << 14  # bounds the record's memory

Round: TypeAlias = Sequence[Stump | None]
"""A stump for each booster, or None for one that has ended."""

_BATCH_SECONDS = 0.05  # too short a wait for Ctrl-C to notice
_FIRST_BATCH = 4  # rounds; the very first only scans, and so says little of how long one takes
_BATCH_GROWTH = 16


@dataclass(frozen=True, eq=False)
class FirstWeights:
    """The boosters' weights before their first round."""

    weights: Weights
    offsets: Integers
    units: Floats  # (boosters, 2): the stored weight of a row whose sample weight is 1
    histograms: Integers  # (boosters, 2, bins)

    @classmethod
    def against_rest(
        cls, totals: ClassTotals, offsets: Integers, weigh: Callable[[Floats], Weights]
    ) -> "FirstWeights":
        """A booster for each scored class. `weigh` starts them, given their units."""
        sums = totals.weights()
        units = np.empty((len(totals.scored_classes), 2))
        for booster, code in enumerate(totals.scored_classes):
            units[booster] = unit_for(np.delete(sums, code).sum()), unit_for(sums[code])
        weights = weigh(units)
        return cls(weights, offsets, units, weights.histograms())

    def counts(self) -> Floats:
        """The sample weight of each class in each bin, (classes, bins)."""
        if len(self.units) == 1:
            return self.histograms[0] / self.units[0, :, None]
        return self.histograms[:, 1] / self.units[:, 1:]

    def scales(self) -> Floats:
        """What makes each booster's stored weights sum to 1, (boosters, 2)."""
        stored = self.histograms[:, :, : self.offsets[1]].sum(axis=2)
        totals = (stored / self.units).sum(axis=1, keepdims=True)
        return 1 / (self.units * totals)


class Boosters:
    """A booster for each scored class, which run up to `n_rounds` rounds. Close it afterwards.

    If `is_wanted` is given, the boosters that it leaves out run none.

    Attributes
    ----------
    stumps
        Each booster's stumps so far.
    on_rounds
        If set, it is called with each batch of rounds.
    """

    def __init__(
        self,
        first: FirstWeights,
        branchings: Branchings,
        rule: Rule,
        n_rounds: int,
        is_wanted: Flags | None = None,
    ) -> None:
        self.stumps: list[list[Stump]] = [[] for _ in first.units]
        endings = np.full(len(self.stumps), NOT_ENDED)
        if is_wanted is not None:
            endings[~is_wanted] = EXHAUSTED
        rows = open_groups(first.weights, branchings, rule.criterion, first.histograms, n_rounds)
        scales = first.scales()
        self.groups = [BoosterGroup(own, scales, endings, rule, n_rounds) for own in rows]
        self.n_rounds = n_rounds
        self.on_rounds: Callable[[list[Round]], None] | None = None
        self._n_run = 0
        self._largest_batch = min(group.largest_batch for group in self.groups)
        self._batch = min(_FIRST_BATCH, self._largest_batch)

    @property
    def endings(self) -> list[int]:
        """Why each booster has stopped, as named in loop.py."""
        return [ending for group in self.groups for ending in group.state.endings]

    def run_all(self) -> int:
        """Run every round, and count them."""
        n_run = 0
        while rounds := self.next_rounds(self.n_rounds):
            n_run += len(rounds)
        return n_run

    def next_rounds(self, most: int) -> list[Round]:
        """The next rounds: at least one and at most `most`, or none if the fit is over."""
        start = self._n_run
        stop = min(start + most, self.n_rounds)
        running = [group for group in self.groups if not group.has_ended()]
        first_new = max(start, min((group.first_new_round() for group in running), default=stop))
        if first_new < stop:
            stop = min(stop, first_new + self._batch)
            self._run_batch(running, first_new, stop)
        self._n_run = stop
        rounds: list[Round] = list(zip_longest(*(own[start:stop] for own in self.stumps)))
        if self.on_rounds is not None:
            self.on_rounds(rounds)
        return rounds

    def close(self) -> None:
        """Let go of the threads."""
        for group in self.groups:
            group.rows.close()

    def _run_batch(self, groups: Sequence["BoosterGroup"], start: int, stop: int) -> None:
        """Run these rounds, and size the next batch by how long they took."""
        began = perf_counter()
        side_by_side = groups[0].rows.side_by_side
        for made in side_by_side(lambda group: group.new_stumps(start, stop), groups):
            for booster, stump in made:
                self.stumps[booster].append(stump)
        seconds_per_round = max(perf_counter() - began, 1e-9) / (stop - start)
        in_time = int(_BATCH_SECONDS / seconds_per_round)
        self._batch = max(1, min(in_time, _BATCH_GROWTH * self._batch, self._largest_batch))


class BoosterGroup:
    """Some boosters' rows, and the state of their rounds."""

    def __init__(
        self, rows: WeightedRows, scales: Floats, endings: Integers, rule: Rule, n_rounds: int
    ) -> None:
        n_boosters, most_branches = len(rows.boosters), rows.branchings.most_branches
        own = slice(rows.boosters.start, rows.boosters.stop)
        rows.scales[:] = rows.to_numbers(scales[own])
        self.rows = rows
        self.largest_batch = min(n_rounds, 1 + _BATCH_BRANCHES // (n_boosters * most_branches))
        self.state = State(
            rule=rule,
            endings=rows.to_numbers(endings[own]),
            first_rounds=rows.to_numbers(np.zeros(n_boosters, np.int64)),
            branches=Branches.empty(rows, most_branches),
            monotone=MonotoneSteps.start(rows),
            record=Record.empty(rows, self.largest_batch * n_boosters, most_branches),
        )

    def new_stumps(self, start: int, stop: int) -> list[tuple[int, Stump]]:
        """Run those of these rounds that are new. Returns each stump after its booster."""
        start = max(start, self.first_new_round())
        self.rows.call(run_rounds, self.state, start, stop)
        stumps = take_stumps(self.state.record, self.rows.branchings)
        return [(self.rows.boosters[place], stump) for place, stump in stumps]

    def first_new_round(self) -> int:
        """The first round that a warm start has not given to every booster."""
        return int(min(self.state.first_rounds))

    def has_ended(self) -> bool:
        """Whether no booster can go on."""
        return NOT_ENDED not in self.state.endings


def weigh_shards(shards: Shards, edges: Edges, units: Floats) -> Weights:
    """Bin each shard's rows, and start the boosters on them."""
    weights = shards.start(partial(_weigh, edges=edges, units=units))
    return ClusterWeights(weights) if weights.local is None else weights.local


def weigh_against_rest(rows: RowsByClass, bins: Bins, units: Floats) -> Weights:
    """Start a booster for each scored class, against the rest."""
    bounds = rows.bounds.tolist()
    codes = scored_classes(len(rows.classes))
    spans = [Span(0, bounds[code], bounds[code + 1], bounds[-1]) for code in codes]
    return bins.weigh(spans, rows.weights, units)


class Update(NamedTuple):
    """The arguments of `Weights.reweight`."""

    booster: int
    feature: int
    factors: Floats


class ClusterWeights:
    """A round is one call to each shard: every booster's update goes out, and histograms return."""

    def __init__(self, by_shard: ShardStates[Weights]) -> None:
        self._by_shard = by_shard
        self._updates: list[Update] = []

    def reweight(self, booster: int, feature: int, factors: Floats) -> None:
        self._updates.append(Update(booster, feature, factors))

    def histograms(self) -> Integers:
        if self._updates:
            self._by_shard.tell(partial(_reweight, updates=self._updates))
            self._updates = []
        return reduce(np.add, self._by_shard.ask(_histograms))

    def scanner(self, candidates: Candidates, criterion: StumpCriterion) -> HostScanner:
        return HostScanner(self.histograms, candidates, criterion)


def _weigh(shard: Shard, edges: Edges, units: Floats) -> Weights:
    return weigh_against_rest(*bin_by_class(shard, edges), units)


def _reweight(weights: Weights, updates: list[Update]) -> None:
    for update in updates:
        weights.reweight(*update)


def _histograms(weights: Weights) -> Integers:
    return weights.histograms()
