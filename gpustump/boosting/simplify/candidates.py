"""The terms that a short card may have, and the finest lines that each may have."""

from collections.abc import Mapping, Sequence, Set

import numpy as np

from gpustump.boosting.simplify.divisions import Division
from gpustump.data.arrays import Floats
from gpustump.data.quantiles import quantile_cuts
from gpustump.data.special import bounds
from gpustump.model.additive import AdditiveModel
from gpustump.model.editing_bins import bins_of_values
from gpustump.model.term import Term

FEWEST_PAIR_LINES = 4

_SPARE_COLUMNS = 10
_QUANTILES = 32
_LARGEST_STEPS = 16


def candidate_terms(model: AdditiveModel, max_lines: int, fixed_features: Set[int]) -> list[Term]:
    """Well over as many columns as the lines allow, and as many pairs. The weakest come first.

    The columns whose bins the user has fixed are among them, however weak.
    """

    def variance(term: Term) -> float:
        return float((np.square(term.scores).sum(axis=-1) * term.sizes).sum() / term.sizes.sum())

    terms = sorted(model.terms, key=variance, reverse=True)
    singles = [term for term in terms if not term.is_pair][: max_lines + _SPARE_COLUMNS]
    chosen = {term.features[0] for term in singles}
    singles += [model.term(feature) for feature in sorted(fixed_features - chosen)]
    pairs = [term for term in terms if term.is_pair][: max_lines // FEWEST_PAIR_LINES]
    return (singles + pairs)[::-1]


def finest_divisions(
    model: AdditiveModel, terms: Sequence[Term], own_cuts: Mapping[int, Floats]
) -> dict[int, Division]:
    """For each feature of these terms: its categories, the user's cuts, or a few of the model's."""
    schema, divisions = model.features.schema, {}
    for feature in sorted({feature for term in terms for feature in term.features}):
        if feature in schema.categories:
            divisions[feature] = Division.of_categories(feature, schema.categories[feature])
            continue
        cuts = own_cuts[feature] if feature in own_cuts else _likely_cuts(model, terms, feature)
        divisions[feature] = Division.of_numbers(feature, cuts, schema.special_values(feature))
    return divisions


def _likely_cuts(model: AdditiveModel, terms: Sequence[Term], feature: int) -> Floats:
    """Some quantiles, and the places where the model's scores change most."""
    edges = model.features.edges[feature]
    sizes = model.features.sizes[model.features.edges.bins(feature)]
    sizes = np.where(model.features.bins_outside_order(feature), 0, sizes)[:-1]
    has_few = np.count_nonzero(sizes) <= _QUANTILES
    chosen = [edges if has_few else edges[quantile_cuts(sizes, _QUANTILES)]]
    for term in terms:
        if feature in term.features:
            chosen.append(_largest_steps(term, term.features.index(feature)))
    cuts = np.concatenate(chosen)
    for low, high in map(bounds, model.features.special_values(feature)):
        cuts[cuts == low] = high  # Both edges of a special value part the same rows.
    return np.unique(cuts[cuts < np.inf])


def _largest_steps(term: Term, axis: int) -> Floats:
    scores = np.moveaxis(term.scores, axis, 0)[:-1]
    steps = np.square(np.diff(scores.reshape(len(scores), -1), axis=0)).sum(axis=1)
    most = _LARGEST_STEPS // 4 if term.is_pair else _LARGEST_STEPS
    largest = np.argsort(-steps, kind="stable")[:most]
    return term.edges[axis][largest[steps[largest] > 0]]


def scores_by_line(term: Term, divisions: Sequence[Division]) -> Floats:
    """The term's score for the highest value of each line, (outputs, lines...)."""
    scores = term.scores
    for axis, (edges, division) in enumerate(zip(term.edges, divisions, strict=True)):
        highest = np.zeros(division.n_lines)
        highest[division.line_of_bin] = np.append(division.edges, [np.inf, np.nan])
        scores = scores.take(bins_of_values(edges, highest), axis)
    return np.moveaxis(scores, -1, 0)
