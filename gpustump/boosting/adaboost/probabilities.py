"""Choosing the scores that probabilities are fitted to: the training scores, or held-out ones."""

from contextlib import closing
from functools import partial

import numpy as np

from gpustump.backends.branching import Branchings
from gpustump.backends.interface import Bins
from gpustump.boosting.adaboost.boosters import Boosters
from gpustump.boosting.adaboost.calibration import (
    TEXTBOOK_SCALE,
    Calibration,
    ScoredRows,
    calibrate,
    prior_log_odds,
)
from gpustump.boosting.adaboost.folds import count_folds, deal, overfitted_boosters, training_rows
from gpustump.boosting.adaboost.rules import Rule
from gpustump.boosting.adaboost.sample import draw_by_class
from gpustump.boosting.adaboost.start import FirstWeights, weigh_against_rest
from gpustump.boosting.adaboost.stopping import play_all
from gpustump.boosting.by_class import RowsByClass
from gpustump.boosting.training import Training
from gpustump.data.arrays import Flags, Floats
from gpustump.data.table import Table
from gpustump.model.additive import AdditiveModel
from gpustump.model.features import Features
from gpustump.model.history import add_up
from gpustump.model.link import Link

_TRUSTED_ROWS = 5


class Calibrator:
    """Calibrates a model on a sample of its rows.

    Overfitted boosters are run again without a fold of the sample, and then score that fold.
    """

    def __init__(
        self, training: Training, features: Features, branchings: Branchings, rule: Rule
    ) -> None:
        self._backend, self._totals = training.backend, training.dataset.totals
        self._table, self._rows = draw_by_class(training.dataset)
        self._features, self._branchings, self._rule = features, branchings, rule

    def fit(self, model: AdditiveModel, n_rounds: list[int]) -> Calibration:
        """The calibration of a model whose boosters played these rounds."""
        prior = prior_log_odds(model.features.class_sizes)
        if not model.terms:
            return _calibrate_constant(model.intercept, prior)

        assert self._rows.weights is not None
        seen = ScoredRows(self._score(model, self._table), self._rows.codes(), self._rows.weights)
        largest_scale = TEXTBOOK_SCALE / min(1.0, self._rule.learning_rate)
        is_overfitted = overfitted_boosters(self._totals, n_rounds)
        if not is_overfitted.any():
            return calibrate(seen, largest_scale, prior=None)
        held_out = self._held_out_scores(seen, is_overfitted, max(n_rounds))
        return calibrate(held_out, largest_scale, prior)

    def _held_out_scores(self, seen: ScoredRows, is_overfitted: Flags, n_rounds: int) -> ScoredRows:
        """The folds' rows. A booster that is not overfitted keeps its training scores."""
        bins = self._backend.bin(self._table, self._features.edges)
        folds = deal(self._rows, bins, self._features, self._totals)
        n_folds, parts = count_folds(self._totals), []
        if n_folds > 1:
            # A handful of held-out rows prove little, so the training scores count as a few more.
            weights = seen.weights / self._totals.total() * _TRUSTED_ROWS
            parts.append((seen.scores, seen.codes, weights))
        for fold in range(n_folds):
            held_out = np.flatnonzero(folds[fold])
            if len(held_out) == 0:
                continue
            rows = training_rows(self._rows, folds, fold, self._totals)
            model = self._boost(rows, bins.take(rows.rows), is_overfitted, n_rounds)
            scores = self._score(model, self._table.excerpt(held_out))
            scores = np.where(is_overfitted[:, None], scores, seen.scores[:, held_out])
            parts.append((scores, seen.codes[held_out], folds[fold, held_out]))
        return ScoredRows(*(np.concatenate(part, axis=-1) for part in zip(*parts, strict=True)))

    def _boost(
        self, rows: RowsByClass, bins: Bins, is_wanted: Flags, n_rounds: int
    ) -> AdditiveModel:
        """The model that the wanted boosters make from these rows alone."""
        schema, edges = self._features.schema, self._features.edges
        weigh = partial(weigh_against_rest, rows, bins)
        first = FirstWeights.against_rest(rows.totals(), edges.offsets, weigh)
        boosters = Boosters(first, self._branchings, self._rule, n_rounds, is_wanted)
        with closing(boosters):
            play_all(boosters.play)
        features = Features(schema, edges, first.counts())
        terms, intercept = add_up(features, boosters.stumps)
        terms = [features.with_empty_bins_filled(term) for term in terms]
        return AdditiveModel(features, rows.classes, terms, intercept, Link("sigmoid"))

    def _score(self, model: AdditiveModel, table: Table) -> Floats:
        """(boosters, rows)."""
        narrow, columns = table.narrow(model.steps.features)
        return np.ascontiguousarray(self._backend.predict(narrow, columns, model.steps).values.T)


def _calibrate_constant(scores: Floats, prior: Floats) -> Calibration:
    """A model that uses no column cannot be overconfident: its scores stand for the prior."""
    agreement = float((scores * prior).sum())
    scale = agreement / float((scores**2).sum()) if agreement > 0 else TEXTBOOK_SCALE
    return Calibration(scale, np.zeros(len(scores)))
