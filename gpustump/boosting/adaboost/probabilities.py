"""Choosing the scores that probabilities are fitted to: the training scores, or held-out ones."""

from functools import partial

import numpy as np

from gpustump.backends.branching import Branchings
from gpustump.backends.interface import Backend
from gpustump.backends.steps import Steps
from gpustump.boosting.adaboost.calibration import (
    TEXTBOOK_SCALE,
    Calibration,
    ScoredRows,
    calibrate,
    prior_log_odds,
)
from gpustump.boosting.adaboost.folds import count_folds, deal, overfitted_boosters, training_rows
from gpustump.boosting.adaboost.refits import Refitter
from gpustump.boosting.adaboost.rules import Rule
from gpustump.boosting.adaboost.sample import draw_by_class
from gpustump.boosting.adaboost.start import FirstWeights, weigh_against_rest
from gpustump.boosting.training import Training
from gpustump.data.arrays import Floats
from gpustump.data.table import Table
from gpustump.model.additive import AdditiveModel

_TRUSTED_ROWS = 5


def fit_probabilities(
    training: Training,
    model: AdditiveModel,
    n_rounds: list[int],
    branchings: Branchings,
    rule: Rule,
) -> Calibration:
    """Calibrate the model on a sample of its rows. Overfitted boosters are run again on folds."""
    backend, totals, features = training.backend, training.dataset.totals, model.features
    prior = prior_log_odds(features.class_sizes)
    if not model.terms:
        return _calibrate_constant(model.intercept, prior)

    table, sample = draw_by_class(training.dataset)
    assert sample.weights is not None
    scores, codes = _score(backend, model.steps, table), sample.codes()
    largest_scale = TEXTBOOK_SCALE / min(1.0, rule.learning_rate)
    overfitted = overfitted_boosters(totals, n_rounds)
    if not overfitted.any():
        return calibrate(ScoredRows(scores, codes, sample.weights), largest_scale, prior=None)

    bins = backend.bin(table, features.edges)
    folds = deal(sample, bins, features, totals)

    def start(fold: int) -> FirstWeights:
        rows = training_rows(sample, folds, fold, totals)
        weigh = partial(weigh_against_rest, rows, bins.take(rows.rows))
        return FirstWeights.against_rest(rows.totals(), features.edges.offsets, weigh)

    n_folds, parts = count_folds(totals), []
    if n_folds > 1:
        # A handful of held-out rows prove little, so the training scores count as a few more.
        parts.append((scores, codes, sample.weights / totals.total() * _TRUSTED_ROWS))
    used = [fold for fold in range(n_folds) if folds[fold].any()]  # A tiny table fills only some.
    refitter = Refitter(features, branchings, rule, overfitted, max(n_rounds))
    refitted = refitter.refit([partial(start, fold) for fold in used])
    for weights, steps in zip(folds[used], refitted, strict=True):
        held_out = np.flatnonzero(weights)
        unseen = _score(backend, steps, table.excerpt(held_out))
        mixed = np.where(overfitted[:, None], unseen, scores[:, held_out])
        parts.append((mixed, codes[held_out], weights[held_out]))
    rows = ScoredRows(*(np.concatenate(part, axis=-1) for part in zip(*parts, strict=True)))
    return calibrate(rows, largest_scale, prior)


def _calibrate_constant(scores: Floats, prior: Floats) -> Calibration:
    """A model that uses no column cannot be overconfident: its scores stand for the prior."""
    agreement = float((scores * prior).sum())
    scale = agreement / float((scores**2).sum()) if agreement > 0 else TEXTBOOK_SCALE
    return Calibration(scale, np.zeros(len(scores)))


def _score(backend: Backend, steps: Steps, table: Table) -> Floats:
    """(boosters, rows)."""
    narrow, columns = table.narrow(steps.features)
    return np.ascontiguousarray(backend.predict(narrow, columns, steps).values.T)
