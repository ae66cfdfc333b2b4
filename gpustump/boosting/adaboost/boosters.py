"""The boosters of a fit, as a stream of rounds.

Rounds are played in batches, between which Python can stop, show progress or be interrupted.
"""

from collections.abc import Sequence
from itertools import zip_longest
from time import perf_counter
from typing import TypeAlias

import numpy as np

from gpustump.backends.branching import Branchings
from gpustump.backends.rows import open_team_rows
from gpustump.boosting.adaboost.loop import EXHAUSTED, NOT_ENDED
from gpustump.boosting.adaboost.replay import replay
from gpustump.boosting.adaboost.rules import Rule
from gpustump.boosting.adaboost.start import FirstWeights
from gpustump.boosting.adaboost.teams import Team
from gpustump.data.arrays import Flags
from gpustump.model.history import Stump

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
