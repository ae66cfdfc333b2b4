"""The boosting loop: sweeps over the terms, each taking only the stumps that gain enough.

Taking the single best stump of all terms would need every term's sums after every stump. A sweep
instead reads the rows once for a term, and takes its stumps while they gain more than a bar. The
bar falls with each sweep, so the stumps still come about in order of their gain.

The sums of several terms are taken together, which spares a GPU or a cluster most of its waits.
Terms that are alike then take the same step twice. Once that raises the held-out loss, the sweep is
undone, and boosting goes on with more care.
"""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from gpustump.additive.rows import TrainingRows
from gpustump.additive.stumps import Grid, Learner
from gpustump.backends.additive import Step, StumpRule
from gpustump.backends.formulas import newton_step
from gpustump.inputs.arrays import Floats, Integers

_STUMPS_PER_VISIT = 40
_NEAR_THE_BAR = 0.5  # A term whose last gain was below this share of the bar is passed over,
_MOST_SWEEPS_AWAY = 4  # but not for longer than this.
_INTERCEPT_STEPS = 10
_BEYOND_CHANCE = 2.0  # times what noise alone gives a split
_IDLE_SHARE = 0.2  # of the sweeps

# As shares of the loss:
_LEAST_IMPROVEMENT = 1e-5
_CLEAR_FALL = 5e-3  # A smaller one renews patience only while there is more to learn.
_CLEAR_RISE = 3e-3  # uses up patience twice as fast
_NO_LOSS = 1e-9  # of the first loss

_RESOLUTION = 2.0**-30  # Steps are multiples of it, so they add up, and are taken back, exactly.

Schedule: TypeAlias = Callable[[float], Sequence[Learner]]
"""The terms that a sweep should consider, given its bar."""


@dataclass(frozen=True)
class Pace:
    """How fast boosting goes, and for how long."""

    learning_rate: float
    smoothing: float  # added to each branch's hessian
    largest_step: float  # of one visit, in any cell
    max_rounds: int
    bar_decay: float = 0.6  # in each sweep
    lowest_bar: float = 0.45  # of the best gain left, so that weak terms wait for strong ones
    patience: int = 4  # sweeps
    batch_size: int = 4  # terms

    def has_patience(self, n_idle: int, n_sweeps: int) -> bool:
        """Whether to go on. A long run gets longer, since its loss falls by fits and starts."""
        return n_idle < max(self.patience, int(_IDLE_SHARE * n_sweeps))

    def with_more_care(self) -> "Pace":
        """For terms that are alike, and so would take each other's stumps under a low bar."""
        batch_size = math.ceil(self.batch_size / 4)
        return replace(self, batch_size=batch_size, lowest_bar=2 * self.lowest_bar)

    def next_bar(self, bar: float, top_gain: float) -> float:
        """The bar that follows a sweep which left this gain."""
        return max(min(bar, top_gain) * self.bar_decay, top_gain * self.lowest_bar)


