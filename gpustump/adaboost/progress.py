"""The progress bar, with the training error of a sample of rows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from gpustump.adaboost.boosters import Round
from gpustump.adaboost.sample import ClassSample, draw_by_class
from gpustump.adaboost.staged import RunningScores
from gpustump.backends.backend import Backend
from gpustump.inputs.arrays import Integers
from gpustump.inputs.labels import scored_classes
from gpustump.model.features import Features
from gpustump.model.link import winners
from gpustump.training import Training, progress_bar


@contextmanager
def open_progress(
    training: Training, features: Features, n_rounds: int
) -> Iterator[Callable[[list[Round]], None]]:
    """A function that shows each batch of rounds on a bar, until the context ends."""
    watch = ErrorWatch(training.backend, features, draw_by_class(training.dataset))

    def show_error() -> None:
        bar.set_postfix_str(f"training error {watch.error():.4f}")

    def show(rounds: list[Round]) -> None:
        for stumps in rounds:
            watch.add(stumps)
        if bar.update(len(rounds)):  # True only when the bar is redrawn.
            show_error()

    with progress_bar(True, total=n_rounds, desc="boosting", unit="round") as bar:
        try:
            yield show
        finally:
            show_error()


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
