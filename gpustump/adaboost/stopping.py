"""Watching a fit from a sample of rows: for early stopping, and for the progress bar."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np

from gpustump.adaboost.boosters import Round
from gpustump.adaboost.calibration import TEXTBOOK_SCALE
from gpustump.adaboost.sample import ClassSample
from gpustump.adaboost.staged import RunningScores
from gpustump.backends.adaboost import TOTAL_WEIGHT
from gpustump.backends.backend import Backend, LabelledRows
from gpustump.binning.edges import MAX_BINS
from gpustump.inputs.arrays import Integers
from gpustump.inputs.labels import scored_classes
from gpustump.model.features import Features
from gpustump.model.history import MAX_ROUNDS
from gpustump.model.link import winners
from gpustump.training import progress_bar

Play: TypeAlias = Callable[[int], list[Round]]
"""As `Boosters.play`."""

_LEAST_GAIN = 1e-6


class LossWatch:
    """The log loss of the validation rows, which stay with the backend."""

    def __init__(self, backend: Backend, features: Features, watched: ClassSample) -> None:
        table, sample = watched
        assert sample.weights is not None
        rows = LabelledRows(
            bins=backend.bin(table, features.edges),
            codes=sample.codes(),
            weights=sample.weights / sample.weights.sum() * TOTAL_WEIGHT,
            n_boosters=len(scored_classes(len(sample.classes))),
        )
        self._rows = backend.validation_rows(rows)
        self._features = features

    def log_losses(self, rounds: Sequence[Round]) -> list[float]:
        """Take in the next rounds, and return the rows' mean log loss after each."""
        features = np.zeros((len(rounds), len(rounds[0])), np.int64)
        scores = np.zeros((*features.shape, MAX_BINS))
        for round, stumps in enumerate(rounds):
            for booster, stump in enumerate(stumps):
                if stump is None:
                    continue
                if stump.feature is None:
                    scores[round, booster] = stump.weight * stump.outputs[0]
                else:
                    features[round, booster] = stump.feature
                    by_bin = self._features.fill_empty_bins(stump.feature, stump.bin_scores())
                    scores[round, booster, : len(by_bin)] = by_bin

        steps = TEXTBOOK_SCALE * scores
        return (self._rows.add_rounds(features, steps) / TOTAL_WEIGHT).tolist()


class ErrorWatch:
    """The error of a sample of rows, on the host."""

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
        self._shares = sample.weights / sample.weights.sum()

    def add(self, stumps: Round) -> None:
        """Take in one round."""
        self._running.add(stumps)

    def error(self) -> float:
        """The weighted share of rows that the rounds so far get wrong."""
        wrong = winners(self._running.scores.T) != self._codes
        return float((self._shares * wrong).sum())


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
def with_progress(play: Play, watch: ErrorWatch, n_rounds: int) -> Iterator[Play]:
    """The same rounds, shown as a bar with the training error until the context ends."""

    def show_error() -> None:
        bar.set_postfix_str(f"training error {watch.error():.4f}")

    def play_and_show(most: int) -> list[Round]:
        rounds = play(most)
        for stumps in rounds:
            watch.add(stumps)
        if bar.update(len(rounds)):  # True only when the bar is redrawn.
            show_error()
        return rounds

    with progress_bar(True, total=n_rounds, desc="boosting", unit="round") as bar:
        try:
            yield play_and_show
        finally:
            show_error()
