"""The commands and their options. Nothing slow is imported, so that `--help` is instant."""

import re
from argparse import ArgumentParser
from pathlib import Path
from typing import Any, NoReturn

from gpustump import __version__
from gpustump.cli.options import (
    codec,
    flag,
    integer_or_auto,
    named_list,
    positive_integer,
    share,
    special_codes,
    year,
)

DEFAULT_HOLDOUT = 0.2
MODELS = ("adaboost", "additive", "regression")
LOSSES = ("squared_error", "poisson", "gamma", "tweedie", "quantile")
_BACKENDS = ("cupy", "numba", "numpy")

_SEVERAL: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
_COLUMNS: dict[str, Any] = {**_SEVERAL, "metavar": "COLUMN"}
_NAMED_LISTS: dict[str, Any] = {**_SEVERAL, "type": named_list}
_FILE: dict[str, Any] = {"type": Path, "metavar": "FILE"}
_TABLE: dict[str, Any] = {"type": Path, "metavar": "TABLE"}
_MODEL: dict[str, Any] = {"type": Path, "metavar": "MODEL"}
_POINTS: dict[str, Any] = {
    "nargs": 3,
    "type": float,
    "metavar": ("BASE", "ODDS", "DOUBLE"),
    "help": "give points: BASE at odds of ODDS to 1, and DOUBLE more each time the odds double",
}
_ABOUT_TARGET = "the column to predict: its name, or its number counting from 1"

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
    "smoothness": {
        "type": float,
        "metavar": "SHARE",
        "help": "from 0, which is only stumps, to 1, which is gentle curves (default: 0.5)",
    },
    "min_frequency": {
        "type": int,
        "metavar": "N",
        "help": "the fewest rows for which a category is scored and saved (default: 5)",
    },
    "interactions": {
        "nargs": "+",
        "action": "extend",
        "metavar": "N|A:B",
        "help": "the most pairs of columns to look for, or the pairs to use (default: auto)",
    },
    "n_bags": {
        "type": integer_or_auto,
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
    "quantile": {
        "type": float,
        "metavar": "SHARE",
        "help": "predict the value that this share of targets is at or below (default: 0.5)",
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

# These names are not English words, so they can be replaced wherever they stand.
_FLAGS = {name: flag(name) for name in (*PARAMETERS, "max_lines", "min_share") if "_" in name} | {
    "categorical_features": "--categorical",
    "monotonic_cst": "--increasing or --decreasing",
    "sample_weight": "--weight",
    "special_values": "--special",
}
_STARTS_WITH_A_PARAMETER = (
    r"(interactions|points|quantile|reasons|repeats|smoothness) (must|pairs|lists|has) "
)


def build_parser() -> ArgumentParser:
    """The parser of the whole command line."""
    parser = _Parser(
        prog="gpustump",
        description="Fit, apply and explain models that a person can read: boosted stumps.",
        epilog="example: gpustump fit examples/loans.csv --target outcome --out loans.json",
    )
    parser.add_argument("--version", action="version", version=f"gpustump {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, operands: str, summary: str) -> ArgumentParser:
        usage = f"gpustump {name} {operands} [options]"
        return commands.add_parser(name, usage=usage, help=summary, description=summary)

    _add_fit(add_command("fit", "TABLE --target COLUMN", "fit a model, and say how good it is"))
    _add_predict(add_command("predict", "MODEL TABLE", "write each row's prediction as CSV"))
    _add_explain(add_command("explain", "MODEL", "print, check, edit or export a scorecard"))
    summary = "write one page about a model and a table, for a reviewer"
    _add_report(add_command("report", "MODEL TABLE --target COLUMN --out FILE", summary))
    _add_compare(add_command("compare", "[TABLE --target COLUMN]", "time a fit on each backend"))
    return parser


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


class _Parser(ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        # Before Python 3.14, argparse would take the codes in `--special -7,-8` for an option.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"gpustump: error: {message}; see {self.prog} --help\n")


def _add_fit(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("table", **_TABLE, help="a CSV, TSV or Parquet file")
    add("--target", required=True, metavar="COLUMN", help=_ABOUT_TARGET)
    _add_model_choice(parser, "additive")
    add("--out", **_MODEL, help="save the model to this JSON file")
    add("--backend", choices=("auto", *_BACKENDS), help="where to fit (default: auto)")

    add = parser.add_argument_group("rows to score on").add_argument
    add(
        "--holdout",
        type=share,
        metavar="SHARE",
        help=f"keep this share of the rows out of the fit (default: {DEFAULT_HOLDOUT})",
    )
    add("--refit", action="store_true", help="after scoring, fit again on all rows and save that")
    add("--test", **_TABLE, help="score on this table, and hold no rows out")

    add = parser.add_argument_group("a short scorecard").add_argument
    add("--max-lines", type=positive_integer, metavar="N", help="simplify to at most N lines")
    add(
        "--min-share",
        type=share,
        metavar="SHARE",
        help="the least share of the rows in each of those lines (default: 0.01, or less for a "
        "rare class)",
    )
    _add_training(parser)


def _add_predict(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", **_MODEL, help="a saved model")
    add("table", **_TABLE, help="a CSV, TSV or Parquet file")
    add("--keep", **_COLUMNS, help="copy these columns to the output, such as an ID")
    add("--out", **_FILE, help="write here, not to standard output")
    _add_points_and_reasons(parser)
    _add_reading(parser)


def _add_explain(parser: ArgumentParser) -> None:
    parser.add_argument("model", **_MODEL, help="a saved model")

    parser.add_argument(
        "--reference",
        choices=("largest",),
        help="give each term's largest line the score 0 or the factor 1, as in a rating table",
    )

    add = parser.add_argument_group("exporting").add_argument
    add("--csv", **_FILE, help="write the scorecard as CSV, for a spreadsheet")
    add("--plot", **_FILE, help="draw the main terms to a PNG, SVG or PDF file")
    add("--onnx", **_FILE, help="write the model as ONNX")
    add("--sql", metavar="TABLE", help="print a SELECT that scores this table, not the scorecard")
    add("--keep", **_COLUMNS, help="columns for the SELECT to return beside the score")

    add = parser.add_argument_group("monitoring").add_argument
    add("--data", **_TABLE, help="show how these rows fall into the scorecard's lines")
    add("--target", metavar="COLUMN", help="the outcome of the rows of --data or --refit")
    add("--weight", metavar="COLUMN", help="how much each of them counts")
    add("--offset", metavar="COLUMN", help="what is added to each one's score")

    add = parser.add_argument_group("editing").add_argument
    add("--edited", **_FILE, help="use this edited copy of what --csv wrote")
    add(
        "--refit",
        **_TABLE,
        help="fit the scores to these rows, but hold the lines that have x in a column named "
        "fixed of the edited file",
    )
    add("--out", **_MODEL, help="save the edited or refitted model to this JSON file")
    _add_points_and_reasons(parser)
    _add_reading(parser)


def _add_report(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", **_MODEL, help="a saved model")
    add("table", **_TABLE, help="a CSV, TSV or Parquet file")
    add("--target", required=True, metavar="COLUMN", help="the outcome of its rows")
    add("--out", required=True, **_FILE, help="write the page to this HTML file")
    add("--weight", metavar="COLUMN", help="how much each row counts")
    add("--offset", metavar="COLUMN", help="what is added to each row's score")
    add("--segments", **_COLUMNS, help="compare the groups of these; the model need not use them")
    add("--points", **_POINTS)
    add("--good", metavar="LABEL", help="the class to approve (default: the commoner in training)")
    _add_reading(parser)


def _add_compare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("table", nargs="?", **_TABLE, help="a CSV, TSV or Parquet file (default: synthetic rows)")
    add("--target", metavar="COLUMN", help=_ABOUT_TARGET)
    _add_model_choice(parser, "adaboost")
    add("--backends", nargs="+", choices=_BACKENDS, help="the ones to time (default: all)")
    add("--repeats", type=int, default=3, metavar="N", help="timed fits on each (default: 3)")
    _add_training(parser)


def _add_model_choice(parser: ArgumentParser, usual: str) -> None:
    parser.add_argument(
        "--model",
        dest="model_name",
        choices=MODELS,
        help=f"adaboost and additive predict a class, and regression a number (default: {usual}, "
        "or regression if the target is a count or a measurement)",
    )


def _add_training(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("columns").add_argument
    add("--drop", **_COLUMNS, help="leave these out, such as IDs")
    add("--categorical", **_COLUMNS, help="read these as categories, whatever they look like")
    add("--numeric", **_COLUMNS, help="read these as numbers, even row counters and codes")
    add("--ordered", **_NAMED_LISTS, metavar="COLUMN=A,B,C", help="categories, from low to high")
    add(
        "--special",
        **_SEVERAL,
        type=special_codes,
        metavar="[COLUMN=]CODE,CODE",
        help="numbers that are codes, such as -999; with no column, in every column of numbers",
    )
    add("--weight", metavar="COLUMN", help="how much each row counts")
    add("--exposure", metavar="COLUMN", help="what the target grows with, such as years insured")

    add = parser.add_argument_group("constraints").add_argument
    add("--increasing", **_COLUMNS, help="a rise in these never lowers the prediction")
    add("--decreasing", **_COLUMNS, help="a rise in these never raises the prediction")
    add("--positive", metavar="LABEL", help="the class whose chance is meant (default: the last)")

    for models, parameters in PARAMETERS_BY_MODELS.items():
        title = "every model" if models == MODELS else " and ".join(models)
        add = parser.add_argument_group(f"for {title}").add_argument
        for name, settings in parameters.items():
            add(flag(name), **settings)
    _add_reading(parser)


def _add_points_and_reasons(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("points and reasons").add_argument
    add("--points", **_POINTS)
    add("--whole", action="store_true", help="round each line's points to a whole number")
    add(
        "--good",
        metavar="LABEL",
        help="the class that high points stand for and that reasons count against; "
        "for regression, high or low (default: the last class, or high)",
    )
    add(
        "--reasons",
        type=positive_integer,
        metavar="N",
        help="name the N terms that count most against each row",
    )
    add("--group", **_NAMED_LISTS, metavar="NAME=A,B", help="count these columns as one reason")
    add(
        "--against",
        choices=("average", "best"),
        help="measure a reason from its term's average, or from its best line (default: average)",
    )


def _add_reading(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("reading text files").add_argument
    add("--missing", **_SEVERAL, type=str.strip, metavar="WORD", help="cells that mean no value")
    add("--decimal", choices=("point", "comma"), help="the decimal mark, if cells leave it open")
    add("--date-order", choices=("dmy", "mdy", "ymd"), help="how to read 01/02/2024 or 01/02/24")
    add(
        "--first-year",
        type=year,
        metavar="YEAR",
        help="read two-digit years as the hundred years from this one",
    )
    add(
        "--encoding",
        type=codec,
        default="utf-8",
        metavar="CODEC",
        help="any Python codec, such as cp1252 or utf-16 (default: utf-8)",
    )
