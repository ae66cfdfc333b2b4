"""The boosters of a fit, as a stream of rounds.

A team is the boosters that play every round together. The backend decides who they are: a GPU
serves all the boosters with one launch, and a CPU may give each a thread of its own.

Rounds are played in batches, between which Python can stop, show progress or be interrupted.
"""

from collections.abc import Sequence
from itertools import zip_longest
from time import perf_counter
from typing import TypeAlias

import numpy as np

from gpustump.adaboost.loop import (
    EXHAUSTED,
    NOT_ENDED,
    Record,
    State,
    is_kept,
    plan_reweighting,
    play_rounds,
    read_stumps,
)
from gpustump.adaboost.monotone import MonotoneSteps, add_step
from gpustump.adaboost.rules import Branches, Rule, normalise
from gpustump.adaboost.weights import FirstWeights
from gpustump.backends.rounds import Candidate, WeightedRows, open_team_rows
from gpustump.backends.splits import WHOLE, Branching, Branchings
from gpustump.inputs.arrays import Flags, Floats, Integers
from gpustump.model.history import Stump

_BATCH_BRANCHES = 1 << 14  # bounds the record's memory


class Team:
    """Some boosters' rows, and the state of their rounds. Close it afterwards."""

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

    def play(self, start: int, stop: int) -> list[tuple[int, Stump]]:
        """Play these rounds, unless replayed. Returns each stump after the booster that made it."""
        start = max(start, self.first_new_round())
        n_stumps = self.rows.run(play_rounds, self.state, start, stop)
        stumps = read_stumps(self.state.record, n_stumps, self.rows.branchings)
        return [(self.rows.boosters[place], stump) for place, stump in stumps]

    def first_new_round(self) -> int:
        """The first round that some booster has not replayed."""
        return int(min(self.state.first_rounds))

    def has_ended(self) -> bool:
        """Whether no booster can go on."""
        return NOT_ENDED not in self.state.endings


def replay(
    rows: WeightedRows, state: State, earlier: Sequence[Sequence[Stump]]
) -> list[list[Stump]]:
    """Play each booster's earlier stumps again, and return those that it keeps."""
    kept: list[list[Stump]] = [[] for _ in earlier]
    for round in range(max(len(stumps) for stumps in earlier)):
        rows.scan()
        for booster, stumps in enumerate(earlier):
            if state.endings[booster] != NOT_ENDED or round >= len(stumps):
                continue
            _replay_stump(rows, state, booster, stumps[round])
            if is_kept(state.endings[booster], round):
                kept[booster].append(stumps[round])
    return kept


def _replay_stump(rows: WeightedRows, state: State, booster: int, stump: Stump) -> None:
    """The stump's own branches are used, since another leaf size may no longer allow them."""
    feature, n_branches = stump.feature or 0, len(stump.outputs)
    start, stop = rows.branchings.offsets[feature : feature + 2]
    if stump.feature is None:
        number, branching = WHOLE, rows.branchings.of(0, WHOLE)
    else:
        n_left = int(np.count_nonzero(stump.branch_of_bin[:-1] == 0))
        number, branching = 2 * (start + max(n_left - 1, 0)), Branching.of(stump.branch_of_bin)
    split = Candidate(feature, number, n_branches, np.nan)

    branches = Branches(
        sums=branching.sums(rows.scanner.profile(booster, feature).histogram),
        sizes=branching.sums(rows.first_histograms[booster, :, start:stop]),
        weights=np.empty((2, n_branches)),
        outputs=stump.outputs,
        factors=[[0.0] * n_branches for _ in range(2)],
    )
    state, scales = state._replace(branches=branches), rows.scales[booster]
    normalise(branches, n_branches, scales)
    if plan_reweighting(state, booster, split, stump.weight, stump.error, scales):
        by_bin = np.take(branches.factors, branching.branch_of_bin, axis=1, mode="clip")
        rows.weights.reweight(rows.boosters[booster], feature, by_bin)
        add_step(state.monotone, rows, split, stump.weight, stump.outputs)


Round: TypeAlias = Sequence[Stump | None]
"""A stump for each booster, or None for one that has ended."""

_BATCH_SECONDS = 0.05  # too short a wait for Ctrl-C to notice
_FIRST_BATCH = 4  # rounds; the very first only scans, and so says little of how long one takes
_BATCH_GROWTH = 16


class Boosters:
    """A booster for each scored class, which play up to `n_rounds` rounds. Close it afterwards.

    If `is_wanted` is given, the boosters that it leaves out play none.

    Attributes
    ----------
    stumps
        Each booster's stumps so far.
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
        rows = open_team_rows(first.weights, branchings, rule.criterion, first.histograms, n_rounds)
        scales = first.scales()
        self._teams = [Team(own, scales, endings, rule, n_rounds) for own in rows]
        self._n_rounds = n_rounds
        self._n_played = 0
        self._largest_batch = min(team.largest_batch for team in self._teams)
        self._batch = min(_FIRST_BATCH, self._largest_batch)

    @property
    def endings(self) -> list[int]:
        """Why each booster has stopped, as named in loop.py."""
        return [ending for team in self._teams for ending in team.state.endings]

    def replay(self, earlier: Sequence[Sequence[Stump]]) -> None:
        """Before any round is played, take each booster's first stumps from an earlier fit."""
        for team in self._teams:
            boosters = team.rows.boosters
            kept = replay(team.rows, team.state, [earlier[b][: self._n_rounds] for b in boosters])
            team.state.first_rounds[:] = [len(own) for own in kept]
            self.stumps[boosters.start : boosters.stop] = kept

    def play(self, most: int) -> list[Round]:
        """The next rounds: at least one and at most `most`, or none if the fit is over."""
        start = self._n_played
        stop = min(start + most, self._n_rounds)
        playing = [team for team in self._teams if not team.has_ended()]
        first_new = max(start, min((team.first_new_round() for team in playing), default=stop))
        if first_new < stop:
            stop = min(stop, first_new + self._batch)
            self._play_batch(playing, first_new, stop)
        self._n_played = stop
        return list(zip_longest(*(own[start:stop] for own in self.stumps)))

    def close(self) -> None:
        """Let go of the threads."""
        for team in self._teams:
            team.rows.close()

    def _play_batch(self, teams: Sequence[Team], start: int, stop: int) -> None:
        """Play these rounds, and size the next batch by how long they took."""
        began = perf_counter()
        for made in teams[0].rows.side_by_side(lambda team: team.play(start, stop), teams):
            for booster, stump in made:
                self.stumps[booster].append(stump)
        seconds_per_round = max(perf_counter() - began, 1e-9) / (stop - start)
        in_time = int(_BATCH_SECONDS / seconds_per_round)
        self._batch = max(1, min(in_time, _BATCH_GROWTH * self._batch, self._largest_batch))
