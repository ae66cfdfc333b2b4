"""Which estimator the options of `fit` or `compare` ask for, and with which parameters."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from gpustump.cli.arguments import PARAMETERS, PARAMETERS_BY_MODELS
from gpustump.cli.options import Options, find_class, flag
from gpustump.cli.tables.targets import TargetRule, loss_of
from gpustump.cli.tables.training import TrainingTable
from gpustump.estimators.adaboost import AdaBoostClassifier
from gpustump.estimators.additive import AdditiveClassifier, AdditiveRegressor
from gpustump.estimators.parameters import check_parameters
from gpustump.inputs.labels import read_labels

_ESTIMATORS = {
    "adaboost": AdaBoostClassifier,
    "additive": AdditiveClassifier,
    "regression": AdditiveRegressor,
}
_MODELS_OF_OPTION = {
    **{option: models for models, group in PARAMETERS_BY_MODELS.items() for option in group},
    "exposure": ("regression",),
    "positive": ("adaboost", "additive"),
}
_IMPLY_REGRESSION = ("loss", "tweedie_power", "quantile", "exposure")


@dataclass(frozen=True)
class Constraints:
    """What `--increasing` and `--decreasing` refer to: a predicted number, or a class's chance."""

    directions: dict[str, int]  # +1 where a rise never lowers the subject, else -1
    subject: str = "the prediction"
    sign: int = 1  # -1 if the subject falls as the model's score rises

    @classmethod
    def of(cls, table: TrainingTable, positive: str | None) -> Constraints:
        """Without `--positive`, the class is the one that sorts last."""
        directions = table.roles.directions
        if positive is not None and not directions:
            raise ValueError("--positive names the class for --increasing or --decreasing")
        if not directions or not table.has_classes:
            return cls(directions)
        target = f"the target {table.target_name!r}"
        classes = read_labels(table.rows.target, len(table.rows), target).classes.tolist()
        if len(classes) != 2:
            raise ValueError(
                f"--increasing and --decreasing need two classes, and {target} has {len(classes)}"
            )
        place = 1 if positive is None else find_class(positive, classes, "--positive")
        subject = f"the chance of {classes[place]!r} (--positive chooses the class)"
        return cls(directions, subject, sign=1 if place == 1 else -1)

    def monotonic_cst(self) -> dict[str, int] | None:
        """The estimator's parameter, which always refers to the score."""
        return {name: self.sign * direction for name, direction in self.directions.items()} or None


def check_model_options(options: Options) -> None:
    """Refuse whatever can be seen to be wrong before the table is read."""
    if (name := _requested_model(options)) is not None:
        _refuse_options_of_other_models(options, name)
    loss = _requested_loss(options)
    if options.has("tweedie_power") and loss != "tweedie":
        raise ValueError(f"--tweedie-power is for --loss tweedie, not {loss}")
    if options.has("quantile") and loss != "quantile":
        raise ValueError(f"--quantile is for --loss quantile, not {loss}")
    if options.has("exposure") and loss in ("squared_error", "quantile"):
        raise ValueError(
            "--exposure multiplies the prediction, so it needs --loss poisson, gamma or tweedie"
        )
    check_parameters(_given_parameters(options))


def target_rule(options: Options) -> TargetRule:
    """What the options say about the target."""
    name = _requested_model(options)
    if name is None:
        prefers_classes = not _takes_the_options("regression", options)
        return TargetRule(True, loss_of(AdditiveRegressor()), prefers_classes)
    if name == "regression":
        regressor = AdditiveRegressor(**_given_parameters(options))
        return TargetRule(may_be_classes=False, loss=loss_of(regressor))
    return TargetRule(may_be_classes=True, loss=None)


def choose_model(options: Options, has_classes: bool, usual: str = "additive") -> str:
    """The value of --model, whether it was given or follows from the target and the options.

    Classes get the `usual` model, unless an option belongs only to the other one.
    """
    if (name := _requested_model(options)) is not None:
        return name
    if not has_classes:
        why = ", the default for a target with fractions, a unit or many numbers"
        _refuse_options_of_other_models(options, "regression", why)
        return "regression"
    for name in (usual, "adaboost", "additive"):
        if _takes_the_options(name, options):
            return name
    _refuse_options_of_other_models(options, usual, ", the default for classes")
    return usual


def new_estimator(name: str, options: Options) -> Any:
    """An unfitted estimator."""
    return _ESTIMATORS[name](**_given_parameters(options))


def column_parameters(table: TrainingTable, constraints: Constraints) -> dict[str, Any]:
    """The estimator's parameters that name the table's columns."""
    named = {
        "special_values": table.special_values,
        "interactions": table.roles.pairs,
        "exposure": table.exposure_name,
        "monotonic_cst": constraints.monotonic_cst(),
    }
    return {parameter: value for parameter, value in named.items() if value}


def _requested_model(options: Options) -> str | None:
    if options.model_name is None and options.given(_IMPLY_REGRESSION):
        return "regression"
    return options.model_name


def _requested_loss(options: Options) -> str | None:
    if options.has("loss"):
        return options.loss
    if options.has("tweedie_power"):
        return "tweedie"
    if options.has("quantile"):
        return "quantile"
    return "poisson" if options.has("exposure") else None


def _given_parameters(options: Options) -> dict[str, Any]:
    given = options.given([*PARAMETERS, "backend"])
    given["loss"] = _requested_loss(options)
    given["interactions"] = options.pair_count()
    return {name: value for name, value in given.items() if value is not None}


def _takes_the_options(name: str, options: Options) -> bool:
    return all(name in _MODELS_OF_OPTION[option] for option in options.given(_MODELS_OF_OPTION))


def _refuse_options_of_other_models(options: Options, name: str, why: str = "") -> None:
    for option, models in _MODELS_OF_OPTION.items():
        if options.has(option) and name not in models:
            raise ValueError(
                f"{flag(option)} does not apply to the {name} model{why}; leave it out, or "
                f"give --model {' or '.join(models)}"
            )
