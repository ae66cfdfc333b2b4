"""Giving a model other bins than it was fitted with, and carrying its training counts over."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from gpustump.binning.edges import MAX_BINS, Edges
from gpustump.inputs.arrays import Floats, Integers
from gpustump.model.additive import AdditiveModel
from gpustump.model.features import Features
from gpustump.model.term import Term

MOST_EDGES = MAX_BINS - 2


def split_categories(model: AdditiveModel, feature: int, kinds: Sequence[int]) -> AdditiveModel:
    """The same function, in which labels of different kinds share no bin.

    `kinds` has a number for each of the feature's labels. The model has no counts by label, so
    the labels of a bin take equal shares of its rows.
    """
    schema = model.features.schema
    old = schema.categories[feature]
    keys = list(zip(old.bins, kinds, strict=True))
    if old.ordered:  # Only neighbours may share a bin.
        runs = np.cumsum([place > 0 and key != keys[place - 1] for place, key in enumerate(keys)])
        keys = list(zip(old.bins, runs.tolist(), strict=True))
    bin_of_key = {key: number for number, key in enumerate(sorted(set(keys)))}
    n_labelled = len(set(old.bins))
    if len(bin_of_key) == n_labelled:
        return model
    new = replace(old, bins=tuple(bin_of_key[key] for key in keys))
    if new.n_bins > MOST_EDGES:
        raise ValueError(
            f"the groups of column {schema.name(feature)!r} need {new.n_bins:,} bins, and the "
            f"limit is {MOST_EDGES}; move fewer categories"
        )

    # The bins with no labels follow as they were: the pool, the empty bin and missing values.
    old_bins = np.array([key[0] for key in bin_of_key] + [*range(n_labelled, old.n_bins + 2)])
    shares = np.ones(len(old_bins))
    n_split = len(bin_of_key)
    shares[:n_split] = np.bincount(new.bins) / np.bincount(old.bins)[old_bins[:n_split]]
    schema = replace(schema, categories={**schema.categories, feature: new})
    features = _split_features(replace(model.features, schema=schema), feature, old_bins, shares)
    terms = [
        _split_term(term, term.features.index(feature), new.edges(), old_bins, shares)
        if feature in term.features
        else term
        for term in model.terms
    ]
    return replace(model, features=features, terms=terms, history=None)


def _split_features(
    features: Features, feature: int, old_bins: Integers, shares: Floats
) -> Features:
    own = features.edges.bins(feature)

    def split(sums: Floats) -> Floats:
        parts = (
            sums[..., : own.start],
            sums[..., own][..., old_bins] * shares,
            sums[..., own.stop :],
        )
        return np.concatenate(parts, axis=-1)

    edges = [features.edges[f] for f in range(len(features.edges))]
    edges[feature] = features.schema.categories[feature].edges()
    target_sums = None if features.target_sums is None else split(features.target_sums)
    exposures = None if features.exposures is None else split(features.exposures)
    counts = split(features.counts)
    return Features(features.schema, Edges.join(edges), counts, target_sums, exposures)


def _split_term(term: Term, axis: int, edges: Floats, old_bins: Integers, shares: Floats) -> Term:
    moves = np.zeros((term.sizes.shape[axis], len(old_bins)))
    moves[old_bins, np.arange(len(old_bins))] = shares
    term = term.with_errors(lambda errors: errors.take(old_bins, axis))
    return replace(
        term.with_sums(partial(_moved, axis=axis, moves=moves)),
        edges=(*term.edges[:axis], edges, *term.edges[axis + 1 :]),
        scores=term.scores.take(old_bins, axis),
    )


def blank_pair(features: Features, pair: tuple[int, ...]) -> Term:
    """A pair that scores 0. Its counts are those of two independent columns."""
    first, second = (features.sizes[features.edges.bins(feature)] for feature in pair)
    shares = np.outer(first / first.sum(), second / second.sum())
    term = features.all_rows(np.empty(0)).with_sums(partial(np.multiply.outer, shares))
    edges = tuple(features.edges[feature] for feature in pair)
    return replace(term, features=pair, edges=edges, scores=np.zeros(term.totals.shape))


def recounted(features: Features, old: Term, edges: tuple[Floats, ...], scores: Floats) -> Term:
    """A term with these edges and scores, and the training counts that `old` has for its own.

    Where a cut point has moved, the rows are shared out by the features' own, finer bins.
    """
    if not old.is_pair and not np.isin(edges[0], old.edges[0]).all():
        old = features.term(old.features[0], np.empty(0))
    term = replace(old.with_errors(lambda _: None), edges=edges, scores=scores)
    for axis, feature in enumerate(old.features):
        moves = _moves(features, feature, old.edges[axis], edges[axis])
        term = term.with_sums(partial(_moved, axis=axis, moves=moves))
    return term


def shared_out_like(
    features: Features, term: Term, axis: int, values: Floats, weights: Floats
) -> Term:
    """The term, recounted as if the rows of each training bin lay along one axis as these do."""
    feature, edges = term.features[axis], term.edges[axis]
    fine_edges, fine_sizes = features.edges[feature], features.sizes[features.edges.bins(feature)]
    guessed = _bins_of_centres(fine_edges, edges)
    seen = np.zeros((len(fine_edges) + 2, len(edges) + 2))
    np.add.at(seen, (bins_of_values(fine_edges, values), bins_of_values(edges, values)), weights)
    is_unseen = ~seen.any(axis=1)
    seen[is_unseen, guessed[is_unseen]] = 1
    seen /= seen.sum(axis=1, keepdims=True)
    if not term.is_pair:
        counted = features.term(feature, term.scores)
        return replace(counted.with_sums(partial(_moved, axis=0, moves=seen)), edges=term.edges)
    # A pair has no sums by those bins, so rows move between its own.
    moves = np.zeros((len(edges) + 2, len(edges) + 2))
    np.add.at(moves, guessed, seen * fine_sizes[:, None])
    moves += np.diag(~moves.any(axis=1))
    moves /= moves.sum(axis=1, keepdims=True)
    return term.with_sums(partial(_moved, axis=axis, moves=moves))


def edges_by_feature(terms: Sequence[Term]) -> dict[int, Floats]:
    """For each feature of these terms, the edges that it has in any of them."""
    edges: dict[int, Floats] = {}
    for term in terms:
        for feature, own in zip(term.features, term.edges, strict=True):
            edges[feature] = np.union1d(edges.get(feature, own), own)
    return edges


def bins_of_values(edges: Floats, values: Floats) -> Integers:
    """The bin of each value, as scoring finds it."""
    return np.append(edges, np.inf).searchsorted(values)  # NaN sorts after infinity.


def scores_of_values(
    intercept: Floats, terms: Sequence[Term], column: Callable[[int], Floats], n_rows: int
) -> Floats:
    """(rows, outputs), from each feature's values. They are added in a backend's order."""
    scores = np.tile(intercept, (n_rows, 1))
    for term in terms:
        columns = map(column, term.features)
        scores += term.scores[tuple(map(bins_of_values, term.edges, columns))]
    return scores


def _moved(sums: Floats, axis: int, moves: Floats) -> Floats:
    """Sums over an axis of old bins, as sums over new ones."""
    return np.moveaxis(np.einsum("...o,on->...n", np.moveaxis(sums, axis, -1), moves), -1, axis)


def _moves(features: Features, feature: int, old_edges: Floats, new_edges: Floats) -> Floats:
    """The share of each old bin's rows that is in each new bin, (old bins, new bins)."""
    fine_edges, fine_sizes = features.edges[feature], features.sizes[features.edges.bins(feature)]
    places = _bins_of_centres(fine_edges, old_edges), _bins_of_centres(fine_edges, new_edges)
    moves = np.zeros((len(old_edges) + 2, len(new_edges) + 2))
    np.add.at(moves, places, fine_sizes)
    too_narrow = np.flatnonzero(~moves.any(axis=1))
    moves[too_narrow, _bins_of_centres(old_edges, new_edges)[too_narrow]] = 1
    return moves / moves.sum(axis=1, keepdims=True)


def _bins_of_centres(edges: Floats, other_edges: Floats) -> Integers:
    """For each bin of `edges`, the bin of the other edges that holds its centre.

    Edges lie halfway between values, so in a column of whole numbers a bin's centre is its value.
    """
    if len(edges) == 0:
        return np.array([0, len(other_edges) + 1])
    with np.errstate(over="ignore", invalid="ignore"):
        # An end bin counts as being as wide as the next one.
        widths = np.diff(edges) if len(edges) > 1 else np.ones(1)
        bounds = np.r_[edges[0] - widths[0], edges, edges[-1] + widths[-1]]
        centres = bounds[:-1] / 2 + bounds[1:] / 2
    centres[1:] = np.fmax(centres[1:], np.nextafter(edges, np.inf))
    return np.append(other_edges.searchsorted(centres), len(other_edges) + 1)
