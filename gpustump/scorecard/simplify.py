"""A short model from a fitted one: choose its lines, and fit their scores again."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpustump.additive.losses import Loss
from gpustump.additive.scaling import Scaling, find_scaling
from gpustump.additive.taming import find_taming
from gpustump.binning.dataset import Dataset
from gpustump.binning.own_bins import lists_by_feature, read_cuts
from gpustump.inputs.arrays import Floats, is_dask, to_host
from gpustump.inputs.labels import ClassTotals
from gpustump.inputs.partition import Inputs, Partition
from gpustump.inputs.row_values import exposures_of
from gpustump.messages import warn
from gpustump.model.additive import AdditiveModel
from gpustump.model.term import Term
from gpustump.scorecard.counting import Counter, count_features, make_terms
from gpustump.scorecard.divisions import candidate_terms
from gpustump.scorecard.merging import TINY
from gpustump.scorecard.refit import (
    EncodedColumns,
    Fitted,
    RefitRows,
    balanced,
    class_indicators,
    refit,
)
from gpustump.scorecard.search import Guide, Rules, choose_lines
from gpustump.scoring import Scorer
from gpustump.training import open_shards

_SAMPLE_ROWS = 2**13
_MOST_REPEATS = 1e9  # of an average row; more would change nothing, and their squares overflow
_INTERCEPT_STEPS = 30
_LEAST_HESSIAN = 0.005  # of a row, as a share of its gradient in a model with no terms
_DOUBT = 0.25  # how far off the rough scores may be, as a share of their usual size
_LEAST_PENALTY = 1e-8  # as a share of all the rows' hessian; terms overlap in their means


@dataclass(frozen=True, eq=False)
class SimplifySettings:
    """How short the card is to be, and how the estimator reads and fits rows."""

    max_lines: int
    min_share: float | None  # None for the default, which yields to a rare class
    directions: Mapping[int, int]
    bins: Any  # the estimator's parameter
    scorer: Scorer
    weights_are_repeats: bool
    loss: Callable[[Dataset], Loss]
    class_weight_shift: Callable[[ClassTotals], Floats | float]


def simplify(model: AdditiveModel, inputs: Inputs, settings: SimplifySettings) -> AdditiveModel:
    """The model in at most `max_lines` lines, refitted on these rows."""
    if is_dask(inputs.X):
        raise TypeError("simplify needs X in memory; call compute() on it, or on a sample of it")
    rules, scorer = _rules(model, settings), settings.scorer
    terms = candidate_terms(model, rules.max_lines, rules.fixed_features)

    with open_shards(inputs, scorer.n_jobs) as shards:
        assert shards.local is not None
        [partition] = shards.local.partitions
        dataset = Dataset(shards, has_classes=model.classes is not None)
        columns = _read_columns(model, scorer, partition, terms)
        _read_target(model, dataset, settings.weights_are_repeats)
        loss = settings.loss(dataset)
        if partition.values is not None:
            loss.check_target(partition.values, "y")
        if (exposure := model.fitted_with.exposure) is not None:
            dataset.use_exposure(model.features.schema, exposure, scorer.estimator)
        if partition.values is not None:
            _leave_out_enormous_targets(dataset, partition, loss)
        scaling = _find_scaling(dataset, loss)
        has_rates = loss.link.name == "log" and dataset.fitted_with.has_any_offset
        counter = _counter(partition, columns, has_rates)
        offset = partition.in_training(partition.offset)
        rows = _rows(counter, offset, loss, scaling, dataset.fitted_with.weight_unit)

    unit = scaling.score_unit / model.link.scale
    guide = _guide(model, scorer, rows, unit)
    card = choose_lines(model, terms, rows, guide, rules)
    card, intercept = refit(card, rows, rules.directions, _penalty(card, guide))
    intercept = balanced(card, intercept, rows)

    features = count_features(model.features, card, counter)
    new_terms, shift = make_terms(card, features, counter, unit)
    intercept = scaling.model_intercept / model.link.scale + intercept * unit + shift
    intercept += settings.class_weight_shift(dataset.totals) / model.link.scale
    short = replace(model, features=features, terms=new_terms, intercept=intercept)
    return replace(short, history=None, fitted_with=dataset.fitted_with)


def _read_columns(
    model: AdditiveModel, scorer: Scorer, partition: Partition, terms: Sequence[Term]
) -> EncodedColumns:
    """The model's columns. Rows with a category that no line could hold are left out."""
    schema = model.features.schema
    wanted = {feature for term in terms for feature in term.features}
    used = np.array(sorted(wanted.union(model.used_features.tolist())), np.int64)
    quiet = scorer if scorer.handle_unknown == "error" else replace(scorer, handle_unknown="ignore")
    table, places = quiet.read(schema, partition.inputs.X, used)
    columns = EncodedColumns(table, dict(zip(used.tolist(), places.tolist(), strict=True)), None)
    for feature in sorted(wanted & schema.categories.keys()):
        unseen = np.flatnonzero(columns[feature] == schema.categories[feature].n_bins)
        if len(unseen) == 0:
            continue
        weights = np.ones(table.n_rows) if partition.weights is None else partition.weights.copy()
        if scorer.handle_unknown == "warn" and (n_rows := np.count_nonzero(weights[unseen])):
            warn(
                f"column {schema.name(feature)!r} has categories that training did not in "
                f"{n_rows:,} of {table.n_rows:,} rows; simplify leaves those rows out"
            )
        weights[unseen] = 0
        if not weights.any():
            raise ValueError(
                f"no rows are left once those with new categories, as in column "
                f"{schema.name(feature)!r}, are left out; fit the model on these rows first"
            )
        partition.use_weights(weights)
    return columns


