"""What turns a sum of stumps into a probability: a scale and a shift, fitted to suitable scores.

The training scores serve unless they are overfitted. Then the rows are dealt into folds, and
held-out scores are used.

A row of weight n is dealt as n rows, in an order that depends only on what the rows hold. So a
table of counts gets the same folds as the rows that it counts, in whatever order.
Rows that `find_repeats` takes for copies are dealt together, and count as one.
"""

import math
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq, minimize
from scipy.special import logsumexp

from gpustump.adaboost.boosters import Boosters, FirstWeights, weigh_against_rest
from gpustump.adaboost.loop import Rule
from gpustump.adaboost.sample import (
    MOST_REPEATS,
    class_sample_size,
    count_repeats,
    draw_by_class,
    find_repeats,
)
from gpustump.backends.backend import Bins
from gpustump.backends.by_class import RowsByClass
from gpustump.backends.splits import Branchings
from gpustump.inputs.arrays import Flags, Floats, Integers
from gpustump.inputs.labels import ClassTotals, scored_classes
from gpustump.inputs.table import Table
from gpustump.model.additive import AdditiveModel
from gpustump.model.features import Features
from gpustump.model.history import add_up
from gpustump.model.link import Link, log_sigmoid
from gpustump.training import Training

N_FOLDS = 3

_ROWS_PER_ROUND = 25  # With this many rows of a class for each round, training scores will do.
_MOST_RARE_ROWS = 5000
_THINNEST = 2  # A class is thinly sampled if it has more rows than this for each one drawn.
_ROWS_FOR_ONE_FOLD = 200  # outside the largest class
_GROWING_ROUNDS = 30  # Scores grow quickly for about so many rounds, at a learning rate of 1.

_TRUSTED_ROWS = 5


TEXTBOOK_SCALE = 2.0
"""In theory a score is half the log odds."""

_FAINTEST_LOG_ODDS = 1e-3  # The scale never makes a typical score count for less than this.
_LARGEST_LOG_ODDS = 600.0  # Beyond this, a probability could underflow.
_CLEAR_GAIN = 3.0  # of log likelihood, which chance alone gives about once in 100 fits
_FEWEST_MISTAKES = 0.5
_DIGITS = 4  # More would depend on the order in which the rows were added up.


@dataclass(frozen=True, eq=False)
class Predictions:
    """The scores, classes and weights of some rows."""

    scores: Floats  # (boosters, rows)
    codes: Integers
    weights: Floats


class Calibration(NamedTuple):
    """A booster's log odds are `scale * score + intercepts[booster]`."""

    scale: float
    intercepts: Floats


