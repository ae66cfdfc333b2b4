"""Choosing the scores that probabilities are fitted to: the training scores, or held-out ones."""

import numpy as np

from gpustump.backends.branching import Branchings
from gpustump.boosting.adaboost.calibration import (
    TEXTBOOK_SCALE,
    Calibration,
    ScoredRows,
    calibrate,
    prior_log_odds,
)
from gpustump.boosting.adaboost.folds import count_folds, overfitted_boosters
from gpustump.boosting.adaboost.refits import Refits, Refitter
from gpustump.boosting.adaboost.rules import Rule
from gpustump.boosting.adaboost.sample import draw_by_class
from gpustump.boosting.training import Training
from gpustump.data.arrays import Floats
from gpustump.model.additive import AdditiveModel
from gpustump.model.features import Features

_TRUSTED_ROWS = 5


class Calibrator:
    """Calibrates a model on a sample of its rows. Close it afterwards.

    Overfitted boosters are run again on folds of the sample.
    """

    def __init__(
        self, training: Training, features: Features, branchings: Branchings, rule: Rule
    ) -> None:
        self._totals, self._sample = training.dataset.totals, draw_by_class(training.dataset)
        self._refitter = Refitter(
            training.backend, self._totals, self._sample, features, branchings, rule
        )
        self._largest_scale = TEXTBOOK_SCALE / min(1.0, rule.learning_rate)
        self._refits: Refits | None = None

    def expect(self, n_rounds: int) -> None:
        """Start the folds on spare threads now, assuming that every booster plays `n_rounds`."""
        if self._refitter.most_other_threads() > 0:
            self._prepare_refits([n_rounds] * len(self._totals.scored_classes))

    def fit(self, model: AdditiveModel, n_rounds: list[int]) -> Calibration:
        """The calibration of a model whose boosters played these rounds."""
        prior = prior_log_odds(model.features.class_sizes)
        if not model.terms:
            return _calibrate_constant(model.intercept, prior)

        self._prepare_refits(n_rounds)
        if self._refits is None:
            return calibrate(self._training_scores(model), self._largest_scale, prior=None)
        return calibrate(self._held_out_scores(model, self._refits), self._largest_scale, prior)

    def close(self) -> None:
        """Drop the refits, finished or not."""
        if self._refits is not None:
            self._refits.close()
            self._refits = None

    def _training_scores(self, model: AdditiveModel) -> ScoredRows:
        table, sample = self._sample
        assert sample.weights is not None
        return ScoredRows(self._refitter.score(model.steps, table), sample.codes(), sample.weights)

    def _held_out_scores(self, model: AdditiveModel, refits: Refits) -> ScoredRows:
        """The folds' rows. A booster that was not run again keeps its training scores."""
        codes, has_few_rows = self._sample.rows.codes(), count_folds(self._totals) > 1
        if refits.wanted.all() and not has_few_rows:
            [fold] = refits.results()
            return ScoredRows(fold.scores, codes[fold.rows], fold.weights)

        seen, parts = self._training_scores(model), []
        if has_few_rows:
            # A handful of held-out rows prove little, so the training scores count as a few more.
            parts.append((seen.scores, codes, seen.weights / self._totals.total() * _TRUSTED_ROWS))
        for fold in refits.results():
            mixed = np.where(refits.wanted[:, None], fold.scores, seen.scores[:, fold.rows])
            parts.append((mixed, codes[fold.rows], fold.weights))
        return ScoredRows(*(np.concatenate(part, axis=-1) for part in zip(*parts, strict=True)))

    def _prepare_refits(self, n_rounds: list[int]) -> None:
        """Start the refits that these rounds call for, unless they are already under way."""
        overfitted, longest = overfitted_boosters(self._totals, n_rounds), max(n_rounds)
        refits = self._refits
        if refits and refits.n_rounds == longest and np.array_equal(refits.wanted, overfitted):
            return
        self.close()
        if overfitted.any():
            self._refits = Refits(self._refitter, overfitted, longest)


def _calibrate_constant(scores: Floats, prior: Floats) -> Calibration:
    """A model that uses no column cannot be overconfident: its scores stand for the prior."""
    agreement = float((scores * prior).sum())
    scale = agreement / float((scores**2).sum()) if agreement > 0 else TEXTBOOK_SCALE
    return Calibration(scale, np.zeros(len(scores)))
