"""Choosing the scores that probabilities are fitted to: the training scores, or held-out ones."""

from collections.abc import Sequence

import numpy as np

from gpustump.backends.interface import Backend
from gpustump.boosting.calibration import (
    TEXTBOOK_SCALE,
    Calibration,
    ScoredRows,
    calibrate,
    prior_log_odds,
)
from gpustump.boosting.driver import Booster, Ending, boost
from gpustump.boosting.folds import count_folds, deal, overfitted_boosters, training_rows
from gpustump.boosting.rules import Rule
from gpustump.boosting.splits import SplitSearch
from gpustump.boosting.start import Binned, Start, Training
from gpustump.data.arrays import Flags, Floats
from gpustump.data.table import Table
from gpustump.model.ensemble import Additive
from gpustump.model.stump import Stump

_TRUSTED_ROWS = 5


def fit_probabilities(
    backend: Backend,
    training: Training,
    additive: Additive,
    stumps: Sequence[Sequence[Stump]],
    search: SplitSearch,
    rule: Rule,
) -> Calibration:
    """Calibrate the model on a sample of its rows. Overfitted boosters are run again on folds."""
    features, census = additive.features, training.census
    prior = prior_log_odds(features.class_sizes, len(stumps))
    if not additive.bin_scores:
        return _calibrate_constant(additive.intercept, prior)

    table, sample = training.sample()
    assert sample.weights is not None
    scores, codes = _score(backend, additive, table), sample.codes()
    largest_scale = TEXTBOOK_SCALE / min(1.0, rule.learning_rate)
    n_rounds = [len(own) for own in stumps]
    overfitted = overfitted_boosters(census, n_rounds)
    if not overfitted.any():
        return calibrate(ScoredRows(scores, codes, sample.weights), largest_scale, prior=None)

    bins = backend.bin(table, features.edges)
    folds = deal(sample, bins, features, census)
    n_folds, parts = count_folds(census), []
    if n_folds > 1:
        # A handful of held-out rows prove little, so the training scores count as a few more.
        parts.append((scores, codes, sample.weights / census.total() * _TRUSTED_ROWS))
    for fold in range(n_folds):
        rest = training_rows(sample, folds, fold, census)
        binned = Binned(features.schema, table, features.edges, rest, bins.take(rest.rows))
        start = Start.one_against_rest(binned)
        refitted = Additive.of(features, _boost(start, search, rule, overfitted, max(n_rounds)))
        refitted = _fill_empty_bins(refitted, start.counts().sum(axis=0) > 0)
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


def _score(backend: Backend, additive: Additive, table: Table) -> Floats:
    """(boosters, rows)."""
    narrow, columns = table.narrow(additive.steps.features)
    return np.ascontiguousarray(backend.predict(narrow, columns, additive.steps).values.T)


def _boost(
    start: Start, search: SplitSearch, rule: Rule, wanted: Flags, n_rounds: int
) -> list[list[Stump]]:
    boosters = [Booster(index, start, search, rule, ()) for index in range(len(wanted))]
    for booster, is_wanted in zip(boosters, wanted, strict=True):
        if not is_wanted:
            booster.ending = Ending.EXHAUSTED
    for _ in boost(boosters, start.weights.scanner(search.candidates, rule.criterion), n_rounds):
        pass
    return [booster.stumps for booster in boosters]


def _fill_empty_bins(additive: Additive, occupied: Flags) -> Additive:
    """Score the bins that a fold left empty as a model binned from that fold alone would.

    A number takes the score of the nearest occupied bin, and anything else scores as unseen.
    """
    edges, filled = additive.features.edges, {}
    for feature, scores in additive.bin_scores.items():
        has_rows = occupied[edges.bins(feature)]
        filled[feature] = np.where(has_rows[:, None], scores, 0.0)
        known = np.flatnonzero(has_rows[:-1])
        if feature in additive.features.schema.categories or len(known) in (0, len(scores) - 1):
            continue
        bounds = np.nan_to_num(np.pad(edges[feature], 1, mode="edge"))
        centres = bounds[:-1] / 2 + bounds[1:] / 2
        halfway = centres[known[:-1]] / 2 + centres[known[1:]] / 2
        nearest = known[halfway.searchsorted(centres)]
        filled[feature][:-1] = np.where(has_rows[:-1, None], scores[:-1], scores[nearest])
    return additive.with_scores(filled)
