"""Playing the rounds in batches, between which Python can stop, show progress or be interrupted.

A team is the boosters that play every round together. The backend decides who they are: a GPU
serves all the boosters with one launch, and a CPU may give each a thread of its own.
"""

from collections.abc import Callable, Sequence
from time import perf_counter

import numpy as np

from gpustump.backends.branching import Branchings
from gpustump.backends.rows import WeightedRows, open_team_rows
from gpustump.boosting.adaboost.branches import Branches
from gpustump.boosting.adaboost.loop import EXHAUSTED, NOT_ENDED, State, play_rounds
from gpustump.boosting.adaboost.monotone import MonotoneSteps
from gpustump.boosting.adaboost.record import Record
from gpustump.boosting.adaboost.rules import Rule
from gpustump.boosting.adaboost.start import FirstWeights
from gpustump.data.arrays import Flags, Floats, Integers

_BATCH_SECONDS = 0.05  # too short a wait for Ctrl-C to notice
_BATCH_BRANCHES = 1 << 14  # bounds the record's memory
_FIRST_BATCH = 4  # rounds; the very first only scans, and so says little of how long one takes
_BATCH_GROWTH = 16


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

    def play(self, start: int, stop: int) -> Record:
        """Play these rounds, apart from any that all the boosters have replayed."""
        start = max(start, self.first_new_round())
        n_stumps = self.rows.run(play_rounds, self.state, start, stop)
        return self.state.record.copy(n_stumps, self.rows.boosters.start)

    def first_new_round(self) -> int:
        """The first round that some booster has not replayed."""
        return int(min(self.state.first_rounds))

    def has_ended(self) -> bool:
        """Whether no booster can go on."""
        return NOT_ENDED not in self.state.endings

    def close(self) -> None:
        """Let go of the threads."""
        self.rows.close()


def open_teams(
    first: FirstWeights, branchings: Branchings, rule: Rule, is_wanted: Flags, n_rounds: int
) -> list[Team]:
    """Every booster's team, ready for up to `n_rounds` rounds. Those not wanted play none."""
    weights, histograms = first.weights, first.histograms
    rows = open_team_rows(weights, branchings, rule.criterion, histograms, is_wanted, n_rounds)
    scales, endings = first.scales(), np.where(is_wanted, NOT_ENDED, EXHAUSTED)
    return [Team(own, scales, endings, rule, n_rounds) for own in rows]


class Batches:
    """Plays several teams' rounds, side by side if the backend can.

    `take(record)` gets each team's stumps. It may be called on several threads at once.
    """

    def __init__(self, teams: Sequence[Team], take: Callable[[Record], None]) -> None:
        self._teams, self._take = teams, take
        self._largest = min(team.largest_batch for team in teams)
        self._size = min(_FIRST_BATCH, self._largest)

    def play(self, start: int, stop: int) -> int:
        """Play a batch of the rounds from `start` to `stop`, and return where it stopped."""
        playing = [team for team in self._teams if not team.has_ended()]
        first_new = min((team.first_new_round() for team in playing), default=stop)
        start = max(start, first_new)
        if start >= stop:
            return stop
        stop = min(stop, start + self._size)

        def play_team(team: Team) -> None:
            self._take(team.play(start, stop))

        began = perf_counter()
        playing[0].rows.side_by_side(play_team, playing)
        seconds_per_round = max(perf_counter() - began, 1e-9) / (stop - start)
        in_time = int(_BATCH_SECONDS / seconds_per_round)
        self._size = max(1, min(in_time, _BATCH_GROWTH * self._size, self._largest))
        return stop
