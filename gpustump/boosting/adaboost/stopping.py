"""Watching a fit from a sample of rows: for early stopping, and for the progress bar."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpustump.backends.interface import Backend
from gpustump.boosting.adaboost.boosters import Round
from gpustump.boosting.adaboost.running import RunningScores
from gpustump.boosting.adaboost.sample import ClassSample
from gpustump.data.arrays import Integers
from gpustump.data.labels import scored_classes
from gpustump.model.features import Features
from gpustump.model.history import MAX_ROUNDS
from gpustump.model.link import winners

Play: TypeAlias = Callable[[int], list[Round]]
"""As `Boosters.play`."""

_NOMINAL_SCALE = 2.0  # A score estimates half the log odds.
_LARGEST_LOG_ODDS = 36.0  # Beyond this a probability is within rounding of 0 or 1.
_LEAST_GAIN = 1e-6  # Well above the rounding of a float32 loss.
_BATCH_CELLS = 1 << 16  # Enough to repay NumPy's calls, and few enough to stay in cache.


class LossWatch(Protocol):
    """All that early stopping asks of the validation rows, wherever they are kept."""

    def log_losses(self, rounds: Sequence[Round]) -> list[float]:
        """Take in the next rounds, and return the rows' mean log loss after each."""


class Watch:
    """The running scores of a sample of rows, on the host.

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

    def log_losses(self, rounds: Sequence[Round]) -> list[float]:
        means: list[float] = []
        for first in range(0, len(rounds), len(self._batch)):
            batch = rounds[first : first + len(self._batch)]
            log_odds = self._batch[: len(batch)]
            for stumps, own_log_odds in zip(batch, log_odds, strict=True):
                self.add(stumps)
                np.multiply(self._running.scores, self._against, out=own_log_odds)
            losses = self._row_losses(log_odds)
            losses *= self._shares
            means += losses.sum(axis=1).tolist()
        return means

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


def best_round_count(play: Play, watch: LossWatch, patience: int) -> int:
    """Play rounds until `patience` in a row bring no new lowest loss. Count those up to it."""
    lowest, n_best, n_seen = np.inf, 0, 0
    while n_seen < n_best + patience:
        # These rounds must be played whatever their losses, so playing them together wastes none.
        rounds = play(n_best + patience - n_seen)
        if not rounds:
            break
        for loss in watch.log_losses(rounds):
            n_seen += 1
            if loss < lowest - _LEAST_GAIN:
                lowest, n_best = loss, n_seen
    return n_best


def play_all(play: Play) -> int:
    """Play every round, and count them."""
    n_played = 0
    while rounds := play(MAX_ROUNDS):
        n_played += len(rounds)
    return n_played


@contextmanager
def with_progress(play: Play, watch: Watch, n_rounds: int) -> Iterator[Play]:
    """The same rounds, shown as a bar with the training error until the context ends."""
    from tqdm.auto import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # tqdm's monitoring thread would outlive the fit.

    def show_error() -> None:
        bar.set_postfix_str(f"training error {watch.error():.4f}")

    def play_and_show(most: int) -> list[Round]:
        rounds = play(most)
        for stumps in rounds:
            watch.add(stumps)
        if bar.update(len(rounds)):  # True only when the bar is redrawn.
            show_error()
        return rounds

    with Bar(total=n_rounds, desc="boosting", unit="round", miniters=1) as bar:
        try:
            yield play_and_show
        finally:
            show_error()
