"""Scores as points, and which way is good."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpustump.inputs.arrays import Array
from gpustump.inputs.columns import is_number
from gpustump.model.additive import AdditiveModel


class Points(NamedTuple):
    """`base` points mean odds of `odds` to 1, and the odds double every `doubling` points."""

    base: float
    odds: float
    doubling: float

    @classmethod
    def read(cls, points: Any) -> "Points":
        """Check the user's three numbers."""
        given = list(points) if hasattr(points, "__len__") else []
        is_triple = len(given) == 3 and all(is_number(x) and math.isfinite(x) for x in given)
        if not is_triple or given[1] <= 0 or given[2] == 0:
            raise ValueError(
                "points must be three finite numbers, such as (600, 50, 20): base points, base "
                f"odds above 0, and points to double the odds, not 0; got {points!r}"
            )
        return cls(*map(float, given))

    def per_score(self, model: AdditiveModel, sign: int) -> float:
        """The points that a score of 1 is worth. `sign` is from `find_good`."""
        return sign * self.doubling * model.link.scale / math.log(2)

    @property
    def at_zero(self) -> float:
        """The points for a score of 0, which means even odds."""
        return self.base - self.doubling * math.log2(self.odds)


class Good(NamedTuple):
    """The output that speaks for the good outcome, and +1 or -1 as a high score does or not."""

    output: int | None  # None with several classes, if none was named
    sign: int


def find_good(model: AdditiveModel, good: Any) -> Good:
    """`good` is a class, or for a model of numbers "high" or "low".

    None means the class that the model has recorded, or else a high score.
    """
    if good is None and model.good is not None:
        good = model.labels[model.good]
    if good is None:
        return Good(0 if model.n_outputs == 1 else None, 1)
    options = model.labels or ["low", "high"]
    if good not in options:
        raise ValueError(f"good must be one of {options[:30]}, not {good!r}")
    place = options.index(good)
    return Good(0, 1 if place == 1 else -1) if model.n_outputs == 1 else Good(place, 1)


def require_good(model: AdditiveModel, good: Any, results: str) -> None:
    """Raise rather than guess the good outcome, for results that would not show the guess."""
    if good is None and model.good is None and model.n_outputs == 1:
        first, second = model.labels or ["low", "high"]
        raise ValueError(
            f"{results} depend on which outcome is the good one; "
            f"pass good={first!r} or good={second!r}"
        )


def check_whole(points: Any, whole: bool) -> None:
    """Raise if there are no points to round."""
    if whole and points is None:
        raise ValueError("whole=True rounds points; pass points too, such as (600, 50, 20)")


def in_points(model: AdditiveModel, points: Any, good: Any, whole: bool) -> AdditiveModel:
    """A model whose scores are points. Only its sums mean anything, and not its link.

    If `whole`, the intercept and each score are rounded, so that any way of adding them agrees.
    """
    if model.classes is None:
        raise ValueError("points stand for the odds of a class, and this model predicts a number")
    scale = Points.read(points)
    per_score = scale.per_score(model, find_good(model, good).sign)

    def rounded(values: Any) -> Any:
        return np.rint(values) + 0.0 if whole else values

    terms = [term.times(per_score) for term in model.terms]
    terms = [replace(term, scores=rounded(term.scores)) for term in terms]
    intercept = rounded(model.intercept * per_score + scale.at_zero)
    return replace(model, terms=terms, intercept=intercept, history=None)


def of_output(output: int | None, scores: Array) -> Array:
    """One output's column of the (rows, outputs) scores, or for None all of them."""
    return scores if output is None else scores[:, output]
