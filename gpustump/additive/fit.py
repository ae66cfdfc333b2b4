"""A whole fit: the smooth half, the stumps, and the mean of the two."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from gpustump.additive.bags import default_bag_count, plan_deal
from gpustump.additive.columns import Columns, ScreenedColumns, TermMaker
from gpustump.additive.counting import Outcomes
from gpustump.additive.finish import Half, Part, TermBuilder
from gpustump.additive.loop import Booster, Pace
from gpustump.additive.losses import Loss, Pinball
from gpustump.additive.many_categories import ManyCategories
from gpustump.additive.observations import Observations, find_observations
from gpustump.additive.pairs import Pair, choose_pairs, pair_learners
from gpustump.additive.rows import TrainingRows
from gpustump.additive.smooth import SmoothHalf
from gpustump.additive.stumps import Axis, Grid, cells_of
from gpustump.additive.taming import find_taming
from gpustump.backends.additive import Step
from gpustump.backends.threads import one_blas_thread
from gpustump.binning.dataset import Dataset
from gpustump.binning.edges import Edges, bins_within
from gpustump.inputs.arrays import Floats
from gpustump.inputs.sample import DrawnRows
from gpustump.inputs.schema import Schema
from gpustump.inputs.table import Table
from gpustump.messages import warn
from gpustump.model.additive import AdditiveModel
from gpustump.model.term import Term
from gpustump.model.trends import warn_of_opposite_trends
from gpustump.training import Training, progress_bar

MAX_BAGGED_VALUES = 2**32
"""Rows times outputs times bags, each of which takes 20 bytes."""

_MANY_ROWS = 250_000
_SLACK_FOR_PAIRS = 0.1  # The mean of the bags and the halves overfits later than one bag does.
_USEFUL_ROWS = 2.0  # A pair that was not asked for must save the loss of so many average rows.
_SMOOTHING_ROWS = 15.0  # A branch's hessian is raised by that of so many average rows.
_LARGEST_LOG_STEP = 0.5  # The parabola stands in for a loss on a log scale only so far.
_FEWEST_BALANCED_ROWS = 20  # A total that rests on fewer rows than this is mostly noise.
_OVERSHOOTING_RATE = 2.0


@dataclass(frozen=True, eq=False)
class GradientSettings:
    """The estimator's parameters, checked, and resolved against the table."""

    loss: Loss
    smoothness: float
    max_bins: int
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
    """Fit a table whose bins are known."""
    dataset, loss, smoothness = training.dataset, settings.loss, settings.smoothness
    _warn_of_overshooting(settings.learning_rate)
    outcomes = Outcomes.of(dataset, loss)
    observations = find_observations(dataset, loss)
    dataset.fitted_with = replace(dataset.fitted_with, counts=observations.has_counts)
    taming = find_taming(dataset, loss, observations)
    n_outputs = len(dataset.totals.scored_classes)
    n_bags = _bag_count(settings.n_bags, dataset.totals.n_rows, observations, n_outputs)
    deal = plan_deal(dataset, observations, n_bags, settings.seed, settings.has_groups)

    many = ManyCategories(dataset, settings.max_bins)
    edges, validation = dataset.edges, settings.validation
    if many.features:
        _refuse_pairs_that_need_stumps(settings, many, dataset.schema)
        validation = _convert(dataset, validation, many.add_digits, many.add_edges(edges))
    rows = TrainingRows(training, loss, outcomes, taming, deal, validation)
    counted = rows.count_bins()
    maker = TermMaker(
        features=counted.features(dataset.schema, edges),
        counts=counted.n_observations,
        n_outputs=n_outputs,
        n_bags=n_bags,
        min_leaf=settings.min_leaf,
        directions=settings.directions,
        fit_stumps=training.open_host_backend().stump_fitter(),
        random=np.random.default_rng(settings.seed),
    )

    parts, intercept, left_out = [], np.zeros(n_outputs), set(many.features)
    if smoothness > 0:
        rows.restart(in_bags=False)
        smoother = SmoothHalf(rows, maker, many, loss, observations.total)
        with one_blas_thread():
            _show(smoother.fit(settings.pairs, deal.by_groups), "smoothing", settings.verbose)
            smooth = smoother.result()
        parts += Part.all_of(smooth, smoothness)
        intercept += smoothness * smooth.intercept.scores.mean(axis=(1, 2))
        left_out |= smoother.unproven_columns()
    if many.features:
        maker, parts = many.in_bins(maker, parts, counted, rows)
        edges = many.add_edges(maker.features.edges)
        validation = _convert(dataset, validation, many.put_in_bins, edges)
        rows = TrainingRows(training, loss, outcomes, taming, deal, validation)
    if smoothness < 1:
        rows.restart(in_bags=True)
        used = {part.axes[0].feature: part for part in parts if part.scores.any()}
        given = {feature: used[feature].grid() for feature in sorted(many.features & used.keys())}
        stumps = _boost_stumps(rows, maker, dataset, observations, settings, left_out, given)
        parts += Part.all_of(stumps, 1 - smoothness)
        intercept += (1 - smoothness) * stumps.intercept.scores.mean(axis=(1, 2))

    terms, shift = TermBuilder(maker, rows, many.features).build(parts)
    intercept += shift
    if loss.link.name == "log":
        _score_rows(rows, maker, terms, intercept)
        intercept += _balancing_shift(rows) + taming.loading
    elif isinstance(loss, Pinball):
        if smoothness == 0 and rows.holds_rows_out():
            intercept += rows.residual_quantile(loss.quantile, held_out=True)
        else:
            _score_rows(rows, maker, terms, np.zeros(1))
            used_share = smoother.used_share() if smoothness > 0 else 0.0
            intercept[0] = _covering_intercept(rows, loss.quantile, used_share)

    unit = rows.scaling.score_unit
    terms = [_in_units(term, unit, has_errors=smoothness > 0) for term in terms]
    intercept = rows.scaling.model_intercept + intercept * unit
    classes = dataset.totals.classes if dataset.has_classes else None
    model = AdditiveModel(maker.features, classes, terms, intercept, loss.link)
    warn_of_opposite_trends(model, settings.directions)
    return model


