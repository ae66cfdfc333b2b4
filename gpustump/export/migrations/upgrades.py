"""Turns what earlier releases stored into the present form, which is all that the readers know."""

from dataclasses import asdict, replace
from itertools import groupby
from typing import Any

import numpy as np

from gpustump.binning.edges import Edges
from gpustump.binning.special import bounds
from gpustump.export.format.models import read_features, read_history, write_model
from gpustump.export.format.values import read_value
from gpustump.export.migrations import OldObject
from gpustump.inputs.labels import scored_classes
from gpustump.inputs.row_values import FittedWith
from gpustump.inputs.schema import Schema
from gpustump.model.additive import AdditiveModel
from gpustump.model.features import Features
from gpustump.model.history import History, Stump, add_up
from gpustump.model.link import Link
from gpustump.model.tree import Tree
from gpustump.scorecard import card
from gpustump.scorecard.divisions import Division
from gpustump.scorecard.lines import Lines, Row
from gpustump.trees.search import Root

_NEW_IN_FEATURES: dict[str, Any] = {
    "local_times": [],
    "naive_times": [],
    "text_dates": [],
    "special_values": [],
    "has_old_bins": False,
    "exposures": None,
}
_NEW_IN_CATEGORIES = {"pool": None, "n_hidden_bins": 0, "blank_is_missing": False}
_NEW_IN_ADDITIVE = {
    "fitted_with": asdict(FittedWith()),
    "good": None,
    "score_bands": None,
    "card_order": None,
}
# Version 2's "spread" over the bags is no standard error.
_NEW_IN_TERMS = {"has_standard_errors": None, "has_reference_errors": None}


def upgrade_file(content: dict[str, Any]) -> dict[str, Any]:
    """The content of a model file of any version."""
    # Version 1 had this one note, in a key of its own.
    notes = {"decimal_commas": True} if content.get("decimal_commas") is True else {}
    return {"notes": notes} | content | _upgrade_model(content, read_value(content["classes"]))


def upgrade_pickled_model(packed: Any) -> dict[str, Any]:
    """What an estimator's pickle of any version holds as `model_`."""
    if isinstance(packed, dict):
        return packed | _upgrade_model(packed, packed["classes"])
    # Version 1 pickled the objects: a tree, which has not changed, or a sum of stumps.
    model = packed
    if isinstance(packed, OldObject):
        stumps = [[Stump(*stump.fields) for stump in own] for own in packed.stumps]
        history, scale = History(stumps, packed.shift), packed.probability_scale
        model = _sum_of_stumps(packed.classes, packed.additive.features, history, scale)
    return {"classes": model.classes, **write_model(model)}


def _upgrade_model(content: dict[str, Any], classes: Any) -> dict[str, Any]:
    """The keys `features` and `model`. A key that an earlier version lacks gets its default."""
    features, model = _NEW_IN_FEATURES | content["features"], content["model"]
    features["categories"] = [_NEW_IN_CATEGORIES | own for own in features["categories"]]
    if "terms" in model:
        model = model | {"terms": _NEW_IN_TERMS | model["terms"]}
    if "boosters" not in model:
        return {"features": features, "model": _NEW_IN_ADDITIVE | model}

    scale = model["probability_scale"]
    columns = read_features(features, len(classes))
    history = read_history(model, columns, len(scored_classes(len(classes))))
    return write_model(_sum_of_stumps(classes, columns, history, scale))


def _sum_of_stumps(
    classes: Any, features: Features, history: History, scale: float
) -> AdditiveModel:
    """A boosted model of version 1, which stored its stumps and no terms."""
    features = replace(features, schema=replace(features.schema, has_old_bins=True))
    terms, intercept = add_up(features, history.stumps)
    link = Link("sigmoid", scale)
    return AdditiveModel(features, classes, terms, intercept + history.shift, link, history)


