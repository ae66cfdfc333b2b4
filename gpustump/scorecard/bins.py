"""A model's own lines, in the form of the parameter `bins`."""

import datetime
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpustump.binning.own_bins import cut_at
from gpustump.binning.special import outside_order
from gpustump.inputs.arrays import Floats
from gpustump.inputs.categories import Categories
from gpustump.inputs.columns import Label
from gpustump.inputs.schema import Schema
from gpustump.model.additive import AdditiveModel
from gpustump.model.term import Term
from gpustump.scorecard.recounting import bins_of_values

_EPOCH = datetime.datetime(1970, 1, 1)
_NANOSECONDS = 10**9


def bins_of(model: AdditiveModel) -> dict[Any, Any]:
    """The model's cut points and groups of categories, as the `bins` parameter takes them.

    A column that is also in pairs has the cuts of all its terms.
    """
    schema = model.features.schema
    terms_of: dict[int, list[Term]] = {}
    for term in model.terms:
        for feature in term.features:
            terms_of.setdefault(feature, []).append(term)

    bins: dict[Any, Any] = {schema.name(feature): [] for feature in range(schema.n_features)}
    for feature, terms in terms_of.items():
        if (categories := schema.categories.get(feature)) is not None:
            bins[schema.name(feature)] = _groups(categories, feature, terms)
            continue
        cuts = [_as_cell(schema, feature, cut) for cut in _cuts(schema, feature, terms).tolist()]
        # An empty list would leave out a column that is used for its missing or special values.
        bins[schema.name(feature)] = cuts or [math.inf]
    return bins


def _profiles(feature: int, terms: Sequence[Term], edges: Floats) -> Floats:
    """For each bin between these edges, all the scores that the terms give it."""
    highest = np.append(edges, np.inf)
    parts = []
    for term in terms:
        axis = term.features.index(feature)
        by_bin = np.moveaxis(term.scores, axis, 0)[bins_of_values(term.edges[axis], highest)]
        parts.append(by_bin.reshape(len(highest), -1))
    return np.hstack(parts)


def _cuts(schema: Schema, feature: int, terms: Sequence[Term]) -> Floats:
    edges = np.unique(np.concatenate([term.edges[term.features.index(feature)] for term in terms]))
    codes = schema.special_values(feature)
    ranges = np.flatnonzero(~outside_order(codes, edges))
    profiles = _profiles(feature, terms, edges)[ranges]
    changes = np.flatnonzero((profiles[1:] != profiles[:-1]).any(axis=1))
    return edges[ranges[changes + 1] - 1]  # Beside a special value, this is the edge above it.


def _groups(categories: Categories, feature: int, terms: Sequence[Term]) -> list[list[Label]]:
    profiles = _profiles(feature, terms, categories.edges())[: categories.n_bins]
    if categories.ordered:
        group_of_bin = np.append(0, (profiles[1:] != profiles[:-1]).any(axis=1).cumsum())
    else:
        group_of_bin = np.unique(profiles, axis=0, return_inverse=True)[1].ravel()
    groups: dict[int, list[Label]] = {}
    for label, own_bin in zip(categories.labels, categories.bins, strict=True):
        groups.setdefault(group_of_bin[own_bin], []).append(label)
    # Labels that share a line with the rare ones go unlisted, so that they will share one again.
    if categories.pool is not None and len(groups) > 1:
        groups.pop(group_of_bin[categories.unseen_bin], None)
    return list(groups.values())


def _as_cell(schema: Schema, feature: int, cut: float) -> Any:
    """A cut as a number, a date or a duration: Python's own, if that holds it exactly."""
    unit = schema.units.get(feature, "number")
    if unit == "number" or not math.isfinite(cut):
        return cut_at(cut, unit)
    # Version 1 did not record time zones, and a cut in UTC suits a column with or without one.
    needs_zone = feature in schema.local_times or schema.has_old_bins
    whole, fraction = math.floor(cut), cut % 1
    microseconds = round(fraction * 1e6)
    if whole + microseconds / 1e6 != cut and abs(cut) < 2**63 / _NANOSECONDS - 1:
        ticks = whole * _NANOSECONDS + round(fraction * _NANOSECONDS)
        if unit == "duration":
            return np.timedelta64(ticks, "ns")
        if not needs_zone:
            return np.datetime64(ticks, "ns")
    try:
        span = datetime.timedelta(seconds=whole, microseconds=microseconds)
        moment = _EPOCH + span
    except OverflowError:
        return np.timedelta64(whole, "s") if unit == "duration" else np.datetime64(whole, "s")
    if unit == "duration":
        return span
    return moment.replace(tzinfo=datetime.UTC) if needs_zone else moment
