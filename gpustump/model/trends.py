"""Noticing a monotone constraint that goes against the training rows."""

from collections.abc import Mapping

import numpy as np

from gpustump.binning.special import outside_order
from gpustump.inputs.arrays import Floats
from gpustump.messages import warn
from gpustump.model.additive import AdditiveModel

_CLEAR_TREND = 2.0  # standard errors
_IDLE_IMPORTANCE = 0.05


def warn_of_opposite_trends(model: AdditiveModel, directions: Mapping[int, int]) -> None:
    """Warn of each constrained feature that the model has all but dropped for that reason."""
    features = model.features
    for feature, direction in directions.items():
        if model.classes is None or _importance_of_order(model, feature) >= _IDLE_IMPORTANCE:
            continue
        in_order = ~features.bins_outside_order(feature)
        counts = features.counts[:, features.edges.bins(feature)][:, in_order]
        if direction * _trend(counts) < -_CLEAR_TREND:
            warn(
                f"monotonic_cst says that a rise in column {features.schema.name(feature)!r} "
                f"favours class {model.labels[direction > 0]!r}, but the rows show the opposite, "
                "so the model makes little or no use of it"
            )


def _importance_of_order(model: AdditiveModel, feature: int) -> float:
    """The part of a term's importance that does not come from missing or special values."""
    term = model.term(feature)
    in_order = ~outside_order(model.features.special_values(feature), term.edges[0])
    scores, sizes = term.scores[in_order, 0], term.sizes[in_order]
    if not (scores.any() and sizes.any()):
        return 0.0
    distances = np.abs(scores - np.average(scores, weights=sizes))
    mean_size = (distances * sizes).sum() / term.sizes.sum()
    return float(mean_size / sum(own.mean_sizes.sum() for own in model.terms))


def _trend(counts: Floats) -> float:
    """How clearly label 1's share rises over some bins, in standard errors, from (2, bins) counts.

    This is the rank-sum test.
    """
    total = float(counts.sum())
    if not counts.sum(axis=1).all():
        return 0.0
    shares = counts.sum(axis=0) / total
    ranks = shares.cumsum() - shares / 2 - 0.5
    rate = counts[1].sum() / total
    variance = rate * (1 - rate) * (shares * ranks**2).sum()
    covariance = (counts[1] / total * ranks).sum()
    return float(covariance * np.sqrt(total) / np.sqrt(variance)) if variance > 0 else 0.0
