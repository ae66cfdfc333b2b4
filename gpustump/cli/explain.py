"""`gpustump explain`."""

import io
import warnings
from itertools import chain
from pathlib import Path
from typing import Any

from gpustump.atomic import replacing
from gpustump.cli.options import Options, check_destinations
from gpustump.cli.points import CardOptions, require_boosted
from gpustump.cli.tables.formats import Notes
from gpustump.cli.tables.scoring import read_new_rows
from gpustump.estimators.boosted import BoostedEstimator
from gpustump.estimators.loading import load
from gpustump.export.migrations.upgrades import with_noted_exposure
from gpustump.messages import printable
from gpustump.model.words import tree_rules


def run(options: Options) -> None:
    """Print the scorecard, the SQL or a tree's rules, and write the files that were asked for."""
    _check_options(options)
    estimator = with_noted_exposure(load(options.model))
    require_boosted(estimator, options, ("csv", "plot", "onnx", "sql", "data", "edited"))
    card_options = CardOptions.read(options, estimator)
    if not isinstance(estimator, BoostedEstimator):
        print("\n".join(map(printable, tree_rules(estimator.model_))))
        return
    notes = Notes.from_json(estimator.notes_, options.model)
    if options.edited is not None:
        estimator = estimator.with_scorecard(options.edited)

    # Everything is made before anything is written, so that a fault leaves no file.
    contents: dict[Path, bytes] = {}
    if options.sql is None or options.csv is not None:
        card = _scorecard(estimator, card_options, notes, options)
    text = str(card) if options.sql is None else _select(estimator, card_options, options)
    if options.csv is not None:
        contents[options.csv] = card.to_csv().encode()
    if options.plot is not None:
        contents[options.plot] = _picture(estimator, options.plot)
    if options.onnx is not None:
        contents[options.onnx] = estimator.to_onnx().SerializeToString()
    if options.out is not None:
        estimator.save(options.out)
    for path, content in contents.items():
        with replacing(path) as file:
            file.write(content)
    print(text)


def _check_options(options: Options) -> None:
    options.require_one_of("keep", "sql")
    options.require_one_of("reasons", "sql")
    options.require_one_of("target", "data")
    options.require_one_of("weight", "data")
    options.require_one_of("out", "edited")
    if options.has("sql") and not options.has("csv"):
        options.require_one_of("good", "points", "reasons")
        if options.has("data"):
            raise ValueError("--data adds to the scorecard, which --sql replaces; give one of them")
    destinations = [options.csv, options.plot, options.onnx, options.out]
    check_destinations(destinations, [options.model, options.data, options.edited])


def _scorecard(estimator: Any, card: CardOptions, notes: Notes, options: Options) -> Any:
    new_rows: dict[str, Any] = {}
    if options.data is not None:
        rows = read_new_rows(
            options.data, estimator, notes, options, options.target, options.weight
        )
        new_rows = {"X": rows.features, "y": rows.target, "sample_weight": rows.weights}
    with warnings.catch_warnings():
        # The table was matched by place with a model that has no names, and then given some.
        warnings.filterwarnings("ignore", "X has feature names")
        return estimator.scorecard(card.points, good=card.good, whole=card.whole, **new_rows)


def _select(estimator: Any, card: CardOptions, options: Options) -> str:
    card.require_good(estimator)
    names = estimator.model_.features.schema.names or ()
    parts = ([name] if name in names else name.split(",") for name in options.keep)
    return estimator.to_sql(
        options.sql,
        keep=[name for name in chain.from_iterable(parts) if name],
        points=card.points,
        good=card.good,
        whole=card.whole,
        reasons=card.reasons,
        groups=card.groups,
    )


def _picture(estimator: Any, path: Path) -> bytes:
    picture = io.BytesIO()
    estimator.plot().savefig(picture, format=path.suffix.removeprefix(".") or "png")
    return picture.getvalue()
