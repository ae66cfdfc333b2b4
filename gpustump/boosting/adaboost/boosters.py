"""Playing the rounds in batches, between which Python can stop, show progress or be interrupted."""

from collections.abc import Sequence
from itertools import zip_longest
from time import perf_counter
from typing import TypeAlias

import numpy as np

from gpustump.backends.branching import Branchings
from gpustump.backends.rows import open_rows
from gpustump.boosting.adaboost.branches import Branches
from gpustump.boosting.adaboost.loop import NOT_ENDED, State, play_rounds
from gpustump.boosting.adaboost.monotone import MonotoneSteps
from gpustump.boosting.adaboost.record import Record, read_stumps
from gpustump.boosting.adaboost.replay import replay
from gpustump.boosting.adaboost.rules import Rule
from gpustump.boosting.adaboost.start import FirstWeights
from gpustump.model.history import Stump

Round: TypeAlias = Sequence[Stump | None]
"""A stump for each booster, or None for one that has ended."""

_BATCH_SECONDS = 0.05  # too short a wait for Ctrl-C to notice
_BATCH_BRANCHES = 1 << 12  # bounds the record's memory


class Boosters:
    """A booster for each scored class, which play up to `n_rounds` rounds. Close it afterwards.

    Attributes
    ----------
    stumps
        Each booster's stumps so far.
    endings
        Why each booster has stopped, as named in loop.py.
    """

    def __init__(
        self, first: FirstWeights, branchings: Branchings, rule: Rule, n_rounds: int
    ) -> None:
        n_boosters, most_branches = len(first.units), branchings.most_branches
        self._rows = rows = open_rows(first.weights, branchings, rule.criterion, first.histograms)
        rows.scales[:] = rows.to_numbers(first.scales())
        self._n_rounds = n_rounds
        self._n_played = 0
        self._largest_batch = min(n_rounds, 1 + _BATCH_BRANCHES // (n_boosters * most_branches))
        self._batch_size = 1  # until it is known how long a round takes

        self.stumps: list[list[Stump]] = [[] for _ in range(n_boosters)]
        self.endings = rows.to_numbers(np.full(n_boosters, NOT_ENDED, np.int64))
        self._state = State(
            rule=rule,
            endings=self.endings,
            first_rounds=rows.to_numbers(np.zeros(n_boosters, np.int64)),
            branches=Branches.empty(rows, most_branches),
            monotone=MonotoneSteps.start(rows),
            record=Record.empty(rows, self._largest_batch * n_boosters, most_branches),
        )

    def replay(self, earlier: Sequence[Sequence[Stump]]) -> None:
        """Before any round is played, take each booster's first stumps from an earlier fit."""
        self.stumps = replay(self._rows, self._state, [own[: self._n_rounds] for own in earlier])
        self._state.first_rounds[:] = [len(own) for own in self.stumps]

    def play(self, most: int) -> list[Round]:
        """The next rounds: at least one and at most `most`, or none if the fit is over."""
        start = self._n_played
        stop = min(start + most, start + self._batch_size, self._n_rounds)
        # Rounds that every booster has replayed need only be handed on.
        first_new = max(start, int(min(self._state.first_rounds)))
        if first_new < stop:
            self._play_batch(first_new, stop)
        self._n_played = stop
        return list(zip_longest(*(own[start:stop] for own in self.stumps)))

    def close(self) -> None:
        """Let go of the threads."""
        self._rows.close()

    def _play_batch(self, start: int, stop: int) -> None:
        began = perf_counter()
        n_stumps = self._rows.run(play_rounds, self._state, start, stop)
        seconds_per_round = max(perf_counter() - began, 1e-9) / (stop - start)
        # Batches grow by steps, since the first round only scans and is quicker than the rest.
        in_time = min(int(_BATCH_SECONDS / seconds_per_round), 4 * self._batch_size)
        self._batch_size = max(1, min(in_time, self._largest_batch))
        for booster, stump in read_stumps(self._state.record, n_stumps, self._rows.branchings):
            self.stumps[booster].append(stump)
