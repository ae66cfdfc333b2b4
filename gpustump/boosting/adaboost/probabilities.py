"""Choosing the scores that probabilities are fitted to: the training scores, or held-out ones."""

from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from gpustump.backends.branching import Branchings
from gpustump.backends.interface import Backend, Bins
from gpustump.boosting.adaboost.boosters import Boosters
from gpustump.boosting.adaboost.calibration import (
    TEXTBOOK_SCALE,
    Calibration,
    ScoredRows,
    calibrate,
    prior_log_odds,
)
from gpustump.boosting.adaboost.folds import count_folds, deal, overfitted_boosters, training_rows
from gpustump.boosting.adaboost.loop import EXHAUSTED
from gpustump.boosting.adaboost.rules import Rule
from gpustump.boosting.adaboost.sample import draw_by_class
from gpustump.boosting.adaboost.start import FirstWeights, weigh_against_rest
from gpustump.boosting.adaboost.stopping import play_all
from gpustump.boosting.by_class import RowsByClass
from gpustump.boosting.training import Training
from gpustump.data.arrays import Flags, Floats
from gpustump.data.table import Table
from gpustump.model.additive import AdditiveModel
from gpustump.model.history import Stump, add_up
from gpustump.model.term import Term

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
    scores, codes = _score(backend, model, table), sample.codes()
    largest_scale = TEXTBOOK_SCALE / min(1.0, rule.learning_rate)
    overfitted = overfitted_boosters(totals, n_rounds)
    if not overfitted.any():
        return calibrate(ScoredRows(scores, codes, sample.weights), largest_scale, prior=None)

    def refit(rows: RowsByClass, bins: Bins) -> AdditiveModel:
        weigh = partial(weigh_against_rest, rows, bins.take(rows.rows))
        first = FirstWeights.against_rest(rows.totals(), features.edges.offsets, weigh)
        stumps = _boost(first, branchings, rule, overfitted, max(n_rounds))
        terms, intercept = add_up(features, stumps)
        occupied = first.counts().sum(axis=0) > 0
        terms = [_fill_empty_bins(model, term, occupied) for term in terms]
        return replace(model, terms=terms, intercept=intercept)

    bins = backend.bin(table, features.edges)
    folds = deal(sample, bins, features, totals)
    n_folds, parts = count_folds(totals), []
    if n_folds > 1:
        # A handful of held-out rows prove little, so the training scores count as a few more.
        parts.append((scores, codes, sample.weights / totals.total() * _TRUSTED_ROWS))
    for fold in range(n_folds):
        refitted = refit(training_rows(sample, folds, fold, totals), bins)
        mixed = np.where(overfitted[:, None], _score(backend, refitted, table), scores)
        held_out = np.flatnonzero(folds[fold])
        parts.append((mixed[:, held_out], codes[held_out], folds[fold, held_out]))
    rows = ScoredRows(*(np.concatenate(part, axis=-1) for part in zip(*parts, strict=True)))
    return calibrate(rows, largest_scale, prior)


def _calibrate_constant(scores: Floats, prior: Floats) -> Calibration:
    """A model that uses no column cannot be overconfident: its scores stand for the prior."""
    agreement = float((scores * prior).sum())
    scale = agreement / float((scores**2).sum()) if agreement > 0 else TEXTBOOK_SCALE
    return Calibration(scale, np.zeros(len(scores)))


def _score(backend: Backend, model: AdditiveModel, table: Table) -> Floats:
    """(boosters, rows)."""
    narrow, columns = table.narrow(model.steps.features)
    return np.ascontiguousarray(backend.predict(narrow, columns, model.steps).values.T)


def _boost(
    first: FirstWeights, branchings: Branchings, rule: Rule, wanted: Flags, n_rounds: int
) -> list[list[Stump]]:
    with closing(Boosters(first, branchings, rule, n_rounds)) as boosters:
        for booster in np.flatnonzero(~wanted):
            boosters.endings[booster] = EXHAUSTED
        play_all(boosters.play)
    return boosters.stumps


def _fill_empty_bins(model: AdditiveModel, term: Term, occupied: Flags) -> Term:
    """Score the bins that a fold left empty as a model binned from that fold alone would.

    A number takes the score of the nearest occupied bin, and anything else scores as unseen.
    """
    [feature], [edges] = term.features, term.edges
    has_rows = occupied[model.features.edges.bins(feature)]
    scores = np.where(has_rows[:, None], term.scores, 0.0)
    known = np.flatnonzero(has_rows[:-1])
    if feature not in model.features.schema.categories and 0 < len(known) <= len(edges):
        bounds = np.nan_to_num(np.pad(edges, 1, mode="edge"))
        centres = bounds[:-1] / 2 + bounds[1:] / 2
        halfway = centres[known[:-1]] / 2 + centres[known[1:]] / 2
        nearest = known[halfway.searchsorted(centres)]
        scores[:-1] = np.where(has_rows[:-1, None], scores[:-1], scores[nearest])
    return replace(term, scores=scores)