class Booster:
    """Boosts all bags and outputs together."""

    def __init__(self, rows: TrainingRows, intercept: Grid, pace: Pace) -> None:
        """`intercept` is a term of one cell."""
        self.n_rounds = 0
        self._rows, self._intercept, self._pace = rows, intercept, pace
        self._since_kept: list[tuple[Grid, Step]] = []
        self._n_sweeps = 0
        self._kept_loss = rows.held_out_loss()
        self._negligible = _NO_LOSS * self._kept_loss

    def fit_intercept(self) -> None:
        """Take one Newton step for every output's intercept."""
        outputs = np.arange(len(self._intercept.scores))
        sums = self._rows.sum_derivatives(self._intercept.cells, outputs)
        self._take(self._intercept, outputs, newton_step(sums[:, 0], sums[:, 1], 1.0))

    def settle_intercept(self) -> None:
        """Fit the intercept alone, as far as it goes."""
        for _ in range(_INTERCEPT_STEPS):
            self.fit_intercept()
            self._keep(self._rows.held_out_loss())

    def boost(self, schedule: Schedule, slack: float = 0.0) -> Iterator[None]:
        """Sweep until the held-out loss stops falling, and go back to where it was lowest.

        A later sweep is kept too, if it gave back less than the share `slack` of that fall.
        Yields after each sweep.
        """
        pace, last_round = self._pace, self.n_rounds + self._pace.max_rounds
        # No stump clears the first sweep's bar, so it only measures the gains.
        top_gain = self._sweep(schedule(math.inf), math.inf, last_round, batch_size=sys.maxsize)
        bar = pace.next_bar(math.inf, top_gain)
        self._keep(self._rows.held_out_loss())
        first_loss = lowest = last_progress = self._kept_loss
        n_sweeps = n_idle = 0
        while pace.has_patience(n_idle, n_sweeps) and self.n_rounds < last_round and bar > 0:
            rounds_before = self.n_rounds
            top_gain = self._sweep(schedule(bar), bar, last_round, pace.batch_size)
            loss, margin = self._rows.held_out_loss(), self._margin(_LEAST_IMPROVEMENT)
            yield
            if pace.batch_size > 1 and loss > lowest + margin:
                self._go_back()
                self.n_rounds, pace = rounds_before, pace.with_more_care()
                continue

            n_sweeps += 1
            n_idle += 2 if loss > lowest + self._margin(_CLEAR_RISE) else 1
            if loss < lowest + slack * (first_loss - lowest) - margin:
                self._keep(loss)
            if loss < lowest - margin:
                lowest = loss
                is_clear_fall = loss < last_progress - self._margin(_CLEAR_FALL)
                if is_clear_fall or self._has_more_to_learn(top_gain, bar):
                    last_progress, n_idle = loss, 0
            bar = pace.next_bar(bar, top_gain)
        self._go_back()

    def drop_unless_useful(self, grid: Grid, least_share: float) -> None:
        """Take a term out of the model, unless that raises the held-out loss by this share."""
        if not grid.scores.any():
            return
        scores = grid.scores.copy()
        self._change(grid, -scores)
        loss = self._rows.held_out_loss()
        if loss > self._kept_loss + self._margin(least_share):
            self._change(grid, scores)
        else:
            self._kept_loss = loss

    def _has_more_to_learn(self, top_gain: float, bar: float) -> bool:
        """Whether the bar held stumps back, or the best one left gains more than by chance."""
        return top_gain <= bar or top_gain > _BEYOND_CHANCE * self._rows.dispersions()[0].mean()

    def _keep(self, loss: float) -> None:
        """Make this the point to go back to."""
        self._kept_loss = loss
        self._since_kept.clear()

    def _margin(self, share: float) -> float:
        """This share of the loss, which for a quantile may be negative."""
        return share * abs(self._kept_loss) + self._negligible

    def _sweep(
        self, learners: Sequence[Learner], bar: float, last_round: int, batch_size: int
    ) -> float:
        """Visit the terms that may clear the bar, and return the best gain that is left."""
        self._n_sweeps += 1
        self.fit_intercept()
        visits = []
        for learner in learners:
            grid = learner.grid
            is_due = self._n_sweeps - grid.last_sweeps >= _MOST_SWEEPS_AWAY
            if len(outputs := np.flatnonzero((grid.gains >= _NEAR_THE_BAR * bar) | is_due)):
                visits.append((learner, outputs))

        # Neighbouring terms are often alike, so a batch takes terms that lie far apart.
        n_batches = math.ceil(len(visits) / batch_size)
        for batch in (visits[first::n_batches] for first in range(n_batches)):
            wanted = [(learner.grid.cells, outputs) for learner, outputs in batch]
            for (learner, outputs), sums in zip(batch, self._rows.sum_each(wanted), strict=True):
                if self.n_rounds < last_round:
                    most_stumps = min(_STUMPS_PER_VISIT, last_round - self.n_rounds)
                    self._visit(learner, outputs, sums, bar, most_stumps)
        return max((learner.grid.gains.max() for learner in learners), default=0.0)

    def _visit(
        self, learner: Learner, outputs: Integers, sums: Floats, bar: float, most_stumps: int
    ) -> None:
        grid, pace = learner.grid, self._pace
        rule = StumpRule(bar, pace.learning_rate, pace.smoothing, pace.largest_step, most_stumps)
        results = learner.learn(sums, outputs, rule)
        grid.gains[outputs] = [result.next_gain for result in results]
        grid.last_sweeps[outputs] = self._n_sweeps

        moved = [place for place, result in enumerate(results) if result.n_rounds]
        if moved:
            self.n_rounds += max(result.n_rounds for result in results)
            values = np.array([results[place].values for place in moved])
            self._take(grid, outputs[moved], learner.constrain(values, sums))

    def _take(self, grid: Grid, outputs: Integers, values: Floats) -> None:
        """Add a step to a term and to the rows. It overwrites `values`."""
        largest = self._pace.largest_step
        values.clip(-largest, largest, out=values)
        values /= _RESOLUTION
        rounded = np.rint(values, out=values).astype(np.float32)
        rounded *= np.float32(_RESOLUTION)
        for output, own in zip(outputs.tolist(), rounded, strict=True):
            grid.scores[output] += own
        step = Step(grid.cells, outputs, rounded)
        self._rows.add(step)
        self._since_kept.append((grid, step))

    def _go_back(self) -> None:
        """Undo the steps that were not kept, with one pass over the rows for each term."""
        undone: dict[Grid, Floats] = {}
        for grid, step in self._since_kept:
            if grid not in undone:
                undone[grid] = np.zeros(grid.scores.shape)
            undone[grid][step.outputs] -= step.values
        for grid, values in undone.items():
            self._change(grid, values)
        self._since_kept.clear()
        self._rows.refresh()

    def _change(self, grid: Grid, values: Floats) -> None:
        grid.scores += values
        self._rows.add(Step(grid.cells, np.arange(len(values)), values.astype(np.float32)))
