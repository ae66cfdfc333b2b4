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
from gpustump.boosting.adaboost.record import Record
from gpustump.boosting.adaboost.rules import Rule
from gpustump.boosting.adaboost.sample import ClassSample
from gpustump.boosting.adaboost.start import FirstWeights, weigh_against_rest
from gpustump.boosting.adaboost.teams import Batches, open_teams
from gpustump.data.arrays import Flags, Floats, Integers
from gpustump.data.table import Table
from gpustump.data.totals import ClassTotals
from gpustump.model.features import Features

_MOST_EXTRA_BYTES = 128 << 20  # for all the folds on other threads
_BYTES_PER_BIN, _BYTES_PER_CELL = 80, 12  # about what a fold holds at its peak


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

    def most_other_threads(self) -> int:
        """How many folds may be boosted beside the caller's own work. Each takes memory."""
        if self.backend.name != "numba":
            return 0  # NumPy's rounds would only take turns, and a GPU serves one fit at a time.
        table, n_boosters = self.sample.table, len(self.totals.scored_classes)
        by_booster = 8 * table.n_rows + _BYTES_PER_BIN * len(self.features.sizes)
        fold_bytes = n_boosters * by_booster + _BYTES_PER_CELL * table.n_cells
        return min(count_folds(self.totals), _MOST_EXTRA_BYTES // fold_bytes)

    def score(self, steps: Steps, table: Table) -> Floats:
        """(boosters, rows)."""
        narrow, columns = table.narrow(steps.features)
        return np.ascontiguousarray(self.backend.predict(narrow, columns, steps).values.T)

    def score_fold(
        self, wanted: Flags, n_rounds: int, cancelled: Event, fold: int
    ) -> HeldOut | None:
        """Boost the `wanted` boosters without one fold, and score its rows, if it has any."""
        with self._dealing:  # The first thread to come deals the folds for all.
            if self._dealt is None:
                self._dealt = self._deal()
        bins, folds = self._dealt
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
            teams = open_teams(first, self.branchings, self.rule, wanted, n_rounds)
            for team in teams:
                exits.enter_context(closing(team))
            batches = Batches(teams, records.append)
            n_played = 0
            while n_played < n_rounds:
                if cancelled.is_set():
                    raise CancelledError
                n_played = batches.play(n_played, n_rounds)
        return Record.join(records)


class Refits:
    """The refits of the `wanted` boosters. Any spare threads begin at once. Close it later."""

    def __init__(self, refitter: Refitter, wanted: Flags, n_rounds: int) -> None:
        self.wanted, self.n_rounds = wanted, n_rounds
        self._cancelled = Event()
        score_fold = partial(refitter.score_fold, wanted, n_rounds, self._cancelled)
        folds, threads = range(count_folds(refitter.totals)), refitter.backend.threads
        try:
            self._tasks = threads.start(score_fold, folds, refitter.most_other_threads())
        except BaseException:  # Ctrl-C may come when some of the threads have already begun.
            self._cancelled.set()
            raise

    def results(self) -> list[HeldOut]:
        """Finish every fold."""
        return [fold for fold in self._tasks.results() if fold is not None]

    def close(self) -> None:
        """Stop any fold that is still being boosted."""
        self._cancelled.set()
        self._tasks.close()
