"""Boosting again without each fold, for scores of rows that the boosters have not seen."""

from concurrent.futures import CancelledError
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from threading import Event, Lock
from typing import NamedTuple

import numpy as np

from gpustump.backends.branching import Branchings
from gpustump.backends.interface import Backend, Bins
from gpustump.backends.steps import Steps
from gpustump.boosting.adaboost.fold_steps import fold_steps
from gpustump.boosting.adaboost.folds import count_folds, deal, training_rows
from gpustump.boosting.adaboost.loop import EXHAUSTED
from gpustump.boosting.adaboost.record import Record
from gpustump.boosting.adaboost.rules import Rule
from gpustump.boosting.adaboost.sample import ClassSample
from gpustump.boosting.adaboost.start import FirstWeights, weigh_against_rest
from gpustump.boosting.adaboost.teams import Batches, open_teams
from gpustump.data.arrays import Flags, Floats, Integers
from gpustump.data.table import Table
from gpustump.data.totals import ClassTotals
from gpustump.model.features import Features

_MOST_CELLS_SIDE_BY_SIDE = 1 << 23  # weights and histogram cells of one fold, 8 bytes each


class HeldOut(NamedTuple):
    """One fold's rows in the sample, and their scores from boosters that have not seen them."""

    rows: Integers
    weights: Floats
    scores: Floats  # (boosters, rows)


@dataclass(eq=False)
class Refitter:
    """All that is needed to repeat a fit's rounds on part of its sample."""

    backend: Backend
    totals: ClassTotals
    sample: ClassSample
    features: Features
    branchings: Branchings
    rule: Rule
    _dealt: tuple[Bins, Floats] | None = None
    _dealing: Lock = field(default_factory=Lock)

    def can_use_threads(self) -> bool:
        """Whether folds may have threads of their own. Each takes memory while it is boosted."""
        n_boosters = len(self.totals.scored_classes)
        cells = n_boosters * (self.sample.table.n_rows + 2 * len(self.features.sizes))
        # NumPy's rounds would only take turns, and a GPU serves one fit at a time.
        return self.backend.name == "numba" and cells <= _MOST_CELLS_SIDE_BY_SIDE

    def score(self, steps: Steps, table: Table) -> Floats:
        """(boosters, rows)."""
        narrow, columns = table.narrow(steps.features)
        return np.ascontiguousarray(self.backend.predict(narrow, columns, steps).values.T)

    def hold_out(self, wanted: Flags, n_rounds: int, cancelled: Event, fold: int) -> HeldOut | None:
        """Boost the `wanted` boosters without one fold, and score its rows, if it has any."""
        with self._dealing:  # The first thread to come deals the folds for all.
            self._dealt = bins, folds = self._dealt or self._deal()
        if not folds[fold].any():
            return None
        rows = training_rows(self.sample.rows, folds, fold, self.totals)
        weigh = partial(weigh_against_rest, rows, bins.take(rows.rows))
        first = FirstWeights.against_rest(rows.totals(), self.features.edges.offsets, weigh)
        record = self._boost(first, wanted, n_rounds, cancelled)

        occupied = first.counts().sum(axis=0) > 0
        steps = fold_steps(record, occupied, len(wanted), self.features, self.branchings)
        held_out = np.flatnonzero(folds[fold])
        scores = self.score(steps, self.sample.table.excerpt(held_out))
        return HeldOut(held_out, folds[fold, held_out], scores)

    def _deal(self) -> tuple[Bins, Floats]:
        bins = self.backend.bin(self.sample.table, self.features.edges)
        return bins, deal(self.sample.rows, bins, self.features, self.totals)

    def _boost(self, first: FirstWeights, wanted: Flags, n_rounds: int, cancelled: Event) -> Record:
        records: list[Record] = []
        with ExitStack() as exits:
            teams = open_teams(first, self.branchings, self.rule, n_rounds)
            for team in teams:
                exits.enter_context(closing(team))
                for place, booster in enumerate(team.rows.boosters):
                    if not wanted[booster]:
                        team.state.endings[place] = EXHAUSTED
            batches = Batches(teams, records.append)
            n_played = 0
            while n_played < n_rounds:
                if cancelled.is_set():
                    raise CancelledError
                n_played = batches.play(n_played, n_rounds)
        return Record.join(records)


class Refits:
    """The refits of the `wanted` boosters, which other threads begin at once. Close it later."""

    def __init__(self, refitter: Refitter, wanted: Flags, n_rounds: int) -> None:
        self.wanted, self.n_rounds = wanted, n_rounds
        self._cancelled = Event()
        hold_out = partial(refitter.hold_out, wanted, n_rounds, self._cancelled)
        n_folds = count_folds(refitter.totals)
        most_others = n_folds if refitter.can_use_threads() else 0
        self._tasks = refitter.backend.threads.start(hold_out, range(n_folds), most_others)

    def results(self) -> list[HeldOut]:
        """Finish every fold."""
        return [fold for fold in self._tasks.results() if fold is not None]

    def close(self) -> None:
        """Stop any fold that is still being boosted."""
        self._cancelled.set()
        self._tasks.close()
