"""A whole fit: boost the columns, find pairs, boost both together, and average the bags."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpustump.additive.bags import default_bag_count, plan_deal
from gpustump.additive.columns import Columns, ScreenedColumns, TermMaker
from gpustump.additive.counting import Outcomes
from gpustump.additive.finish import TermBuilder
from gpustump.additive.loop import Booster, Pace, Schedule
from gpustump.additive.losses import Loss
from gpustump.additive.observations import Observations, find_observations
from gpustump.additive.pairs import Pair, choose_pairs, pair_learners
from gpustump.additive.rows import TrainingRows
from gpustump.additive.taming import find_taming
from gpustump.binning.dataset import Dataset
from gpustump.inputs.sample import DrawnRows
from gpustump.messages import warn
from gpustump.model.additive import AdditiveModel
from gpustump.model.features import Features
from gpustump.model.trends import warn_of_opposite_trends
from gpustump.training import Training, progress_bar

MAX_BAGGED_VALUES = 2**32
"""Rows times outputs times bags, each of which takes 20 bytes."""

_MANY_ROWS = 250_000
_USEFUL_ROWS = 2.0  # A pair that was not asked for must save the loss of so many average rows.
_SMOOTHING_ROWS = 15.0  # A branch's hessian is raised by that of so many average rows.
_LARGEST_LOG_STEP = 0.5  # The parabola stands in for a loss on a log scale only so far.
_FEWEST_BALANCED_ROWS = 20  # A total that rests on fewer rows than this is mostly noise.
_OVERSHOOTING_RATE = 2.0


@dataclass(frozen=True, eq=False)
class GradientSettings:
    """The estimator's parameters, checked, and resolved against the table."""

    loss: Loss
    pairs: int | Sequence[Pair]  # the most to look for, or those to use
    n_bags: int | None
    learning_rate: float
    max_rounds: int
    min_leaf: int
    directions: Mapping[int, int]
    seed: int
    has_groups: bool
    validation: DrawnRows | None
    verbose: bool


def fit_gradient(training: Training, settings: GradientSettings) -> AdditiveModel:
    """Boost stumps on a table whose bins are known."""
    dataset, loss = training.dataset, settings.loss
    n_outputs = len(dataset.totals.scored_classes)
    outcomes = Outcomes.of(dataset, loss)
    observations = find_observations(dataset, loss)
    dataset.fitted_with = replace(dataset.fitted_with, counts=observations.has_counts)
    taming = find_taming(dataset, loss, observations)
    n_bags = _bag_count(settings.n_bags, dataset.totals.n_rows, observations, n_outputs)
    _warn_of_overshooting(settings.learning_rate)
    deal = plan_deal(dataset, observations, n_bags, settings.seed, settings.has_groups)
    rows = TrainingRows(training, loss, outcomes, taming, deal, settings.validation)
    scaling = rows.scaling
    counts, sums = rows.count_bins()
    sums = sums.pooled(dataset.edges.offsets)
    features = Features(
        dataset.schema, dataset.edges, sums.counts, sums.target_sums, sums.exposures
    )

    # The rounds themselves run on the host, whatever reads the rows.
    fit_stumps = training.open_host_backend().stump_fitter()
    random = np.random.default_rng(settings.seed)
    limits = settings.min_leaf, settings.directions
    maker = TermMaker(features, counts, n_outputs, n_bags, *limits, fit_stumps, random)
    intercept, pace = maker.constant(), _pace(rows, dataset, observations, settings)
    booster = Booster(rows, intercept, pace)
    if dataset.fitted_with.has_any_offset:
        booster.settle_intercept()

    is_sparse = dataset.summaries[0].is_sparse
    columns = ScreenedColumns(maker, rows, pace.smoothing) if is_sparse else Columns(maker)
    _run(booster, columns.schedule, "columns", settings.verbose)

    chosen = settings.pairs
    if isinstance(chosen, int):
        chosen = choose_pairs(rows, maker, columns, chosen, pace.smoothing) if chosen else []
    pairs = pair_learners(rows, maker, columns, chosen)
    if pairs:
        _run(booster, lambda bar: columns.schedule(bar) + pairs, "pairs", settings.verbose)
    if isinstance(settings.pairs, int):
        for pair in reversed(pairs):  # The weakest go first.
            booster.drop_unless_useful(pair.grid, _USEFUL_ROWS / observations.total)

    grids = [learner.grid for learner in [*columns.learners.values(), *pairs]]
    terms, shift = TermBuilder(maker, rows).build(intercept, grids)
    if loss.link.name == "log":
        shift = shift + _balancing_shift(rows) + taming.loading
    classes = dataset.totals.classes if dataset.has_classes else None
    model = AdditiveModel(features, classes, terms, scaling.model_intercept + shift, loss.link)
    warn_of_opposite_trends(model, settings.directions)
    return model


def _warn_of_overshooting(learning_rate: float) -> None:
    if learning_rate >= _OVERSHOOTING_RATE:
        warn(
            f"learning_rate={learning_rate:g} makes stumps overshoot, so the model may learn "
            "nothing; use 1 or less"
        )


def _balancing_shift(rows: TrainingRows) -> float:
    """What the intercept needs for the training rows' predictions to add up to their targets.

    Gamma's and Tweedie's losses leave skewed amounts well short, and the mean of bags a little.
    """
    rows.refresh()
    actual, predicted, squares = rows.amounts()
    effective_rows = predicted**2 / squares
    return math.log(actual / predicted) if effective_rows >= _FEWEST_BALANCED_ROWS else 0.0


def _bag_count(given: int | None, n_rows: int, observations: Observations, n_outputs: int) -> int:
    n_bags = given or default_bag_count(n_rows, observations, n_outputs)
    if n_rows * n_outputs * n_bags > MAX_BAGGED_VALUES:
        raise ValueError(
            f"{n_rows:,} rows times {n_outputs:,} scores times {n_bags} bags is above the limit of "
            f"{MAX_BAGGED_VALUES:,}; use fewer bags, classes or rows"
        )
    return n_bags


def _pace(
    rows: TrainingRows, dataset: Dataset, observations: Observations, settings: GradientSettings
) -> Pace:
    rows.refresh()
    mean_hessian = float(rows.dispersions()[1].mean()) / observations.total
    largest_step = np.inf if settings.loss.link.name == "identity" else _LARGEST_LOG_STEP
    smoothing = max(_SMOOTHING_ROWS * mean_hessian, 1.0)
    pace = Pace(settings.learning_rate, smoothing, largest_step, settings.max_rounds)
    if min(dataset.totals.n_rows, observations.total) > _MANY_ROWS:
        # Sweeps are dear, and the held-out loss is steady.
        return replace(pace, bar_decay=0.5, lowest_bar=0.3, patience=4)
    return pace


def _run(booster: Booster, schedule: Schedule, title: str, verbose: bool) -> None:
    with progress_bar(verbose, desc=f"boosting {title}", unit=" sweeps") as bar:
        for _ in booster.boost(schedule):
            if bar is not None:
                bar.set_postfix_str(f"{booster.n_rounds:,} rounds", refresh=False)
                bar.update()
