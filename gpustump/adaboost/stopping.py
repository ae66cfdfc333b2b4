"""Early stopping: following the loss of validation rows, and finding its lowest round."""

from collections.abc import Sequence

import numpy as np

from gpustump.adaboost.boosters import Boosters, Round
from gpustump.adaboost.calibration import TEXTBOOK_SCALE
from gpustump.adaboost.sample import ClassSample
from gpustump.backends.adaboost import TOTAL_WEIGHT
from gpustump.backends.backend import Backend, ValidationSet
from gpustump.binning.edges import MAX_BINS
from gpustump.inputs.labels import scored_classes
from gpustump.model.features import Features

_LEAST_GAIN = 1e-6


def run_until_no_gain(boosters: Boosters, watch: "LossWatch", patience: int) -> int:
    """Run rounds until `patience` in a row bring no new lowest loss. Count those up to it."""
    lowest, n_best, n_seen = np.inf, 0, 0
    while n_seen < n_best + patience:
        # These rounds must be run whatever their losses, so running them together wastes none.
        rounds = boosters.run(n_best + patience - n_seen)
        if not rounds:
            break
        for loss in watch.log_losses(rounds):
            n_seen += 1
            if loss < lowest - _LEAST_GAIN:
                lowest, n_best = loss, n_seen
    return n_best


class LossWatch:
    """The log loss of the validation rows, which stay with the backend."""

    def __init__(self, backend: Backend, features: Features, watched: ClassSample) -> None:
        table, sample = watched
        assert sample.weights is not None
        rows = ValidationSet(
            bins=backend.bin(table, features.edges),
            codes=sample.codes(),
            weights=sample.weights / sample.weights.sum() * TOTAL_WEIGHT,
            n_boosters=len(scored_classes(len(sample.classes))),
        )
        self._rows = backend.validation_loss(rows)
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