def with_noted_exposure(estimator: Any) -> Any:
    """A loaded estimator, given the `exposure` that version 2's command line kept as a note.

    `load` does not do this, because programs pass such a model its exposure as an offset.
    """
    model, notes = estimator.model_, dict(estimator.notes_)
    has_factors = isinstance(model, AdditiveModel) and model.link.name == "log"
    if not has_factors or model.fitted_with.exposure is not None or "exposure" not in notes:
        return estimator
    name = str(notes.pop("exposure"))
    old, n_features = model.features, model.features.schema.n_features
    # The new column has one bin for its values, and one for missing ones, which holds every row.
    all_rows = old.all_rows(model.intercept)
    features = Features(
        replace(old.schema, n_features=n_features + 1),
        Edges(old.edges.values, np.append(old.edges.starts, old.edges.starts[-1])),
        np.append(old.counts, [[0, all_rows.sizes]], axis=1),
        np.append(old.target_sums, [0, *all_rows.totals]),
    ).with_names([*(old.schema.names or ()), name])
    fitted_with = replace(model.fitted_with, exposure=n_features)
    estimator.model_ = replace(model, features=features, fitted_with=fitted_with)
    estimator.exposure, estimator.notes_ = name, notes
    return estimator


def upgrade_ranking(state: dict[str, Any]) -> dict[str, Any]:
    """The state of a pickled ranking of any version."""
    if "root" in state:
        return state
    root = Root.from_counts(state["_classes"], state["_features"])
    criterion, min_leaf = "error", 1  # If no feature varies, there was no search.
    if "_search" in state:
        rules = state["_search"]._ground
        criterion, min_leaf = "error" if rules.criterion.fields == (0,) else "gini", rules.min_leaf
    return {
        "root": Tree(root.classes, root.features, [], root.features.class_sizes[None]),
        "units": root.units,
        "sums": root.sums,
        "criterion": criterion,
        "min_leaf": min_leaf,
    }


class Scorecard(card.Scorecard):
    """What the old pickle of a scorecard makes. It becomes a present one as it is filled."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        upgrade = _card_of_version_1 if "_rows" in state else _card_of_version_2
        super().__setstate__(upgrade(state))
        self.__class__ = card.Scorecard  # type: ignore[assignment]


def _card_of_version_1(state: dict[str, Any]) -> dict[str, Any]:
    """It was a list of rows."""
    scale = {"classes": state["_classes"], "link": "sigmoid", "points": state["_points"]}
    scale["log_odds_per_score"] = state["_scale"]
    by_term = groupby(state["_rows"], lambda row: (row.label, row.feature))
    terms = [_lines_of_rows(list(rows)) for _, rows in by_term]
    return {"scale": scale, "terms": terms, "spellings": {}}


def _lines_of_rows(rows: list[Row]) -> dict[str, Any]:
    described = "feature", "condition", "low", "high", "categories"
    axis = [{name: getattr(row, name) for name in described} for row in rows]
    figures = "count", "event_rate", "score"
    numbers = {name: np.array([getattr(row, name) for row in rows]) for name in figures}
    return vars(Lines(rows[0].label, [axis], np.arange(len(rows)), numbers, [], []))


def _card_of_version_2(state: dict[str, Any]) -> dict[str, Any]:
    """Each term had a list of ranges for each feature, and put them into words on demand."""
    terms = []
    for old in state["_terms"]:
        if isinstance(old, list):  # A card of version 1, which version 2 pickled again.
            terms.append(_lines_of_rows(old))
            continue
        lines = Lines.of(old._label, list(map(_division, old._axes)), old._cells, old._numbers)
        for name, axis in zip(old._names, lines.axes, strict=True):
            for described in axis:
                described["feature"] = name
        terms.append(vars(lines))
    scale = {name: value for name, value in vars(state["_scale"]).items() if name != "fields"}
    return {"scale": scale, "terms": terms, "spellings": state["_spellings"]}


def _division(ranges: list[Any]) -> Division:
    """The division that a list of ranges made, of a table that has only that column."""
    words = ranges[0].words
    edges = np.array(words.bounds[1:-1])
    for own_bin, code in words.codes.items():
        edges[own_bin - 1 : own_bin + 1] = bounds(code)
    line_of_bin = np.empty(len(edges) + 2, np.int64)
    for line, own in enumerate(ranges):
        line_of_bin[own.bins] = line
    if words._categories is not None:
        schema = Schema(1, (words.name,), {0: words._categories}, {})
        return Division(schema, 0, edges, line_of_bin, len(ranges) - 2)
    codes = tuple(words.codes.values())
    schema = Schema(1, (words.name,), {}, {0: words._unit}, special={0: codes})
    ordinary = ranges[: -1 - len(codes)]
    cuts = np.array([edges[own.bins[0] - 1] for own in ordinary[1:]])
    return Division(schema, 0, edges, line_of_bin, len(ordinary), cuts)
