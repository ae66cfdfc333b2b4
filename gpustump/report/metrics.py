"""How well a model ranks and fits some rows.

Each figure comes with each row's influence on it, whose squares add up to its variance. For the
AUC that is DeLong's method.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpustump.additive.losses import Loss, Pinball
from gpustump.inputs.arrays import Floats, ParallelMap

_Z = 1.96
_LEAST_PROBABILITY = float(np.finfo(np.float64).eps)  # as in scikit-learn's log loss


@dataclass(frozen=True, eq=False)
class Outcomes:
    """What happened to each row, and what was predicted.

    Of two classes, the one output is about the bad class.
    """

    loss: Loss | None  # None for classes
    y: Floats  # (rows, outputs): 1 for the row's class, or the row's number
    predicted: Floats  # (rows, outputs): a probability, or a number for each unit of exposure
    weights: Floats
    exposures: Floats  # 1 for a row that has none
    repeats: Floats | None  # in a table of counts, how many rows each stands for

    @cached_property
    def sizes(self) -> Floats:
        """Weight times exposure."""
        return self.weights * self.exposures

    @cached_property
    def squared_weights(self) -> Floats:
        """What a row's variance counts for in that of a weighted sum. Repeats are independent."""
        return np.square(self.weights) if self.repeats is None else self.weights

    def comparison(self, output: int) -> tuple[Floats, Floats, Floats]:
        """Each row's actual value, its expected value, and the variance that chance gives it.

        A quantile is judged by the share of rows that are at or below it.
        """
        actual, expected = self.y[:, output], self.predicted[:, output] * self.exposures
        if isinstance(self.loss, Pinball):
            actual = (actual <= expected).astype(np.float64)
            expected = np.full(len(actual), self.loss.quantile)
        elif self.loss is not None:
            variances = np.square(actual - expected)
            if self.loss.power > 0:  # A group with no claims has little residual, but much doubt.
                shape, squares = expected**self.loss.power, self.squared_weights
                variances = shape * (squares @ variances / (squares @ shape))
            return actual, expected, variances
        return actual, expected, expected * (1 - expected)


class Estimate(NamedTuple):
    """A figure, each row's influence on it, and the range in which it must lie."""

    value: float
    influence: Any
    lowest: float = 0.0
    highest: float = math.inf

    def interval(self, repeats: Floats | None) -> dict[str, float]:
        """The value, and the ends of its 95% interval."""
        squares = np.square(self.influence) / (1 if repeats is None else repeats)
        margin = _Z * math.sqrt(np.sum(squares))
        low, high = np.clip([self.value - margin, self.value + margin], self.lowest, self.highest)
        return {"value": float(self.value), "low": float(low), "high": float(high)}


_UNKNOWN = Estimate(math.nan, math.nan)


def measure_classes(
    rows: Outcomes, parallel: ParallelMap
) -> tuple[dict[str, Estimate], list[dict[str, float]]]:
    """The figures of a classifier, and each output's AUC against the other classes."""

    def rank(output: int) -> tuple[Estimate, Estimate]:
        events = rows.weights * rows.y[:, output]
        return _ranking(rows.predicted[:, output], events, rows.weights - events)

    rankings = parallel(rank, range(rows.y.shape[1]))
    auc, ks = map(_mean_of_known, zip(*rankings, strict=True))

    y, predicted = rows.y, rows.predicted
    if y.shape[1] == 1:
        y, predicted = np.hstack([1 - y, y]), np.hstack([1 - predicted, predicted])
    codes = y.argmax(axis=1)
    chances = predicted[np.arange(len(codes)), codes].clip(_LEAST_PROBABILITY)
    log_loss = _mean(-np.log(chances), rows.weights)
    shares = rows.weights @ y / rows.weights.sum()
    figures = {
        "auc": auc,
        "gini": _gini(auc),
        "ks": ks,
        "accuracy": _mean(predicted.argmax(axis=1) == codes, rows.weights)._replace(highest=1),
        "log_loss": log_loss,
        "deviance": Estimate(2 * log_loss.value, 2 * log_loss.influence),
        "deviance_explained": _explained(log_loss, _mean(-np.log(shares[codes]), rows.weights)),
    }
    if rows.y.shape[1] == 1:
        figures["actual_to_expected"] = _actual_to_expected(rows)
    return figures, [own.interval(rows.repeats) for own, _ in rankings]


