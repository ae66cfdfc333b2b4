"""Watching a fit from a sample of rows: for early stopping, and for the progress bar."""

from collections.abc import Generator, Iterator, Sequence
from itertools import islice, pairwise
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpustump.backends.interface import Backend
from gpustump.boosting.adaboost.running import RunningScores
from gpustump.boosting.adaboost.sample import ClassSample
from gpustump.data.arrays import Integers
from gpustump.data.labels import scored_classes
from gpustump.model.features import Features
from gpustump.model.history import Stump
from gpustump.model.link import winners

Round: TypeAlias = Sequence[Stump | None]

_NOMINAL_SCALE = 2.0  # A score estimates half the log odds.
_LARGEST_LOG_ODDS = 36.0  # Beyond this a probability is within rounding of 0 or 1.
_LEAST_GAIN = 1e-6  # Well above the rounding of a float32 loss.
_BATCH_CELLS = 1 << 16  # Enough to repay NumPy's calls, and few enough to stay in cache.


class Watch:
    """The running scores of a sample of rows.

    They are float32, for which every CPU has vector logarithms and exponentials.
    """

    def __init__(self, backend: Backend, features: Features, watched: ClassSample) -> None:
        table, sample = watched
        assert sample.weights is not None
        bins = backend.bin(table, features.edges)

        def read_bins(feature: int) -> Integers:
            return bins.column(feature).astype(np.intp)

        n_boosters = len(scored_classes(len(sample.classes)))
        scores = np.zeros((n_boosters, len(sample.rows)), np.float32)
        self._running = RunningScores(features, read_bins, scores)
        self._codes = sample.codes()
        self._class_rows = [slice(*bounds) for bounds in pairwise(sample.bounds.tolist())]
        self._shares = (sample.weights / sample.weights.sum()).astype(np.float32)
        # Scores times these are log odds against a class: with two classes, the row's own.
        signs = 2 * self._codes - 1 if n_boosters == 1 else 1
        self._against = np.asarray(-_NOMINAL_SCALE * signs, np.float32)
        self._batch = np.empty((max(1, _BATCH_CELLS // scores.size), *scores.shape), np.float32)

    def add(self, stumps: Round) -> None:
        """Take in one round."""
        self._running.add(stumps)

    def error(self) -> float:
        """The weighted share of rows that the rounds so far get wrong."""
        wrong = winners(self._running.scores.T) != self._codes
        return float((self._shares * wrong).sum())

    def log_losses(self, rounds: Iterator[Round]) -> list[float]:
        """Take in a batch of the next rounds, and return the mean log loss after each."""
        n_rounds = 0
        for log_odds, stumps in zip(self._batch, rounds, strict=False):
            self.add(stumps)
            np.multiply(self._running.scores, self._against, out=log_odds)
            n_rounds += 1
        losses = self._row_losses(self._batch[:n_rounds])
        losses *= self._shares
        return losses.sum(axis=1).tolist()

    def _row_losses(self, log_odds: NDArray[np.float32]) -> NDArray[np.float32]:
        """(rounds, rows) from (rounds, boosters, rows), which it overwrites."""
        log_odds.clip(-_LARGEST_LOG_ODDS, _LARGEST_LOG_ODDS, out=log_odds)
        inverses = np.exp(log_odds, out=log_odds)
        inverses += 1  # Each is now one over a sigmoid.
        if inverses.shape[1] == 1:
            return np.log(inverses[:, 0], out=inverses[:, 0])
        own = np.hstack([inverses[:, code, rows] for code, rows in enumerate(self._class_rows)])
        own *= np.divide(1, inverses, out=inverses).sum(axis=1)
        return np.log(own, out=own)


def best_round_count(rounds: Iterator[Round], watch: Watch, patience: int) -> int:
    """Run rounds until `patience` in a row bring no new lowest loss. Count those up to it."""
    lowest, n_best, n_seen = np.inf, 0, 0
    # These rounds must be played whatever their losses, so measuring them together wastes none.
    while losses := watch.log_losses(islice(rounds, n_best + patience - n_seen)):
        for loss in losses:
            n_seen += 1
            if loss < lowest - _LEAST_GAIN:
                lowest, n_best = loss, n_seen
    return n_best


def with_progress(
    rounds: Iterator[Round], watch: Watch, n_rounds: int
) -> Generator[Round, None, None]:
    """Pass the rounds on, showing a bar with the training error."""
    from tqdm.auto import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # tqdm's monitoring thread would outlive the fit.

    def show_error() -> None:
        bar.set_postfix_str(f"training error {watch.error():.4f}")

    with Bar(total=n_rounds, desc="boosting", unit="round", miniters=1) as bar:
        try:
            for stumps in rounds:
                watch.add(stumps)
                if bar.update():  # True only when the bar is redrawn.
                    show_error()
                yield stumps
        finally:
            show_error()