class Calibrator:
    """Calibrates a model on a sample of its rows.

    Overfitted boosters are run again without a fold of the sample, and then score that fold.
    """

    def __init__(
        self, training: Training, features: Features, branchings: Branchings, rule: Rule
    ) -> None:
        self._backend, self._totals = training.backend, training.dataset.totals
        sample = draw_by_class(training.dataset)
        self._table, self._rows = sample
        self._is_copied, self._sizes, _ = find_repeats(sample, training.dataset)
        self._features, self._branchings, self._rule = features, branchings, rule

    def fit(self, model: AdditiveModel, n_rounds: list[int]) -> Calibration:
        """The calibration of a model whose boosters ran these rounds."""
        prior = prior_log_odds(model.features.class_sizes)
        if not model.terms:
            return _calibrate_constant(model.intercept, prior)

        assert self._rows.weights is not None
        seen = Predictions(self._score(model, self._table), self._rows.codes(), self._rows.weights)
        largest_scale = TEXTBOOK_SCALE / min(1.0, self._rule.learning_rate)
        is_overfitted = overfitted_boosters(self._totals, self._sizes, n_rounds)
        if not is_overfitted.any():
            return calibrate(self._without_copies(seen), largest_scale, prior=None)
        n_fold_rounds = count_fold_rounds(max(n_rounds), self._rule.learning_rate)
        held_out = self._held_out_scores(seen, is_overfitted, n_fold_rounds)
        return calibrate(self._without_copies(held_out), largest_scale, prior)

    def _without_copies(self, rows: Predictions) -> Predictions:
        """The same rows, made lighter so that copies add no evidence."""
        share = self._sizes.sum() / self._totals.weights().sum()
        return replace(rows, weights=rows.weights * share)

    def _held_out_scores(
        self, seen: Predictions, is_overfitted: Flags, n_rounds: int
    ) -> Predictions:
        """The folds' rows. A booster that is not overfitted keeps its training scores."""
        bins = self._backend.bin(self._table, self._features.edges)
        folds = deal(self._rows, bins, self._features, self._totals, self._is_copied)
        n_folds, parts = count_folds(self._sizes), []
        if n_folds > 1:
            # A handful of held-out rows prove little, so the training scores count as a few more.
            weights = seen.weights / self._sizes.sum() * _TRUSTED_ROWS
            parts.append((seen.scores, seen.codes, weights))
        for fold in range(n_folds):
            held_out = np.flatnonzero(folds[fold])
            if len(held_out) == 0:
                continue
            rows = training_rows(self._rows, folds, fold, self._totals, self._is_copied)
            model = self._boost(rows, bins.take(rows.rows), is_overfitted, n_rounds)
            scores = self._score(model, self._table.excerpt(held_out))
            scores = np.where(is_overfitted[:, None], scores, seen.scores[:, held_out])
            parts.append((scores, seen.codes[held_out], folds[fold, held_out]))
        return Predictions(*(np.concatenate(part, axis=-1) for part in zip(*parts, strict=True)))

    def _boost(
        self, rows: RowsByClass, bins: Bins, is_wanted: Flags, n_rounds: int
    ) -> AdditiveModel:
        """The model that the wanted boosters make from these rows alone."""
        schema, edges = self._features.schema, self._features.edges
        weigh = partial(weigh_against_rest, rows, bins)
        first = FirstWeights.against_rest(rows.totals(), edges.offsets, weigh)
        boosters = Boosters(first, self._branchings, self._rule, n_rounds, is_wanted)
        with closing(boosters):
            boosters.run_all()
        features = Features(schema, edges, first.counts())
        terms, intercept = add_up(features, boosters.stumps)
        terms = [features.with_empty_bins_filled(term) for term in terms]
        return AdditiveModel(features, rows.classes, terms, intercept, Link("sigmoid"))

    def _score(self, model: AdditiveModel, table: Table) -> Floats:
        """(boosters, rows)."""
        narrow, columns = table.narrow(model.steps.features)
        return np.ascontiguousarray(self._backend.predict(narrow, columns, model.steps).values.T)


def overfitted_boosters(totals: ClassTotals, sizes: Floats, n_rounds: list[int]) -> Flags:
    """Which boosters ran so many rounds, for their rarer label, that training scores mislead."""
    own = sizes[totals.scored_classes]
    rarer = np.minimum(own, sizes.sum() - own)
    # A fold of a much smaller sample would overfit more than the model does.
    limit = min(_MOST_RARE_ROWS, _THINNEST * class_sample_size(totals))
    return rarer < np.minimum(_ROWS_PER_ROUND * np.array(n_rounds), limit)


def count_folds(sizes: Floats) -> int:
    """How many of the folds to hold out in turn. One is enough if it has many rows."""
    return 1 if sizes.sum() - sizes.max() >= _ROWS_FOR_ONE_FOLD else N_FOLDS


def count_fold_rounds(n_rounds: int, learning_rate: float) -> int:
    """How many rounds to run without a fold.

    With as many for each row as the model had, a booster overfits about as much as the model did.
    But if it stopped while its scores were still growing, they would need a larger scale.
    """
    in_proportion = n_rounds * (N_FOLDS - 1) / N_FOLDS
    return math.ceil(min(n_rounds, max(in_proportion, _GROWING_ROUNDS / learning_rate)))


