"""A whole fit: start the boosters, follow their rounds, and finish the model."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial

from gpustump.adaboost.boosters import Boosters, FirstWeights, weigh_shards
from gpustump.adaboost.calibration import Calibrator, class_weight_shift
from gpustump.adaboost.loop import EXHAUSTED, OVERSHOT, Rule
from gpustump.adaboost.monotone import exactly_monotone, threshold_directions
from gpustump.adaboost.progress import open_progress
from gpustump.adaboost.sample import ClassSample
from gpustump.adaboost.staged import history_of
from gpustump.adaboost.stopping import LossWatch, run_until_no_gain
from gpustump.adaboost.warm_start import carry_on, check_warm_start
from gpustump.backends.splits import Branchings, admit
from gpustump.inputs.arrays import Floats
from gpustump.inputs.labels import ClassTotals
from gpustump.messages import warn
from gpustump.model.additive import AdditiveModel
from gpustump.model.features import Features
from gpustump.model.history import History, Stump, add_up
from gpustump.model.link import Link
from gpustump.model.trends import warn_of_opposite_trends
from gpustump.training import Training


@dataclass(frozen=True, eq=False)
class Validation:
    """The rows that early stopping watches, and how many rounds without gain it allows."""

    sample: ClassSample
    patience: int


@dataclass(frozen=True, eq=False)
class Settings:
    """The estimator's parameters, checked, and resolved against the table."""

    n_rounds: int
    learning_rate: float
    algorithm: str
    min_leaf: int | None
    directions: Mapping[int, int]
    class_weights: Floats | None
    validation: Validation | None
    earlier: AdditiveModel | None  # to carry on from
    verbose: bool


def fit_adaboost(training: Training, settings: Settings) -> AdditiveModel:
    """Boost stumps on a table whose bins are known, and calibrate their sum."""
    dataset = training.dataset
    weigh = partial(weigh_shards, training.shards, dataset.edges)
    first = FirstWeights.against_rest(dataset.totals, dataset.edges.offsets, weigh)
    features = Features(dataset.schema, dataset.edges, first.counts())
    branchings, rule = _branchings_and_rule(features, settings)
    stumps = _boost(training, first, features, branchings, rule, settings)

    model = _sum_of(stumps, features, dataset.totals, settings.directions)
    calibrator = Calibrator(training, features, branchings, rule)
    scale, shift = calibrator.fit(model, [len(own) for own in stumps])
    if settings.class_weights is not None:
        shift = shift + class_weight_shift(settings.class_weights, features.class_sizes)
    history = History(stumps, shift / scale)
    link = Link("sigmoid", scale)
    return replace(model, intercept=model.intercept + history.shift, link=link, history=history)


def _boost(
    training: Training,
    first: FirstWeights,
    features: Features,
    branchings: Branchings,
    rule: Rule,
    settings: Settings,
) -> list[list[Stump]]:
    """Run the rounds, which loop.py spells out, and return each booster's stumps."""
    can_split = bool(branchings.candidates.allowed.any())
    boosters = Boosters(first, branchings, rule, settings.n_rounds if can_split else 1)
    with closing(boosters), ExitStack() as exits:
        if (earlier := settings.earlier) is not None:
            check_warm_start(earlier, features, training.dataset.totals, settings.directions)
            carry_on(boosters, history_of(earlier).stumps)
        if settings.verbose:
            progress = open_progress(training, features, settings.n_rounds)
            boosters.on_rounds = exits.enter_context(progress)
        if settings.validation is None:
            n_kept = boosters.run_all()
        else:
            losses = LossWatch(training.backend, features, settings.validation.sample)
            n_kept = run_until_no_gain(boosters, losses, settings.validation.patience)
    _warn_of_early_ends(boosters, can_split, settings.learning_rate)
    return [stumps[:n_kept] for stumps in boosters.stumps]


def _warn_of_early_ends(boosters: Boosters, can_split: bool, learning_rate: float) -> None:
    """Say why, if the boosters stopped for a reason that the user can mend."""
    outcomes = zip(boosters.stumps, boosters.endings, strict=True)
    overshot = [len(stumps) for stumps, ending in outcomes if ending == OVERSHOT]
    if overshot:
        warn(
            f"learning_rate={learning_rate:g} is too high: a round would not have "
            f"lowered the training loss, so boosting stopped with {min(overshot)} stump(s). "
            "Use 1 or less"
        )
    if any(stump.feature is not None for stumps in boosters.stumps for stump in stumps):
        return
    if not can_split or all(ending == EXHAUSTED for ending in boosters.endings):
        cause = (
            "no allowed split of a single column does better than none (min_samples_leaf and "
            "the pooling of rare categories limit the splits)"
        )
    elif not overshot:
        cause = "every round went to the base rate (raise n_estimators or learning_rate)"
    else:
        return
    warn(f"nothing could be learnt: {cause}, so the model is the class prior")


def _branchings_and_rule(features: Features, settings: Settings) -> tuple[Branchings, Rule]:
    """The splits that a round may choose from, and the rule that makes a stump of one."""
    n_rows, offsets = float(features.class_sizes.sum()), features.edges.offsets
    rule = Rule.of(settings.algorithm, settings.learning_rate, n_rows)
    # The default leaf size gives way if it would bar every split.
    leaf_sizes = [settings.min_leaf] if settings.min_leaf else [rule.default_min_leaf(n_rows), 1]
    for min_leaf in leaf_sizes:
        candidates = admit(features.sizes, offsets, features.schema.nominal(), min_leaf)
        if candidates.allowed.any():
            break
    else:
        rule = Rule.of("discrete", 1.0, n_rows)  # Its constant stump is exactly the prior.
    if settings.directions:
        directions = threshold_directions(settings.directions, offsets)
        candidates = replace(candidates, directions=directions, smoothing=rule.smoothing)
    return Branchings(candidates, features.sizes), rule


def _sum_of(
    stumps: Sequence[Sequence[Stump]],
    features: Features,
    totals: ClassTotals,
    directions: Mapping[int, int],
) -> AdditiveModel:
    """The model that the stumps add up to, before it is calibrated."""
    terms, intercept = add_up(features, stumps)
    terms = [exactly_monotone(term, directions.get(term.features[0], 0)) for term in terms]
    model = AdditiveModel(features, totals.classes, terms, intercept, Link("sigmoid"))
    warn_of_opposite_trends(model, directions)
    return model
