"""Boosting again without each fold, for scores of rows that the boosters have not seen."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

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
        if len(self.wanted) == 1:  # A lone booster would leave threads idle.
            return self._refit_together([start() for start in starts])
        # Several fill the threads, and their histograms may be too large to hold for every fold.
        return [steps for start in starts for steps in self._refit_together([start()])]

    def _refit_together(self, folds: list[FirstWeights]) -> list[Steps]:
        records: list[list[Record]] = [[] for _ in folds]
        fold_of: dict[Team, int] = {}

        def take(team: Team, record: Record) -> None:
            records[fold_of[team]].append(record)

        with ExitStack() as exits:
            for fold, first in enumerate(folds):
                for team in open_teams(first, self.branchings, self.rule, self.n_rounds):
                    exits.callback(team.close)
                    fold_of[team] = fold
                    self._end_unwanted(team)
            self._play(list(fold_of), take)
        return [self._add_up(first, own) for first, own in zip(folds, records, strict=True)]

    def _end_unwanted(self, team: Team) -> None:
        for place, booster in enumerate(team.rows.boosters):
            if not self.wanted[booster]:
                team.state.endings[place] = EXHAUSTED

    def _play(self, teams: list[Team], take: Callable[[Team, Record], None]) -> None:
        # A team that needs every thread, or the GPU, keeps them until it has finished.
        groups = [teams] if teams[0].rows.teams_at_once > 1 else [[team] for team in teams]
        for group in groups:
            batches, n_played = Batches(group, take), 0
            while n_played < self.n_rounds:
                n_played = batches.play(n_played, self.n_rounds)
            for team in group:
                team.close()

    def _add_up(self, first: FirstWeights, records: list[Record]) -> Steps:
        record, occupied = Record.join(records), first.counts().sum(axis=0) > 0
        return fold_steps(record, occupied, len(self.wanted), self.features, self.branchings)
