"""The boosters of a fit, as a stream of rounds."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import TypeAlias

import numpy as np

from gpustump.backends.branching import Branchings
from gpustump.boosting.adaboost.record import Record, read_stumps
from gpustump.boosting.adaboost.replay import replay
from gpustump.boosting.adaboost.rules import Rule
from gpustump.boosting.adaboost.start import FirstWeights
from gpustump.boosting.adaboost.teams import Batches, open_teams
from gpustump.model.history import Stump

Round: TypeAlias = Sequence[Stump | None]
"""A stump for each booster, or None for one that has ended."""


class Boosters:
    """A booster for each scored class, which play up to `n_rounds` rounds. Close it afterwards.

    Attributes
    ----------
    stumps
        Each booster's stumps so far.
    """

    def __init__(
        self, first: FirstWeights, branchings: Branchings, rule: Rule, n_rounds: int
    ) -> None:
        stumps: list[list[Stump]] = [[] for _ in first.units]

        def take(record: Record) -> None:
            for booster, stump in read_stumps(record, branchings):
                stumps[booster].append(stump)

        self.stumps = stumps
        self._teams = open_teams(first, branchings, rule, np.ones(len(stumps), bool), n_rounds)
        self._batches = Batches(self._teams, take)
        self._n_rounds = n_rounds
        self._n_played = 0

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
        stop = self._n_played = self._batches.play(start, min(start + most, self._n_rounds))
        return list(zip_longest(*(own[start:stop] for own in self.stumps)))

    def close(self) -> None:
        """Let go of the threads."""
        for team in self._teams:
            team.close()
