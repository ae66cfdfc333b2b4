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
from gpustump.scorecard.lines import Row
from gpustump.scorecard.reading import read_fixed

_FOR_A_CARD = "csv", "plot", "onnx", "sql", "data", "edited", "refit", "reference"


def run(options: Options) -> None:
    """Print the scorecard, the SQL or a tree's rules, and write the files that were asked for."""
    _check_options(options)
    estimator = with_noted_exposure(load(options.model))
    require_boosted(estimator, options, _FOR_A_CARD)
    card_options = CardOptions.read(options, estimator)
    if not isinstance(estimator, BoostedEstimator):
        print("\n".join(map(printable, tree_rules(estimator.model_))))
        return
    notes = Notes.from_json(estimator.notes_, options.model)
    fixed = []
    if options.edited is not None:
        with warnings.catch_warnings():
            if options.refit is not None:
                fixed = read_fixed(estimator.model_, options.edited)
                # A refit mends a broken constraint, or else warns itself.
                warnings.filterwarnings("ignore", "the edited scores of column")
            estimator = estimator.with_scorecard(options.edited)
    with warnings.catch_warnings():
        # The table was matched by place with a model that has no names, and then given some.
        warnings.filterwarnings("ignore", "X has feature names")
        if options.refit is not None:
            estimator = _refit(estimator, fixed, notes, options)
        if options.sql is None or options.csv is not None:
            card = _scorecard(estimator, card_options, notes, options)

    # Everything is made before anything is written, so that a fault leaves no file.
    contents: dict[Path, bytes] = {}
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
    options.require_one_of("target", "data", "refit")
    options.require_one_of("weight", "data", "refit")
    options.require_one_of("offset", "data", "refit")
    options.require_one_of("refit", "target")
    options.require_one_of("out", "edited", "refit")
    if options.has("sql") and not options.has("csv"):
        options.require_one_of("good", "points", "reasons")
        for option in options.given(["data", "reference"]):
            raise ValueError(
                f"--{option} is for the scorecard, which --sql replaces; give one of them"
            )
    destinations = [options.csv, options.plot, options.onnx, options.out]
    check_destinations(destinations, [options.model, options.data, options.edited, options.refit])


def _refit(estimator: Any, fixed: list[Row], notes: Notes, options: Options) -> Any:
    model = estimator.model_
    if model.fitted_with.offset and options.offset is None:
        raise ValueError(f"{options.model} was fitted with an offset, so --refit needs --offset")
    if model.fitted_with.weights and options.weight is None:
        raise ValueError(f"{options.model} was fitted with weights, so --refit needs --weight")
    rows = read_new_rows(options.refit, estimator, notes, options, options.target, options.weight)
    return estimator.refit(
        rows.features, rows.target, rows.weights, offset=rows.offset, fixed=fixed
    )


def _scorecard(estimator: Any, card: CardOptions, notes: Notes, options: Options) -> Any:
    new_rows: dict[str, Any] = {}
    if options.data is not None:
        rows = read_new_rows(
            options.data, estimator, notes, options, options.target, options.weight
        )
        new_rows = {
            "X": rows.features,
            "y": rows.target,
            "sample_weight": rows.weights,
            "offset": rows.offset,
        }
    return estimator.scorecard(
        card.points, good=card.good, whole=card.whole, reference=options.reference, **new_rows
    )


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
        against=card.against,
    )


def _picture(estimator: Any, path: Path) -> bytes:
    picture = io.BytesIO()
    estimator.plot().savefig(picture, format=path.suffix.removeprefix(".") or "png")
    return picture.getvalue()
