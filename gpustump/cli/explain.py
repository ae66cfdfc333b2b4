"""`gpustump explain`."""

from argparse import Namespace
from pathlib import Path

from gpustump.adaboost import AdaBoostClassifier
from gpustump.cli.output import check_destination
from gpustump.model.atomic import replacing
from gpustump.storage import load


def run(options: Namespace) -> None:
    """Print the scorecard or the SQL, and draw the plot if asked."""
    if options.keep and options.sql is None:
        raise ValueError("--keep names columns for the SELECT, so it needs --sql TABLE")
    if options.points and options.sql is not None:
        raise ValueError("--points rescales the scorecard, which --sql replaces; give one of them")
    check_destination(options.plot, options.model)
    model = load(options.model)
    if not isinstance(model, AdaBoostClassifier):
        raise ValueError(
            f"{options.model} holds a {type(model).__name__}; explain takes boosted stumps"
        )
    if options.sql is None:
        text = str(model.scorecard(options.points))
    else:
        text = model.to_sql(options.sql, keep=options.keep)
    if options.plot is not None:
        _save_plot(model, options.plot)
    print(text)


def _save_plot(model: AdaBoostClassifier, path: Path) -> None:
    figure = model.plot()
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix.removeprefix(".") or "png")
