"""Watching a fit from a sample of rows: for early stopping, and for the progress bar."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from gpustump.backends.interface import Backend
from gpustump.data.arrays import Integers
from gpustump.data.examples import Examples
from gpustump.data.table import Table
from gpustump.model.features import Features
from gpustump.model.probability import log_probabilities, log_sigmoid, winners
from gpustump.model.stump import Stump

_NOMINAL_SCALE = 2.0  # A score estimates half the log odds.
_LEAST_GAIN = 1e-7


class Watch:
    """The running scores of a bounded sample of some examples."""

    def __init__(
        self, backend: Backend, features: Features, table: Table, examples: Examples
    ) -> None:
        sample = examples.sample()
        assert sample.weights is not None
        bins = backend.bin(table.excerpt(sample.rows), features.edges)
        self._column = cache(lambda feature: bins.column(feature).astype(np.intp))
        self._features = features
        self._codes = sample.codes()
        self._signs = (2.0 * self._codes - 1) * _NOMINAL_SCALE
        self._shares = sample.weights / sample.weights.sum()
        n_classes = len(sample.classes)
        self._scores = np.zeros((1 if n_classes == 2 else n_classes, len(sample.rows)))

    def add(self, stumps: Sequence[Stump | None]) -> None:
        """Take in one round."""
        for scores, stump in zip(self._scores, stumps, strict=True):
            if stump is None:
                continue
            if stump.feature is None:
                scores += stump.weight * stump.outputs[0]
                continue
            bin_scores = stump.bin_scores()
            sizes = self._features.sizes[self._features.edges.bins(stump.feature)]
            bin_scores[sizes == 0] = np.einsum("i,i->", bin_scores, sizes) / sizes.sum()
            scores += bin_scores.take(self._column(stump.feature), mode="clip")

    def log_loss(self) -> float:
        """The weighted mean log loss of the rounds so far."""
        if len(self._scores) == 1:
            logs = log_sigmoid(self._scores[0] * self._signs)
        else:
            rows: Integers = np.arange(len(self._codes))
            logs = log_probabilities(self._scores.T, _NOMINAL_SCALE)[rows, self._codes]
        return -float(np.einsum("i,i->", logs, self._shares))

    def error(self) -> float:
        """The weighted share of rows that the rounds so far get wrong."""
        return float(self._shares[winners(self._scores.T) != self._codes].sum())


class EarlyStopping:
    """Keeps track of the round with the lowest validation log loss."""

    def __init__(self, watch: Watch, patience: int) -> None:
        self.losses: list[float] = []
        self.best_rounds = 0
        self._watch = watch
        self._patience = patience

    def is_over(self, stumps: Sequence[Stump | None]) -> bool:
        """Take in one round, and say whether the loss has now failed to fall for too long."""
        self._watch.add(stumps)
        self.losses.append(self._watch.log_loss())
        if (
            self.best_rounds == 0
            or self.losses[-1] < self.losses[self.best_rounds - 1] - _LEAST_GAIN
        ):
            self.best_rounds = len(self.losses)
        return len(self.losses) - self.best_rounds >= self._patience