def deal(
    sample: RowsByClass, bins: Bins, features: Features, totals: ClassTotals, is_copied: Flags
) -> Floats:
    """The weight that each row of the sample has in each fold, (folds, rows)."""
    assert sample.weights is not None
    keys = bins.sum_by_row(_bin_values(features))  # These are equal only for equal rows.
    repeats = count_repeats(sample, is_whole=totals.sizes <= class_sample_size(totals))
    folds = np.empty((N_FOLDS, len(keys)))
    for code, (start, stop) in enumerate(pairwise(sample.bounds.tolist())):
        weights = sample.weights[start:stop]
        own_keys, group_of_row = np.unique(keys[start:stop], return_inverse=True)
        most = np.full(len(own_keys), MOST_REPEATS)
        if is_copied[code]:
            # Rows that another class also has are equal by chance. If they were held out
            # together, they would be judged by that class alone.
            most[~np.isin(own_keys, np.delete(keys, slice(start, stop)))] = 1
        group_sizes = np.bincount(group_of_row, repeats[start:stop]).clip(max=most).astype(np.int64)
        shares = _deal_groups(group_sizes) / group_sizes
        folds[:, start:stop] = shares[:, group_of_row] * weights
    return folds


def training_rows(
    sample: RowsByClass, folds: Floats, fold: int, totals: ClassTotals, is_copied: Flags
) -> RowsByClass:
    """The rows of the sample that train the model which is tested on one fold.

    Two kinds of class train with all their rows. One has a single row. The other is only thinly
    sampled, so a missing row would stand for many that the real model has seen.
    """
    assert sample.weights is not None
    weights = np.delete(folds, fold, axis=0).sum(axis=0)
    is_emptied = np.add.reduceat(weights, sample.bounds[:-1]) == 0
    is_thin = ~is_copied & (totals.sizes > _THINNEST * class_sample_size(totals))
    weights = np.where((is_emptied | is_thin)[sample.codes()], sample.weights, weights)
    renumbered = replace(sample, rows=np.arange(len(weights)), weights=weights)
    return renumbered.select(np.flatnonzero(weights))


