"""Dividing the boosters into teams.

A team is the boosters that play every round together. The backend decides who they are: a GPU
serves all the boosters with one launch, and a CPU may give each a thread of its own.
"""

import numpy as np

from gpustump.backends.rows import WeightedRows
from gpustump.boosting.adaboost.branches import Branches
from gpustump.boosting.adaboost.loop import NOT_ENDED, State, play_rounds
from gpustump.boosting.adaboost.monotone import MonotoneSteps
from gpustump.boosting.adaboost.record import Record, read_stumps
from gpustump.boosting.adaboost.rules import Rule
from gpustump.data.arrays import Floats, Integers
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
