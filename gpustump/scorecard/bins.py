"""A model's own lines, in the form of the parameter `bins`."""

import datetime
import math
from typing import Any

import numpy as np

from gpustump.binning.edges import bins_within
from gpustump.binning.own_bins import cut_at
from gpustump.inputs.arrays import Floats, Integers
from gpustump.inputs.categories import Categories
from gpustump.inputs.columns import Label
from gpustump.inputs.schema import Schema
from gpustump.model.additive import AdditiveModel
from gpustump.scorecard.divisions import Division
from gpustump.scorecard.recounting import edges_by_feature

_EPOCH = datetime.datetime(1970, 1, 1)
_NANOSECONDS = 10**9


def bins_of(model: AdditiveModel) -> dict[Any, Any]:
    """The model's cut points and groups of categories, as the `bins` parameter takes them.

    A column that is also in pairs has the cuts of all its terms.
    """
    schema = model.features.schema
    bins: dict[Any, Any] = {schema.name(feature): [] for feature in range(schema.n_features)}
    for feature, edges in edges_by_feature(model.terms).items():
        division = Division.by_scores(schema, feature, edges, _scores(model, feature, edges))
        if division.cuts is None:
            bins[schema.name(feature)] = _groups(schema.categories[feature], division.line_of_bin)
            continue
        cuts = [_as_cell(schema, feature, cut) for cut in division.cuts.tolist()]
        # An empty list would leave out a column that is used for its missing or special values.
        bins[schema.name(feature)] = cuts or [math.inf]
    return bins


def _scores(model: AdditiveModel, feature: int, edges: Floats) -> Floats:
    """For each bin between these edges, all the scores that the feature's terms give it."""
    scores = []
    for term in [model.term(feature), *model.pairs]:
        if feature in term.features:
            axis = term.features.index(feature)
            by_bin = np.moveaxis(term.scores, axis, 0)[bins_within(term.edges[axis], edges)]
            scores.append(by_bin.reshape(len(by_bin), -1))
    return np.hstack(scores)


def _groups(categories: Categories, line_of_bin: Integers) -> list[list[Label]]:
    groups: dict[int, list[Label]] = {}
    for label, own_bin in zip(categories.labels, categories.bins, strict=True):
        groups.setdefault(line_of_bin[own_bin], []).append(label)
    # Labels that share a line with the rare ones go unlisted, so that they will share one again.
    if categories.pool is not None and len(groups) > 1:
        groups.pop(line_of_bin[categories.unseen_bin], None)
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
