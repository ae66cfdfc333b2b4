"""A fold's stumps, added up from their record, against adding them one at a time."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpustump import AdaBoostClassifier
from gpustump.backends.branching import WHOLE, Branchings
from gpustump.boosting.adaboost.fold_steps import fold_steps
from gpustump.boosting.adaboost.record import Record
from gpustump.boosting.candidates import admit

N_BOOSTERS = 2
NOMINAL = 1


def make_features(random):
    """Columns of numbers, categories, unused numbers, numbers with gaps, and only gaps."""
    X = random.exponential(size=(300, 5)).round(1)
    X[:, NOMINAL], X[:, 4] = random.integers(5, size=300), 1
    X[::4, 3] = X[::3, 4] = np.nan
    model = AdaBoostClassifier(1, categorical_features=[NOMINAL]).fit(X, X[:, 0] > 1)
    return model.model_.features


def make_stumps(random, features, branchings):
    """(booster, feature, number, weight, outputs) of each."""
    allowed, stumps = branchings.candidates.allowed, []
    for feature in random.choice([0, NOMINAL, 3, 4, WHOLE], 60):
        if feature == WHOLE:
            feature, number = 0, WHOLE
        else:
            bins = features.edges.bins(feature)
            place = 0 if feature == NOMINAL else random.choice(np.flatnonzero(allowed[bins]))
            number = 2 * bins.start + place
        outputs = random.normal(size=len(branchings.of(feature, number).starts))
        stumps.append((random.integers(N_BOOSTERS), feature, number, random.random(), outputs))
    return stumps


def plain_scores(feature, stumps, occupied, features, branchings):
    bins, edges = features.edges.bins(feature), features.edges[feature]
    scores = np.zeros((len(edges) + 2, N_BOOSTERS))
    for booster, own_feature, number, weight, outputs in stumps:
        if own_feature == feature and number != WHOLE:
            branches = branchings.of(feature, number).branch_of_bin
            scores[:, booster] += weight * outputs.take(branches, mode="clip")

    mean = np.average(scores, axis=0, weights=features.sizes[bins])
    known = np.flatnonzero(occupied[bins][:-1])
    filled = np.where(occupied[bins, None], scores, mean)
    if feature != NOMINAL and len(known) and len(edges):
        centres = np.r_[edges[0], (edges[:-1] + edges[1:]) / 2, edges[-1]]
        for bin, centre in enumerate(centres):
            filled[bin] = scores[known[np.abs(centres[known] - centre).argmin()]]
    return filled


@pytest.mark.parametrize("share_occupied", [1.0, 0.6, 0.1, 0.0])
@pytest.mark.parametrize("seed", range(3))
def test_each_bin_gets_the_sum_of_its_stumps_or_a_stand_ins(seed, share_occupied):
    random = np.random.default_rng(seed)
    features = make_features(random)
    features.edges.values[:] += random.random(len(features.edges.values)) / 50  # No distances tie.
    candidates = admit(features.sizes, features.edges.offsets, features.schema.nominal(), 1)
    branchings = Branchings(candidates, features.sizes)
    stumps = make_stumps(random, features, branchings)
    occupied = (features.sizes > 0) & (random.random(len(features.sizes)) < share_occupied)

    *by_stump, outputs = zip(*stumps, strict=True)
    n_branches = np.array([len(own) for own in outputs])
    record = Record(*map(np.array, by_stump), None, n_branches, None, None, np.concatenate(outputs))
    steps = fold_steps(record, occupied, N_BOOSTERS, features, branchings)

    assert steps.features.tolist() == [0, NOMINAL, 3, 4]
    expected = [plain_scores(f, stumps, occupied, features, branchings) for f in steps.features]
    assert_allclose(steps.values, np.concatenate(expected), atol=1e-12)
    intercept = np.zeros(N_BOOSTERS)
    for booster, _, number, weight, own_outputs in stumps:
        intercept[booster] += weight * own_outputs[0] * (number == WHOLE)
    assert_allclose(steps.intercept, intercept)
