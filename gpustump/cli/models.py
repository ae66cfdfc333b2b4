"""Which estimator the options of `fit` or `compare` ask for, and with which parameters."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

from gpustump.additive.losses import Loss
from gpustump.cli.arguments import PARAMETERS, PARAMETERS_BY_MODELS, flag, is_given
from gpustump.cli.options import pair_count
from gpustump.cli.tables.targets import TargetRule
from gpustump.estimators.adaboost import AdaBoostClassifier
from gpustump.estimators.additive import AdditiveClassifier, AdditiveRegressor
from gpustump.estimators.parameters import check_parameters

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
_IMPLY_REGRESSION = ("loss", "tweedie_power", "exposure")


def check_model_options(options: Namespace) -> None:
    """Refuse whatever can be seen to be wrong before the table is read."""
    if (name := _requested_model(options)) is not None:
        _refuse_options_of_other_models(options, name)
    loss = _requested_loss(options)
    if is_given(options, "tweedie_power") and loss != "tweedie":
        raise ValueError(f"--tweedie-power is for --loss tweedie, not {loss}")
    if is_given(options, "exposure") and loss == "squared_error":
        raise ValueError(
            "--exposure multiplies the prediction, so it needs --loss poisson, gamma or tweedie"
        )
    check_parameters(_given_parameters(options))


def target_rule(options: Namespace) -> TargetRule:
    """What the options say about the target."""
    name = _requested_model(options)
    if name is None:
        prefers_classes = not _takes_the_options("regression", options)
        return TargetRule(True, loss_of(AdditiveRegressor()), prefers_classes)
    if name == "regression":
        regressor = AdditiveRegressor(**_given_parameters(options))
        return TargetRule(may_be_classes=False, loss=loss_of(regressor))
    return TargetRule(may_be_classes=True, loss=None)


def loss_of(regressor: AdditiveRegressor) -> Loss:
    """The loss that a regressor's parameters name."""
    return Loss.for_numbers(regressor.loss, regressor.tweedie_power)


def choose_model(options: Namespace, has_classes: bool, usual: str = "additive") -> str:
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


def new_estimator(name: str, options: Namespace, of_columns: dict[str, Any]) -> Any:
    """An unfitted estimator. `of_columns` has the parameters that name the table's columns."""
    return _ESTIMATORS[name](**_given_parameters(options), **of_columns)


def lists_pairs(options: Namespace) -> bool:
    """Whether --interactions names pairs of columns, rather than saying how many to find."""
    return is_given(options, "interactions") and pair_count(options.interactions) is None


def _requested_model(options: Namespace) -> str | None:
    if options.model_name is None and any(is_given(options, o) for o in _IMPLY_REGRESSION):
        return "regression"
    return options.model_name


def _requested_loss(options: Namespace) -> str | None:
    if is_given(options, "loss"):
        return options.loss
    if is_given(options, "tweedie_power"):
        return "tweedie"
    return "poisson" if is_given(options, "exposure") else None


def _given_parameters(options: Namespace) -> dict[str, Any]:
    given = {name: getattr(options, name, None) for name in (*PARAMETERS, "backend")}
    given["loss"] = _requested_loss(options)
    given["interactions"] = pair_count(options.interactions or [])
    return {name: value for name, value in given.items() if value is not None}


def _takes_the_options(name: str, options: Namespace) -> bool:
    given = [option for option in _MODELS_OF_OPTION if is_given(options, option)]
    return all(name in _MODELS_OF_OPTION[option] for option in given)


def _refuse_options_of_other_models(options: Namespace, name: str, why: str = "") -> None:
    for option, models in _MODELS_OF_OPTION.items():
        if is_given(options, option) and name not in models:
            raise ValueError(
                f"{flag(option)} does not apply to the {name} model{why}; leave it out, or "
                f"give --model {' or '.join(models)}"
            )