def _deal_groups(sizes: NDArray[np.int64]) -> NDArray[np.int64]:
    """How many rows of each group of identical rows go to each fold, (folds, groups)."""
    random = np.random.default_rng(0)
    dealt = []
    for n_folds_left in range(N_FOLDS, 0, -1):
        n_rows = -(-int(sizes.sum()) // n_folds_left)
        dealt.append(random.multivariate_hypergeometric(sizes, n_rows))
        sizes = sizes - dealt[-1]
    return np.array(dealt)


def _bin_values(features: Features) -> NDArray[np.uint64]:
    """A random number for each bin. A bin that holds no row, or every row, uses up none."""
    offsets, sizes = features.edges.offsets, features.sizes
    occupied = sizes > 0
    varies = np.add.reduceat(occupied, offsets[:-1]) > 1
    order = np.arange(len(sizes))
    for feature in np.flatnonzero(features.schema.nominal()).tolist():
        # Categories are numbered as the rows meet them, so put them in order of their counts.
        own = features.edges.bins(feature)
        order[own] = own.start + np.lexsort(features.counts[:, own].round(6))
    order = order[(occupied & varies.repeat(np.diff(offsets)))[order]]
    values = np.zeros(len(sizes), np.uint64)
    values[order] = np.random.default_rng(0).integers(2**64, size=len(order), dtype=np.uint64)
    return values


def _calibrate_constant(scores: Floats, prior: Floats) -> Calibration:
    """A model that uses no column cannot be overconfident: its scores stand for the prior."""
    agreement = float((scores * prior).sum())
    scale = agreement / float((scores**2).sum()) if agreement > 0 else TEXTBOOK_SCALE
    return Calibration(scale, np.zeros(len(scores)))


def calibrate(rows: Predictions, largest_scale: float, prior: Floats | None) -> Calibration:
    """The scale with the least log loss.

    A small scale shrinks the base rate along with the rest of the score. So if the rows clearly
    call for it, part of `prior`, each booster's log odds in training, is added back.
    """
    best, loss = _minimise_loss(rows, largest_scale, np.zeros(len(rows.scores)))
    if prior is not None:
        shifted, shifted_loss = _minimise_loss(rows, largest_scale, prior)
        if (loss - shifted_loss) * rows.weights.sum() > _CLEAR_GAIN:
            best = shifted
    return Calibration(_rounded(_modest_scale(rows, best)), best.intercepts)


def _minimise_loss(
    rows: Predictions, largest_scale: float, prior: Floats
) -> tuple[Calibration, float]:
    """The best scale and share of `prior`, and the mean log loss that they leave."""
    shares = rows.weights / rows.weights.sum()
    typical = float((np.abs(rows.scores) * shares).mean(axis=0).sum()) or 1.0
    scores = rows.scores / typical  # Both parameters are then near 1.

    def loss_and_gradient(parameters: Floats) -> tuple[float, list[float]]:
        size, share = parameters
        losses, slopes = _log_losses(size * scores + share * prior[:, None], rows.codes)
        slopes *= shares
        gradient = [np.einsum("ij,ij->", slopes, scores), (slopes.sum(axis=1) * prior).sum()]
        return np.einsum("i,i->", losses, shares), gradient

    largest = largest_scale * typical
    bounds = [(min(_FAINTEST_LOG_ODDS, largest), largest), (0, 1)]
    first = [min(TEXTBOOK_SCALE * typical, 4.0), 0.0]
    # TNC calls no BLAS, whose threads make the other methods crawl on a busy machine.
    precision = {"ftol": 0, "xtol": 1e-7, "gtol": 1e-9, "scale": np.ones(2)}
    found = minimize(
        loss_and_gradient, first, method="TNC", jac=True, bounds=bounds, options=precision
    )
    size, share = found.x
    return Calibration(size / typical, _rounded(share) * prior), found.fun


def _log_losses(log_odds: Floats, codes: Integers) -> tuple[Floats, Floats]:
    """Each row's log loss, and its derivative by each of the (boosters, rows) log odds."""
    if len(log_odds) == 1:
        signs = 2.0 * codes - 1
        log_right = log_sigmoid(signs * log_odds)
        return -log_right[0], signs * np.expm1(log_right)
    own = codes, np.arange(len(codes))
    sigmoids = 1 / (1 + np.exp(-log_odds.clip(-_LARGEST_LOG_ODDS, _LARGEST_LOG_ODDS)))
    errors = sigmoids / sigmoids.sum(axis=0)
    losses = -np.log(errors[own])
    errors[own] -= 1
    return losses, errors * (1 - sigmoids)


def _modest_scale(rows: Predictions, calibration: Calibration) -> float:
    """The scale, lowered if need be until half a mistake is expected among the rows.

    Otherwise a few rows that all happen to be right would make the model certain.
    """
    best, intercepts = calibration.scale, calibration.intercepts[:, None]

    def spare_mistakes(scale: float) -> float:
        losses, _ = _log_losses(scale * rows.scores + intercepts, rows.codes)
        return float((rows.weights * -np.expm1(-losses)).sum()) - _FEWEST_MISTAKES

    smallest = best * 1e-6
    if spare_mistakes(best) >= 0 or spare_mistakes(smallest) <= 0:
        return best
    return brentq(spare_mistakes, smallest, best)


def _rounded(value: float) -> float:
    return float(f"{value:.{_DIGITS}g}")


def prior_log_odds(class_sizes: Floats) -> Floats:
    """The log odds of each boosted class against the rest."""
    others = (~np.eye(len(class_sizes), dtype=bool) * class_sizes).sum(axis=1)
    return (np.log(class_sizes) - np.log(others))[scored_classes(len(class_sizes))]


def class_weight_shift(class_weights: Floats, class_sizes: Floats) -> Floats:
    """The log of each boosted class's weight over the mean weight of the other classes' rows."""
    others = ~np.eye(len(class_sizes), dtype=bool) * class_sizes
    logs = np.log(class_weights)
    means = logsumexp(logs, axis=1, b=others / others.sum(axis=1, keepdims=True))
    return (logs - means)[scored_classes(len(class_sizes))]