def _convert(
    dataset: Dataset, validation: DrawnRows | None, convert: Callable[[Table], Table], edges: Edges
) -> DrawnRows | None:
    """Convert the training rows, and return the validation rows converted alike."""
    dataset.convert_tables(convert)
    dataset.edges = edges
    dataset.sample = dataset.sample and dataset.sample._replace(table=convert(dataset.sample.table))
    return validation and validation._replace(table=convert(validation.table))


def _in_units(term: Term, unit: float, has_errors: bool) -> Term:
    errors = (
        term.standard_errors * unit if has_errors and term.standard_errors is not None else None
    )
    return replace(term, scores=term.scores * unit, standard_errors=errors)


def _boost_stumps(
    rows: TrainingRows,
    maker: TermMaker,
    dataset: Dataset,
    observations: Observations,
    settings: GradientSettings,
    left_out: set[int],
    given: dict[int, Grid],
) -> Half:
    """Boost the columns, find pairs, and boost both together. The `given` terms stay fixed."""
    for grid in given.values():
        values = grid.scores.astype(np.float32).repeat(maker.n_bags, axis=2)
        rows.add(Step(grid.cells, np.arange(maker.n_outputs), values))
    intercept, pace = maker.constant(maker.n_bags), _pace(rows, dataset, observations, settings)
    booster = Booster(rows, intercept, pace)
    if given or dataset.fitted_with.has_any_offset:
        booster.settle_intercept()

    columns = (
        ScreenedColumns(maker, rows, pace.smoothing) if rows.is_sparse else Columns(maker, left_out)
    )
    _show(booster.boost(columns.schedule), "boosting columns", settings.verbose)

    grids = {feature: learner.grid for feature, learner in columns.learners.items()} | given
    chosen = settings.pairs
    if isinstance(chosen, int):
        chosen = choose_pairs(rows, maker, grids, given, chosen, pace.smoothing) if chosen else []
    pairs = pair_learners(rows, maker, grids, chosen)
    if pairs:
        sweeps = booster.boost(lambda bar: columns.schedule(bar) + pairs, _SLACK_FOR_PAIRS)
        _show(sweeps, "boosting pairs", settings.verbose)
    if isinstance(settings.pairs, int):
        for pair in reversed(pairs):  # The weakest go first.
            booster.drop_unless_useful(pair.grid, _USEFUL_ROWS / observations.total)
    return Half(intercept, [learner.grid for learner in [*columns.learners.values(), *pairs]])


def _refuse_pairs_that_need_stumps(
    settings: GradientSettings, many: ManyCategories, schema: Schema
) -> None:
    if settings.smoothness == 1 and not isinstance(settings.pairs, int):
        for feature in many.features.intersection(chain(*settings.pairs)):
            raise ValueError(
                f"interactions pairs column {schema.name(feature)!r}, which has too many "
                "categories for a smooth pair; group them with bins, or use a smoothness below 1"
            )


def _warn_of_overshooting(learning_rate: float) -> None:
    if learning_rate >= _OVERSHOOTING_RATE:
        warn(
            f"learning_rate={learning_rate:g} makes stumps overshoot, so the model may learn "
            "nothing; use 1 or less"
        )


def _score_rows(rows: TrainingRows, maker: TermMaker, terms: list[Term], intercept: Floats) -> None:
    """Give the rows the scores of a finished model that has one output."""
    rows.restart(in_bags=False)
    output = np.arange(1)
    rows.add(Step(maker.constant(1).cells, output, intercept.astype(np.float32)[:, None, None]))
    for term in terms:
        axes = [
            Axis(feature, bins_within(edges, maker.features.edges[feature]), 0, len(edges) + 2)
            for feature, edges in zip(term.features, term.edges, strict=True)
        ]
        rows.add(Step(cells_of(axes), output, term.scores.astype(np.float32).reshape(1, -1, 1)))
    rows.refresh()


def _balancing_shift(rows: TrainingRows) -> float:
    """What the intercept needs for the training rows' predictions to add up to their targets.

    Gamma's and Tweedie's losses leave skewed amounts well short, and a mean of scores a little.
    """
    actual, predicted, squares = rows.amounts()
    effective_rows = predicted**2 / squares
    return math.log(actual / predicted) if effective_rows >= _FEWEST_BALANCED_ROWS else 0.0


def _covering_intercept(rows: TrainingRows, quantile: float, used_share: float) -> float:
    """The intercept that puts this share of new rows at or below their predictions.

    A fit draws its own rows in, so new rows fall short by about (quantile - 1/2) times the degrees
    of freedom for each row. That distance is measured inwards, where no outlier lies.
    """
    on_training_rows = rows.residual_quantile(quantile)
    further_in = rows.residual_quantile(quantile - (quantile - 0.5) * min(used_share, 1.0))
    return on_training_rows + (on_training_rows - further_in)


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
        return replace(pace, bar_decay=0.3, lowest_bar=0.2, patience=3, batch_size=16)
    return pace


def _show(sweeps: Iterator[object], title: str, verbose: bool) -> None:
    """Run the sweeps, with a progress bar if that is wanted."""
    with progress_bar(verbose, desc=title, unit=" sweeps") as bar:
        for _ in sweeps:
            if bar is not None:
                bar.update()
