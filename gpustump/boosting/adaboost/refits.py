"""Boosting again without each fold, for scores of rows that the boosters have not seen."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

from gpustump.backends.branching import Branchings
from gpustump.backends.steps import Steps
from gpustump.boosting.adaboost.fold_steps import fold_steps
from gpustump.boosting.adaboost.loop import EXHAUSTED
from gpustump.boosting.adaboost.record import Record
from gpustump.boosting.adaboost.rules import Rule
from gpustump.boosting.adaboost.start import FirstWeights
from gpustump.boosting.adaboost.teams import Batches, Team, open_teams
from gpustump.data.arrays import Flags
from gpustump.model.features import Features


class _Fold(NamedTuple):
    teams: list[Team]
    occupied: Flags  # which bins have rows
    records: list[Record]


@dataclass(frozen=True, eq=False)
class Refitter:
    """Repeats a fit's rounds on other rows, for the boosters that are `wanted`."""

    features: Features
    branchings: Branchings
    rule: Rule
    wanted: Flags
    n_rounds: int

    def refit(self, starts: Sequence[Callable[[], FirstWeights]]) -> list[Steps]:
        """Each fold's model, given the functions that start each fold's boosters."""
        models: list[Steps] = []
        while len(models) < len(starts):
            models += self._refit_some(starts[len(models) :])
        return models

    def _refit_some(self, starts: Sequence[Callable[[], FirstWeights]]) -> list[Steps]:
        """The first fold, or all of them if one would leave threads idle. Each takes memory."""
        with ExitStack() as exits:
            folds = [self._open(starts[0](), exits)]
            if len(self.wanted) == 1 and folds[0].teams[0].rows.teams_at_once > 1:
                folds += [self._open(start(), exits) for start in starts[1:]]
            fold_of = {team: fold for fold in folds for team in fold.teams}
            batches = Batches(list(fold_of), lambda team, own: fold_of[team].records.append(own))
            n_played = 0
            while n_played < self.n_rounds:
                n_played = batches.play(n_played, self.n_rounds)
        return [self._add_up(fold) for fold in folds]

    def _open(self, first: FirstWeights, exits: ExitStack) -> _Fold:
        teams = open_teams(first, self.branchings, self.rule, self.n_rounds)
        for team in teams:
            exits.callback(team.close)
            for place, booster in enumerate(team.rows.boosters):
                if not self.wanted[booster]:
                    team.state.endings[place] = EXHAUSTED
        return _Fold(teams, occupied=first.counts().sum(axis=0) > 0, records=[])

    def _add_up(self, fold: _Fold) -> Steps:
        record = Record.join(fold.records)
        return fold_steps(record, fold.occupied, len(self.wanted), self.features, self.branchings)
