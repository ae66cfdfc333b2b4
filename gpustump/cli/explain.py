"""`gpustump explain`."""

from argparse import Namespace
from itertools import chain
from pathlib import Path

from gpustump.adaboost import AdaBoostClassifier
from gpustump.atomic import replacing
from gpustump.cli.output import check_destination
from gpustump.explain.rules import tree_rules
from gpustump.storage import load
from gpustump.text import printable
from gpustump.tree import TreeClassifier


def run(options: Namespace) -> None:
    """Print the scorecard, the SQL or a tree's rules, and draw the plot if asked."""
    if options.keep and options.sql is None:
        raise ValueError("--keep names columns for the SELECT, so it needs --sql TABLE")
    if options.points and options.sql is not None:
        raise ValueError("--points rescales the scorecard, which --sql replaces; give one of them")
    check_destination(options.plot, options.model)
    model = load(options.model)
    if not isinstance(model, AdaBoostClassifier):
        _print_rules(model, options)
        return
    if options.sql is None:
        text = str(model.scorecard(options.points))
    else:
        names = model.model_.features.schema.names or ()
        parts = ([name] if name in names else name.split(",") for name in options.keep)
        text = model.to_sql(options.sql, keep=filter(None, chain.from_iterable(parts)))
    if options.plot is not None:
        _save_plot(model, options.plot)
    print(text)


def _print_rules(model: TreeClassifier, options: Namespace) -> None:
    if given := [name for name in ("points", "plot", "sql") if getattr(options, name) is not None]:
        raise ValueError(
            f"--{given[0]} needs boosted stumps, and {options.model} holds a "
            f"{type(model).__name__}; leave the option out to print its rules"
        )
    for rule in tree_rules(model.model_):
        print(printable(rule))


def _save_plot(model: AdaBoostClassifier, path: Path) -> None:
    figure = model.plot()
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix.removeprefix(".") or "png")