def _read_target(model: AdditiveModel, dataset: Dataset, weights_are_repeats: bool) -> None:
    dataset.use_classes(np.zeros(1) if model.classes is None else model.classes)
    for code in np.flatnonzero(dataset.totals.sizes == 0).tolist():
        raise ValueError(
            f"y has no rows of class {model.labels[code]!r} whose weight is above zero; "
            "simplify needs rows of every class"
        )
    dataset.standardise(weights_are_repeats)


def _leave_out_enormous_targets(dataset: Dataset, partition: Partition, loss: Loss) -> None:
    """As `fit` does, and with its warning."""
    taming = find_taming(dataset, loss)
    if taming.limit is not None:
        partition.leave_out(np.flatnonzero(taming.partition(partition).weights == 0))
        dataset.count()


def _find_scaling(dataset: Dataset, loss: Loss) -> Scaling:
    n_classes = len(dataset.totals.classes)
    if n_classes <= 2 or loss.link.name == "softmax":
        return find_scaling(dataset, loss)
    log_shares = find_scaling(dataset, Loss.for_classes(n_classes)).intercept
    return Scaling(log_shares - np.log1p(-np.exp(log_shares)))  # each class against the rest


def _counter(partition: Partition, columns: EncodedColumns, has_rates: bool) -> Counter:
    own, n_rows = partition.in_training, partition.n_training_rows
    weights = np.ones(n_rows) if partition.weights is None else own(partition.weights)
    labels, exposures = partition.labels, exposures_of(own(partition.offset)) if has_rates else None
    columns = replace(columns, rows=partition.rows)
    return Counter(
        columns, weights, own(labels.codes), len(labels.classes), own(partition.values), exposures
    )


def _rows(
    counter: Counter, offset: Floats | None, loss: Loss, scaling: Scaling, weight_unit: float
) -> RefitRows:
    if counter.values is None:
        targets = class_indicators(counter.codes, counter.n_classes)
    else:
        targets = loss.reachable(scaling.targets(counter.values, counter.codes, offset))[None]
    first_scores = scaling.first_scores(len(counter.weights), offset)
    weights = counter.weights / max(1.0, float(counter.weights.mean()) / _MOST_REPEATS)
    counts = np.maximum(counter.weights * weight_unit, 1)
    return RefitRows(counter.columns, loss, targets, weights, first_scores, counts)


def _rules(model: AdditiveModel, settings: SimplifySettings) -> Rules:
    schema = model.features.schema
    own_bins = lists_by_feature(settings.bins, schema.names, schema.n_features, "bins")
    own_cuts = {
        feature: read_cuts(schema, feature, items)
        for feature, items in own_bins.items()
        if feature not in schema.categories
    }
    fixed = {feature for feature, items in own_bins.items() if items}
    for feature in sorted(fixed & schema.categories.keys()):
        if schema.categories[feature].n_hidden_bins:
            fixed.remove(feature)
            warn(
                f"bins has groups for column {schema.name(feature)!r}, but the model has not kept "
                "its categories, so the short card lacks it; fit the model again with these bins"
            )
    return Rules(settings.max_lines, settings.min_share, settings.directions, own_cuts, fixed)


def _guide(model: AdditiveModel, scorer: Scorer, rows: RefitRows, unit: float) -> Guide:
    """Score a sample. The model's own intercept is no use, as it may include class weights."""
    places, sample = rows.sample(_SAMPLE_ROWS)
    sample = replace(sample, columns=sample.columns.on_host())
    steps = replace(model, intercept=np.zeros(model.n_outputs)).steps
    table = sample.columns.table
    columns = np.array([sample.columns.places[f] for f in steps.all_features.tolist()], np.int64)
    table, columns = table.narrow(columns)
    with scorer.open_backend(table, columns) as backend:
        scores = (
            np.ascontiguousarray(to_host(backend.predict(table, columns, steps).values).T) / unit
        )

    for _ in range(_INTERCEPT_STEPS):
        gradients, hessians = sample.derivatives(sample.first_scores + scores)
        step = (gradients.sum(axis=1) / (hessians.sum(axis=1) + TINY)).clip(-1, 1)
        if np.abs(step).max() < 0.01:
            break
        scores += step[:, None]

    noise = 1.0
    if model.classes is None:
        noise = float((gradients * gradients / sample.weights).sum() / (hessians.sum() + TINY))
    else:
        # A row that the model is sure of has no hessian, and if all were so, no line would gain.
        first_gradients, _ = sample.derivatives(sample.first_scores)
        hessians = np.maximum(hessians, _LEAST_HESSIAN * np.abs(first_gradients))
    return Guide(places, sample, scores, hessians, noise, unit)


def _penalty(card: Sequence[Fitted], guide: Guide) -> float:
    """The weight of the rough scores against y, as a prior of `_DOUBT` times their usual size."""
    scores = np.concatenate([np.zeros(0), *(term.scores.ravel() for term in card)])
    variance = np.square(scores).sum() / max(np.count_nonzero(scores), 1)
    return float(
        max(guide.noise / (_DOUBT**2 * variance + TINY), _LEAST_PENALTY * guide.hessians.sum())
    )
