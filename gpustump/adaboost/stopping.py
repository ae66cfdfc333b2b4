"""Early stopping: holding rows out, following their loss, and finding its lowest round."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpustump.adaboost.boosters import Boosters, Round
from gpustump.adaboost.calibration import TEXTBOOK_SCALE
from gpustump.adaboost.sample import ClassSample, draw_by_class, draw_from, find_repeats
from gpustump.backends.adaboost import TOTAL_WEIGHT
from gpustump.backends.backend import Backend, ValidationSet
from gpustump.backends.by_class import sort_partition
from gpustump.binning.edges import MAX_BINS
from gpustump.inputs.arrays import Floats, moved, namespace, to_host
from gpustump.inputs.hashing import hash_rows
from gpustump.inputs.labels import scored_classes
from gpustump.model.features import Features
from gpustump.training import Training

_LEAST_GAIN = 1e-6
_MOST_UNITS = 10**9 - 1  # that NumPy can draw from


class HeldOut:
    """A share of each class, which is left out of training before the bins are learnt."""

    def __init__(self, training: Training, fraction: float, random: np.random.RandomState) -> None:
        if training.shards.local is None:
            raise ValueError(
                "validation_fraction cannot hold rows out of a Dask collection; for "
                "early_stopping pass X_val and y_val, in memory or as Dask collections"
            )
        [self._partition] = training.shards.local.partitions
        self._dataset, self._fraction, self._random = training.dataset, fraction, random
        self._rows = self._partition.derived(sort_partition)
        self._held = self._rows.hold_out(fraction, random)
        self._partition.leave_out(self._held.rows)
        self._dataset.count()

    def redraw_for_repeats(self) -> bool:
        """Hold out other rows if the encoded table has copies or counts, and say whether it has."""
        repeats = find_repeats(draw_by_class(self._dataset), self._dataset)
        if repeats.is_copied.any():
            shares = self._shares_of_copies()
        elif repeats.are_counts:
            shares = self._shares_of_counts()
        else:
            return False
        weights = 1.0 if self._rows.weights is None else self._rows.weights
        self._held = replace(self._rows, weights=weights * shares).select(np.flatnonzero(shares))
        kept = namespace(shares).zeros(self._partition.table.n_rows)
        kept[self._rows.rows] = weights * (1 - shares)
        self._partition.use_weights(kept)
        self._dataset.count()
        return True

    def sample(self) -> ClassSample:
        """A sample of the rows, once the table is encoded."""
        return draw_from(self._dataset, self._held)

    def _shares_of_copies(self) -> Floats:
        """1 for each row that is held out, as all equal rows are, and 0 for the others."""
        xp = namespace(self._rows.rows)
        keys = moved(hash_rows(self._partition.table), xp)[self._rows.rows]
        _, firsts = np.unique(keys, return_index=True)
        by_place = replace(self._rows, rows=xp.arange(len(keys)))
        held = by_place.select(np.sort(firsts)).hold_out(self._fraction, self._random)
        return np.isin(keys, keys[held.rows]).astype(np.float64)

    def _shares_of_counts(self) -> Floats:
        """The share of each row's weight that is held out, if each unit of it is drawn alone."""
        assert self._rows.weights is not None
        most = _MOST_UNITS // len(self._rows.rows)
        counts = np.rint(to_host(self._rows.weights)).clip(1, most).astype(np.int64)
        spare = counts.copy()
        spare[self._rows.bounds[:-1]] -= 1  # Each class keeps a unit to train on.
        n_held = max(1, round(self._fraction * spare.sum()))
        generator = np.random.default_rng(self._random.randint(2**31))
        shares = generator.multivariate_hypergeometric(spare, n_held) / counts
        return moved(shares, namespace(self._rows.rows))


def run_until_no_gain(boosters: Boosters, watch: "LossWatch", patience: int) -> int:
    """Run rounds until `patience` in a row bring no new lowest loss. Count those up to it."""
    lowest, n_best, n_seen = np.inf, 0, 0
    while n_seen < n_best + patience:
        # These rounds must be run whatever their losses, so running them together wastes none.
        rounds = boosters.next_rounds(n_best + patience - n_seen)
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
