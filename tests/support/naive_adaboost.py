"""A slow, obvious AdaBoost in float64. It shares no code with the package.

It has no bins, histograms or integers: every round tries every split on the rows themselves. So it
matches the package on tables whose numeric columns have at most `max_bins` distinct values and
whose categorical columns have at most ten. A table is a float array in which NaN is missing.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

TIE = 1e-12


class Split(NamedTuple):
    feature: int | None
    threshold: float | None
    branches: Callable  # from a table to a list of row masks


class Stump(NamedTuple):
    split: Split
    outputs: list
    weight: float
    error: float

    def __call__(self, X):
        return sum(x * rows for x, rows in zip(self.outputs, self.split.branches(X), strict=True))


CONSTANT = Split(None, None, lambda X: [np.ones(len(X), bool)])


def by_threshold(feature, threshold, missing_left):
    def branches(X):
        left = (X[:, feature] <= threshold) | (np.isnan(X[:, feature]) & missing_left)
        return [left, ~left]

    return Split(feature, threshold if threshold < math.inf else None, branches)


def by_category(feature, categories):
    def branches(X):
        column = X[:, feature]
        return [np.isnan(column) if np.isnan(label) else column == label for label in categories]

    return Split(feature, None, branches)


def all_splits(X, categorical):
    """In the order that breaks ties: by feature, then threshold, then missing values right."""
    for feature, column in enumerate(X.T):
        if feature in categorical:
            yield by_category(feature, np.unique(column))
            continue
        for low, high in pairwise(np.unique(column[~np.isnan(column)])):
            yield by_threshold(feature, (low + high) / 2, missing_left=False)
            if np.isnan(column).any():
                yield by_threshold(feature, (low + high) / 2, missing_left=True)
        yield by_threshold(feature, math.inf, missing_left=False)


class Booster:
    """AdaBoost for labels `y` of -1 and +1, with `repeats` as the sample weights."""

    def __init__(self, X, y, repeats, real, learning_rate, min_leaf, categorical, directions):
        self.X, self.y = X, y
        self.real, self.learning_rate, self.directions = real, learning_rate, directions
        self.weights = repeats / repeats.sum()
        self.smoothing = 2 / repeats.sum() if real else 0
        self.steps = defaultdict(float)  # by feature and threshold, in the constrained direction
        self.splits = []
        for split in all_splits(X, categorical):
            sizes = [repeats[rows].sum() for rows in split.branches(X)]
            if len(sizes) > 1 and min(sizes) > 0 and (min_leaf == 1 or min(sizes) >= min_leaf):
                self.splits.append(split)

    def class_weights(self, split):
        negative, positive = self.weights * (self.y < 0), self.weights * (self.y > 0)
        return [(negative[rows].sum(), positive[rows].sum()) for rows in split.branches(self.X)]

    def cost(self, split):
        pairs = self.class_weights(split)
        if split.threshold is not None and (direction := self.directions.get(split.feature)):
            left, right = ((p + self.smoothing) / (n + p + 2 * self.smoothing) for n, p in pairs)
            if direction * (right - left) < 0 and self.steps[split[:2]] <= TIE:
                return math.inf
        return sum(math.sqrt(n * p) if self.real else min(n, p) for n, p in pairs)

    def best_split(self):
        """None if nothing does better than chance."""
        costs = [self.cost(split) for split in self.splits]
        lowest = min(costs, default=math.inf)
        split_edge, constant_edge = 0.5 - lowest, 0.5 - self.cost(CONSTANT)
        if max(split_edge, constant_edge) <= TIE:
            return None
        if constant_edge + TIE >= 0.9 * split_edge:
            return CONSTANT
        return next(s for s, cost in zip(self.splits, costs, strict=True) if cost <= lowest + TIE)

    def fit_stump(self, split):
        pairs = self.class_weights(split)
        error = sum(min(pair) for pair in pairs)
        if self.real and error > 0:
            outputs = [math.log((p + self.smoothing) / (n + self.smoothing)) / 2 for n, p in pairs]
            return Stump(split, outputs, self.learning_rate, error)
        votes = [1 if p > n + TIE else -1 for n, p in pairs]
        odds = (1 - error) / error if error > 0 else 2.0**62
        return Stump(split, votes, self.learning_rate * math.log(odds) / 2, error)

    def constrained(self, stump):
        """A stump may take back the step at its threshold, but no more."""
        if stump.split.threshold is None:
            return stump
        direction, step = self.directions.get(stump.split.feature, 0), self.steps[stump.split[:2]]
        rise = direction * stump.weight * (stump.outputs[1] - stump.outputs[0])
        self.steps[stump.split[:2]] = max(step + rise, 0)
        return stump if step + rise >= 0 else stump._replace(weight=stump.weight * step / -rise)

    def boost(self, n_rounds):
        if not self.splits:  # The model is the prior, in one round.
            self.real, self.learning_rate, n_rounds = False, 1.0, 1
        stumps = []
        while len(stumps) < n_rounds and (split := self.best_split()):
            stump = self.constrained(self.fit_stump(split))
            stumps.append(stump)
            if stump.error == 0:
                break
            self.weights = self.weights * np.exp(-self.y * stump.weight * stump(self.X))
            self.weights /= self.weights.sum()
        return stumps or [self.fit_stump(CONSTANT)]


def adaboost(
    X,
    y,
    sample_weight=None,
    *,
    n_estimators,
    algorithm="discrete",
    learning_rate=1.0,
    min_samples_leaf=1,
    categorical_features=(),
    monotonic_cst=None,
):
    """A list of stumps for the second of two classes, or else one for each class."""
    repeats = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, float)
    X, y, repeats = X[repeats > 0], y[repeats > 0], repeats[repeats > 0]
    repeats = repeats / min(1, repeats.mean())
    classes = np.unique(y)
    rules = algorithm == "real", learning_rate, min_samples_leaf, categorical_features
    return [
        Booster(X, np.where(y == c, 1, -1), repeats, *rules, monotonic_cst or {}).boost(
            n_estimators
        )
        for c in (classes[1:] if len(classes) == 2 else classes)
    ]


def scores(boosters, X):
    """(rows, boosters)."""
    return np.transpose([sum(s.weight * s(X) for s in stumps) for stumps in boosters])