def measure_numbers(rows: Outcomes) -> dict[str, Estimate]:
    """The figures of a regressor. Those that are shares of the total need no negative targets."""
    y, weights = rows.y[:, 0], rows.weights
    predicted = rows.predicted[:, 0] * rows.exposures
    deviance = _deviance(rows, predicted)
    if isinstance(rows.loss, Pinball):
        level = np.quantile(y, rows.loss.quantile, weights=weights, method="inverted_cdf")
    else:
        level = weights @ y / rows.sizes.sum()
    explained = _UNKNOWN
    if y.any():
        explained = _explained(deviance, _deviance(rows, level * rows.exposures))
    area = _ranking(rows.predicted[:, 0], weights * y, rows.sizes)[0] if y.min() >= 0 else _UNKNOWN
    figures = {"gini": _gini(area), "deviance": deviance, "deviance_explained": explained}
    if isinstance(rows.loss, Pinball):
        return figures | {"coverage": _mean(y <= predicted, weights)._replace(highest=1)}
    return figures | {
        "mean_absolute_error": _mean(np.abs(y - predicted), weights),
        "actual_to_expected": _actual_to_expected(rows) if y.min() >= 0 else _UNKNOWN,
    }


def _deviance(rows: Outcomes, predicted: Floats) -> Estimate:
    """The mean deviance, or for a quantile the mean pinball loss."""
    from sklearn import metrics  # Only a report needs it, and it is slow to import.

    y, loss, weights = rows.y[:, 0], rows.loss, rows.weights
    assert loss is not None
    if isinstance(loss, Pinball):
        value = metrics.mean_pinball_loss(y, predicted, sample_weight=weights, alpha=loss.quantile)
        by_row = (y - predicted) * (loss.quantile - (y < predicted))
    else:
        value = metrics.mean_tweedie_deviance(y, predicted, sample_weight=weights, power=loss.power)
        by_row = 2 * loss.of_rows(y, (np.log(predicted) if loss.power else predicted)[None])
    return _mean(by_row, weights)._replace(value=value)


def _mean(values: Any, weights: Floats) -> Estimate:
    shares = weights / weights.sum()
    mean = float(shares @ values)
    return Estimate(mean, shares * (values - mean))


def _mean_of_known(estimates: Sequence[Estimate]) -> Estimate:
    if not (known := [own for own in estimates if own is not _UNKNOWN]):
        return _UNKNOWN
    value, influence = sum(own.value for own in known), sum(own.influence for own in known)
    return known[0]._replace(value=value / len(known), influence=influence / len(known))


def _ratio(top: Estimate, bottom: Estimate) -> Estimate:
    if not bottom.value > 0:
        return _UNKNOWN
    ratio = top.value / bottom.value
    return Estimate(ratio, (top.influence - ratio * bottom.influence) / bottom.value)


def _explained(deviance: Estimate, of_a_constant: Estimate) -> Estimate:
    left = _ratio(deviance, of_a_constant)
    return Estimate(1 - left.value, left.influence, -math.inf, 1)


def _actual_to_expected(rows: Outcomes) -> Estimate:
    actual, expected, _ = rows.comparison(0)
    return _ratio(_mean(actual, rows.weights), _mean(expected, rows.weights))


def _gini(area: Estimate) -> Estimate:
    return Estimate(2 * area.value - 1, 2 * area.influence, -1, 1)


def _ranking(predicted: Floats, events: Floats, others: Floats) -> tuple[Estimate, Estimate]:
    """The chance that an event outranks one of the others, and the widest gap between the two.

    Against the rows with no event, those are the AUC and KS. Against the exposure, the first is
    the area above the Lorenz curve.
    """
    from sklearn import metrics

    if not events.any() or not others.any():
        return _UNKNOWN, _UNKNOWN
    ranks = np.unique(predicted, return_inverse=True)[1]
    events, others = events / events.sum(), others / others.sum()
    events_at, others_at = np.bincount(ranks, events), np.bincount(ranks, others)
    events_to, others_to = events_at.cumsum(), others_at.cumsum()

    others_below = (others_to - others_at / 2)[ranks]
    events_above = (1 - events_to + events_at / 2)[ranks]
    area = min(float(metrics.auc(np.r_[0, events_to], np.r_[0, others_to])), 1.0)
    on_area = events * (others_below - area) + others * (events_above - area)

    widest = np.abs(others_to - events_to).argmax()
    is_below = ranks <= widest
    on_gap = others * (is_below - others_to[widest]) - events * (is_below - events_to[widest])
    gap = min(abs(float(others_to[widest] - events_to[widest])), 1.0)
    return Estimate(area, on_area, highest=1), Estimate(gap, on_gap, highest=1)
