"""A whole fit: start the boosters, follow their rounds, and finish the model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.backends.interface import Backend
from gpustump.boosting.calibration import class_weight_shift
from gpustump.boosting.candidates import admit
from gpustump.boosting.driver import Booster, Ending, boost
from gpustump.boosting.monotone import exactly_monotone, threshold_directions, trend
from gpustump.boosting.probabilities import fit_probabilities
from gpustump.boosting.rules import RULES, Discrete
from gpustump.boosting.splits import SplitSearch
from gpustump.boosting.start import Start, Training
from gpustump.boosting.stopping import Round, Watch, best_round_count, with_progress
from gpustump.data.arrays import Floats
from gpustump.data.examples import Sample
from gpustump.data.warning import warn
from gpustump.model.ensemble import Additive, Ensemble
from gpustump.model.features import Features
from gpustump.model.stump import Stump

_CLEAR_TREND = 2.0  # standard errors
_IDLE_IMPORTANCE = 0.05


@dataclass(frozen=True, eq=False)
class Validation:
    """The rows that early stopping watches, and how many rounds without gain it allows."""

    sample: Sample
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
    earlier: Ensemble | None  # to carry on from
    verbose: bool


def fit_ensemble(backend: Backend, training: Training, settings: Settings) -> Ensemble:
    """Boost stumps on binned rows. The backend serves only to score samples of them."""
    start = Start.one_against_rest(training)
    features = Features(training.schema, training.edges, start.counts())
    earlier = _earlier_stumps(settings, features, training) or [()] * len(start.units)

    n_rows, n_rounds = float(features.class_sizes.sum()), settings.n_rounds
    rule = RULES[settings.algorithm](settings.learning_rate, n_rows)
    # The default leaf size gives way if it would bar every split.
    for min_leaf in [settings.min_leaf] if settings.min_leaf else [rule.default_min_leaf(), 1]:
        candidates = admit(features.sizes, start.offsets, training.schema.nominal(), min_leaf)
        if can_split := bool(candidates.allowed.any()):
            break
    if not can_split:
        rule, n_rounds = Discrete(1.0, n_rows), 1  # One constant stump: the prior.
    if settings.directions:
        directions = threshold_directions(settings.directions, start.offsets)
        candidates = replace(candidates, directions=directions, smoothing=rule.smoothing)
    search = SplitSearch(candidates, features.sizes)
    boosters = [Booster(index, start, search, rule, stumps) for index, stumps in enumerate(earlier)]

    scanner = start.weights.scanner(candidates, rule.criterion)
    with closing(boost(boosters, scanner, n_rounds)) as rounds:
        n_kept = _follow(rounds, backend, training, features, settings)
    stumps = [booster.stumps[:n_kept] for booster in boosters]
    _warn_of_early_ends(boosters, can_split, settings)
    additive = _add_up(features, stumps, settings.directions)
    _warn_of_opposite_trends(additive, training.census.classes, settings.directions)

    scale, shift = fit_probabilities(backend, training, additive, stumps, search, rule)
    if settings.class_weights is not None:
        shift += class_weight_shift(settings.class_weights, features.class_sizes, len(stumps))
    shift /= scale
    return Ensemble(training.census.classes, stumps, shift, additive.shifted(shift), scale)


def _earlier_stumps(
    settings: Settings, features: Features, training: Training
) -> Sequence[Sequence[Stump]] | None:
    if (earlier := settings.earlier) is None:
        return None
    before = earlier.features
    if not (
        np.array_equal(earlier.classes, training.census.classes)
        and np.array_equal(before.edges.values, features.edges.values)
        and np.array_equal(before.counts, features.counts)
    ):
        raise ValueError(
            "warm_start carries on with the rows, labels, weights and binning of the previous "
            "fit, and these differ; set warm_start=False to start afresh"
        )
    for feature, scores in earlier.additive.bin_scores.items():
        occupied = features.sizes[features.edges.bins(feature)][:-1] > 0
        if (np.diff(scores[:-1, 0][occupied]) * settings.directions.get(feature, 0) < 0).any():
            raise ValueError(
                "the stumps that warm_start would keep break monotonic_cst for column "
                f"{training.schema.name(feature)!r}; set warm_start=False to start afresh"
            )
    return earlier.stumps


def _follow(
    rounds: Iterator[Round],
    backend: Backend,
    training: Training,
    features: Features,
    settings: Settings,
) -> int:
    """Run the rounds, and return how many to keep."""
    with ExitStack() as stack:
        if settings.verbose:
            watch = Watch(backend, features, training.sample())
            rounds = stack.enter_context(closing(with_progress(rounds, watch, settings.n_rounds)))
        if (validation := settings.validation) is None:
            return sum(1 for _ in rounds)
        watch = Watch(backend, features, validation.sample)
        return best_round_count(rounds, watch, validation.patience)


def _warn_of_early_ends(boosters: Sequence[Booster], can_split: bool, settings: Settings) -> None:
    overshot = [len(booster.stumps) for booster in boosters if booster.ending is Ending.OVERSHOT]
    if overshot:
        warn(
            f"learning_rate={settings.learning_rate:g} is too high: a round would not have "
            f"lowered the training loss, so boosting stopped with {min(overshot)} stump(s). "
            "Use 1 or less"
        )
    if any(stump.feature is not None for booster in boosters for stump in booster.stumps):
        return
    if not can_split or all(booster.ending is Ending.EXHAUSTED for booster in boosters):
        cause = (
            "no allowed split of a single column does better than none (min_samples_leaf and "
            "the pooling of rare categories limit the splits)"
        )
    elif not overshot:
        cause = "every round went to the base rate (raise n_estimators or learning_rate)"
    else:
        return
    warn(f"nothing could be learnt: {cause}, so the model is the class prior")


def _add_up(
    features: Features, stumps: Sequence[Sequence[Stump]], directions: Mapping[int, int]
) -> Additive:
    additive = Additive.of(features, stumps)
    tidied = {}
    for feature in directions.keys() & additive.bin_scores.keys():
        present = np.flatnonzero(features.sizes[features.edges.bins(feature)][:-1])
        scores = additive.bin_scores[feature].copy()
        scores[present, 0] = exactly_monotone(scores[present, 0], directions[feature])
        tidied[feature] = scores
    return additive.with_scores(tidied)


def _warn_of_opposite_trends(
    additive: Additive, classes: NDArray[Any], directions: Mapping[int, int]
) -> None:
    features = additive.features
    for feature, direction in directions.items():
        counts = features.counts[:, features.edges.bins(feature)][:, :-1]
        is_idle = additive.importances()[feature] < _IDLE_IMPORTANCE
        if is_idle and direction * trend(counts) < -_CLEAR_TREND:
            favoured = classes.tolist()[direction > 0]
            warn(
                f"monotonic_cst says that a rise in column {features.schema.name(feature)!r} "
                f"favours class {favoured!r}, but the rows show the opposite, so the model makes "
                "little or no use of it"
            )
