"""The options that set an estimator's parameters. `--help` imports this, so it stays light."""

import re
from typing import Any

from gpustump.cli import option_values

MODELS = ("adaboost", "additive", "regression")
LOSSES = ("squared_error", "poisson", "gamma", "tweedie")

# Each option sets the estimator's parameter of that name. One that is not given keeps its default.
_FOR_EVERY_MODEL: dict[str, dict[str, Any]] = {
    "learning_rate": {
        "type": float,
        "metavar": "RATE",
        "help": "multiplies each stump (default: 1 for adaboost, else 0.3)",
    },
    "max_bins": {"type": int, "metavar": "N", "help": "the most bins in a column (default: 255)"},
    "min_samples_leaf": {"type": int, "metavar": "N", "help": "the fewest rows in a branch"},
    "n_jobs": {"type": int, "metavar": "N", "help": "the most threads to use"},
    "random_state": {
        "type": int,
        "metavar": "SEED",
        "help": "picks the held-out rows and the bags (default: 0)",
    },
}
_FOR_CLASSES: dict[str, dict[str, Any]] = {
    "class_weight": {"choices": ("balanced",), "help": "treat the classes as equally common"},
}
_FOR_ADABOOST: dict[str, dict[str, Any]] = {
    "n_estimators": {"type": int, "metavar": "N", "help": "the most rounds (default: 200)"},
    "algorithm": {
        "choices": ("discrete", "real"),
        "help": "whether a stump votes, or gives log odds (default: discrete)",
    },
    "early_stopping": {
        "action": "store_true",
        "default": None,
        "help": "stop when more rounds no longer help on validation rows",
    },
    "n_iter_no_change": {
        "type": int,
        "metavar": "N",
        "help": "how many rounds early stopping waits (default: 50)",
    },
}
_FOR_BAGGED_MODELS: dict[str, dict[str, Any]] = {
    "interactions": {
        "nargs": "+",
        "action": "extend",
        "metavar": "N|A:B",
        "help": "the most pairs of columns to look for, or the pairs to use (default: auto)",
    },
    "n_bags": {
        "type": option_values.count_or_auto,
        "metavar": "N",
        "help": "how many fits to average (default: auto)",
    },
    "max_rounds": {"type": int, "metavar": "N", "help": "the most rounds (default: 50000)"},
}
_FOR_REGRESSION: dict[str, dict[str, Any]] = {
    "loss": {"choices": LOSSES, "help": "what the fit minimises (default: squared_error)"},
    "tweedie_power": {
        "type": float,
        "metavar": "POWER",
        "help": "from 1, which is poisson, to 2, which is gamma (default: 1.5)",
    },
}

PARAMETERS_BY_MODELS: dict[tuple[str, ...], dict[str, dict[str, Any]]] = {
    MODELS: _FOR_EVERY_MODEL,
    ("adaboost", "additive"): _FOR_CLASSES,
    ("adaboost",): _FOR_ADABOOST,
    ("additive", "regression"): _FOR_BAGGED_MODELS,
    ("regression",): _FOR_REGRESSION,
}
PARAMETERS = {name: own for group in PARAMETERS_BY_MODELS.values() for name, own in group.items()}


def flag(option: str) -> str:
    """An option as it is typed."""
    return "--" + option.replace("_", "-")


# These names are not English words, so they can be replaced wherever they stand.
_FLAGS = {name: flag(name) for name in (*PARAMETERS, "max_lines", "min_share") if "_" in name} | {
    "categorical_features": "--categorical",
    "monotonic_cst": "--increasing or --decreasing",
    "sample_weight": "--weight",
    "special_values": "--special",
}
_STARTS_WITH_A_PARAMETER = r"(interactions|points|reasons|repeats) (must|pairs|lists|has) "


def with_flags(message: str) -> str:
    """A message of the library's, with its parameters called what they are called here.

    >>> with_flags("max_bins must be an integer from 2 to 255")
    '--max-bins must be an integer from 2 to 255'
    """
    message = message.replace("set early_stopping=False", "leave out early_stopping")
    if "favours class" in message and "but the rows show the opposite" in message:
        message += "; if you meant the other class, name it with --positive"
    if re.match(_STARTS_WITH_A_PARAMETER, message):
        message = "--" + message
    return re.sub(r"(?<![\w'/])\w+(?![\w'])", lambda word: _FLAGS.get(word[0], word[0]), message)
