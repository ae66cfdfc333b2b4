"""The commands and their options. Nothing slow is imported, so that `--help` is instant."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import Any, NoReturn

from gpustump import __version__

_BACKENDS = ("cupy", "numba", "numpy")
_COLUMNS: dict[str, Any] = {"nargs": "+", "action": "extend", "default": [], "metavar": "COLUMN"}
_TABLE: dict[str, Any] = {"type": Path, "metavar": "TABLE", "help": "a CSV, TSV or Parquet file"}
_MODEL: dict[str, Any] = {"type": Path, "metavar": "MODEL", "help": "a saved model"}

# Each is the estimator's parameter of that name. One that is not given keeps its default.
_PARAMETERS: dict[str, dict[str, Any]] = {
    "n_estimators": {"type": int, "metavar": "N", "help": "the most rounds (default: 200)"},
    "learning_rate": {"type": float, "metavar": "RATE", "help": "scales each stump (default: 1)"},
    "algorithm": {"choices": ("discrete", "real"), "help": "(default: discrete)"},
    "max_bins": {"type": int, "metavar": "N", "help": "the most bins a column (default: 255)"},
    "min_samples_leaf": {"type": int, "metavar": "N", "help": "the fewest rows in a branch"},
    "class_weight": {"choices": ("balanced",), "help": "give every class the same prior odds"},
    "early_stopping": {"action": "store_true", "help": "stop when validation loss stops falling"},
    "n_iter_no_change": {"type": int, "metavar": "N", "help": "rounds to wait (default: 50)"},
    "n_jobs": {"type": int, "metavar": "N", "help": "the most threads for boosting"},
    "random_state": {"type": int, "metavar": "SEED", "help": "picks held-out rows (default: 0)"},
}


def _flag(parameter: str) -> str:
    return "--" + parameter.replace("_", "-")


_FLAGS = {name: _flag(name) for name in _PARAMETERS if "_" in name} | {
    "categorical_features": "--categorical",
    "monotonic_cst": "--increasing or --decreasing",
    "sample_weight": "--weight",
}


def with_flags(message: str) -> str:
    """A message of the library's, with its parameters called what they are called here.

    >>> with_flags("max_bins must be an integer from 2 to 255")
    '--max-bins must be an integer from 2 to 255'
    """
    message = message.replace("set early_stopping=False", "leave out early_stopping")
    if "but the rows show the opposite" in message:
        message += "; if you meant the other class, name it with --positive"
    return re.sub(r"(?<![\w'/])\w+(?![\w'])", lambda word: _FLAGS.get(word[0], word[0]), message)


def estimator_parameters(arguments: Namespace) -> dict[str, Any]:
    """The estimator's parameters that the command line gave."""
    given = vars(arguments)
    return {name: given[name] for name in (*_PARAMETERS, "backend") if given.get(name) is not None}


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"gpustump: error: {message}; see {self.prog} --help\n")


def build_parser() -> ArgumentParser:
    """The parser of the whole command line."""
    parser = _Parser(
        prog="gpustump",
        description="Fit, apply and explain AdaBoost over decision stumps.",
        epilog="example: gpustump fit examples/loans.csv --target outcome --out loans.json",
    )
    parser.add_argument("--version", action="version", version=f"gpustump {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, add_options, summary in [
        ("fit", _add_fit, "fit a model on a table, and score it on held-out rows"),
        ("predict", _add_predict, "write each row's prediction and probabilities as CSV"),
        (
            "explain",
            _add_explain,
            "print a model's scorecard or rules, plot it, or write it as SQL",
        ),
        ("compare", _add_compare, "time the backends, and say why any cannot run"),
    ]:
        add_options(commands.add_parser(name, help=summary, description=summary))
    return parser


def _add_fit(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("table", **_TABLE)
    _add_target(parser, required=True)
    add("--out", type=Path, metavar="MODEL", help="save the model to this JSON file")
    add(
        "--holdout",
        type=_share,
        default=0.2,
        metavar="SHARE",
        help="the share of rows to score on and not fit on; 0 fits on all (default: 0.2)",
    )
    add("--refit", action="store_true", help="after scoring, fit again on all rows and save that")
    add("--weight", metavar="COLUMN", help="how many times each row counts")
    add("--backend", choices=("auto", *_BACKENDS), help="where to fit (default: auto)")
    _add_training(parser)


def _add_predict(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", **_MODEL)
    add("table", **_TABLE)
    add("--keep", **_COLUMNS, help="columns to copy to the output, such as an ID")
    add("--out", type=Path, metavar="FILE", help="write here, not to standard output")
    _add_reading(parser)


def _add_explain(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", **_MODEL)
    add(
        "--points",
        nargs=3,
        type=float,
        metavar=("BASE", "ODDS", "DOUBLE"),
        help="rescale the scorecard: BASE points at these ODDS, and DOUBLE more to double them",
    )
    add("--plot", type=Path, metavar="FILE", help="draw the main features to a PNG, SVG or PDF")
    add("--sql", metavar="TABLE", help="print a SELECT that scores this table, not the scorecard")
    add("--keep", **_COLUMNS, help="columns for the SELECT to return beside the score")


def _add_compare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("table", nargs="?", type=Path, metavar="TABLE", help="a file (default: synthetic rows)")
    _add_target(parser, required=False)
    add("--backends", nargs="+", choices=_BACKENDS, help="(default: all)")
    add("--repeats", type=int, default=3, metavar="N", help="timed fits on each (default: 3)")
    parser.set_defaults(weight=None)
    _add_training(parser)


def _add_target(parser: ArgumentParser, required: bool) -> None:
    parser.add_argument(
        "--target",
        required=required,
        metavar="COLUMN",
        help="the column to predict: its name, or its number counting from 1",
    )


def _add_training(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("columns").add_argument
    add("--drop", **_COLUMNS, help="leave these out, such as IDs")
    add("--categorical", **_COLUMNS, help="read these as categories, whatever they look like")
    add("--numeric", **_COLUMNS, help="read these as numbers, even row counters and codes")
    add("--increasing", **_COLUMNS, help="a rise in these favours the positive class")
    add("--decreasing", **_COLUMNS, help="a rise in these favours the other class")
    add("--positive", metavar="LABEL", help="that class (default: the one that sorts last)")
    add = parser.add_argument_group("boosting").add_argument
    for name, option in _PARAMETERS.items():
        add(_flag(name), **option)
    _add_reading(parser)


def _add_reading(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("reading text").add_argument
    add("--decimal", choices=("point", "comma"), help="the decimal mark, if cells leave it open")
    add("--date-order", choices=("dmy", "mdy", "ymd"), help="how to read 01/02/2024 or 01/02/24")
    add(
        "--first-year",
        type=_year,
        metavar="YEAR",
        help="read two-digit years as the hundred years from this one",
    )
    add(
        "--encoding",
        type=_codec,
        default="utf-8",
        metavar="CODEC",
        help="any Python codec, such as cp1252 or utf-16 (default: utf-8)",
    )


def _year(text: str) -> int:
    if text.isdecimal() and 1000 <= int(text) <= 9900:
        return int(text)
    raise ArgumentTypeError(f"must be a year of four digits, such as 1930, not {text!r}")


def _codec(name: str) -> str:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        raise ArgumentTypeError(
            f"must be a text codec of Python's, such as cp1252 or utf-16, not {name!r}"
        ) from None
    return name


def _share(text: str) -> float:
    try:
        if 0 <= (share := float(text)) < 1:
            return share
    except ValueError:
        pass
    raise ArgumentTypeError(f"must be a number from 0 to below 1, not {text!r}")
