"""One row's contributions, as a walk from the average score to its own."""

import datetime
import math
from typing import Any

import numpy as np

from gpustump.inputs.arrays import Floats, to_host
from gpustump.inputs.source import open_source
from gpustump.model.additive import AdditiveModel
from gpustump.model.features import Features
from gpustump.model.words import ColumnWords, figure_of
from gpustump.report.canvas import COLOURS, PLAIN, label_with_factors, new_figure, short, tidy
from gpustump.report.plots import find_outputs
from gpustump.scorecard.reasons import contributions
from gpustump.scoring import Scorer

_MOST_BARS = 10


def draw_waterfall(
    model: AdditiveModel, scorer: Scorer, X: Any, terms: list[int] | None, classes: Any
) -> Any:
    """Draw the contributions of the one row of X.

    By default the largest get a bar each, for the output with the highest score.
    """
    cells, parts = _read_row(model, scorer, X)
    scores = model.intercept + parts.sum(axis=0)
    output, *others = [int(scores.argmax())] if classes is None else find_outputs(model, classes)
    if others:
        raise ValueError("contributions are drawn for one class at a time; pass one label")
    start, score = model.intercept[output], scores[output]
    own = parts[:, output]
    if terms is None:
        largest = np.argsort(-np.abs(own), kind="stable")[: np.count_nonzero(own)]
        terms = largest[:_MOST_BARS].tolist()
    names = [_describe_term(model, number, cells) for number in terms]
    sizes, rest = own[terms], np.delete(own, terms)
    if n_rest := np.count_nonzero(rest):
        noun = "term" if model.pairs else "feature"
        names.append(f"{n_rest:,} other {noun}{'s' * (int(n_rest) > 1)}")
        sizes = np.append(sizes, rest.sum())

    title, axis_name = _titles(model, scores, output)
    if model.exposure_name is not None:
        title += f" for each unit of {short(repr(model.exposure_name))}"
    if model.fitted_with.offset:
        title += ", without the offset"
    figure = new_figure(8.0, 1.9 + 0.34 * len(sizes), title)
    axes = figure.subplots()
    tidy(axes)
    axes.use_sticky_edges = False
    axes.margins(x=0.18)
    colours = [COLOURS[int(size < 0)] for size in sizes]
    bars = axes.barh(range(len(sizes)), sizes, left=start + sizes.cumsum() - sizes, color=colours)
    backing = {"color": "white", "pad": 0.5}
    axes.bar_label(bars, [_step(model, x) for x in sizes], padding=4, size="small", bbox=backing)
    axes.set_yticks(range(len(names)), names, **PLAIN)
    axes.invert_yaxis()
    axes.set_xlabel(axis_name, **PLAIN)
    average, this_row = f"average, {_level(model, start)}", f"this row, {_level(model, score)}"
    axes.axvline(start, color="grey", linestyle=":", zorder=0, label=average)
    axes.axvline(score, color="black", linewidth=1, zorder=0, label=this_row)
    if model.link.name == "log":
        label_with_factors(axes.xaxis)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure


def _read_row(model: AdditiveModel, scorer: Scorer, X: Any) -> tuple[Floats, Floats]:
    """The row as numbers, and its contributions, (terms, outputs)."""
    source, schema = open_source(X), model.features.schema
    if source.n_rows != 1:
        raise ValueError(f"X has {source.n_rows:,} rows; pass one, such as X[i : i + 1]")
    parts = to_host(contributions(model, scorer, X))[0]
    table, columns = schema.encode(source, np.arange(schema.n_features), scorer.estimator)
    return to_host(table.block(slice(0, 1)))[0, columns], parts


def _titles(model: AdditiveModel, scores: Floats, output: int) -> tuple[str, str]:
    """The figure's title, and the name of its axis."""
    if model.classes is None:
        return f"The prediction is {_level(model, scores[0])}", "prediction"
    label = short(repr(model.output_labels[output]))
    chance = model.link.probabilities(scores[None])[0, output - len(scores)]
    title = f"Score {scores[output]:+.3f}: the probability of {label} is {chance:.1%}"
    return title, f"score (a high score means {label})"


def _level(model: AdditiveModel, score: float) -> str:
    """A whole score, or for a model of numbers its prediction."""
    if model.classes is not None:
        return f"{score:+.3f}"
    return figure_of(float(model.link.predictions(np.array([[score]]))[0]))


def _step(model: AdditiveModel, size: float) -> str:
    if model.link.name == "log":
        return f"\N{MULTIPLICATION SIGN}{figure_of(np.exp(size))}"
    return figure_of(size, sign="+") if model.classes is None else f"{size:+.3f}"


def _describe_term(model: AdditiveModel, number: int, cells: Floats) -> str:
    features = model.term(number).features
    parts = [_describe(model.features, feature, float(cells[feature])) for feature in features]
    return " & ".join(short(part, 50 if len(parts) == 1 else 28) for part in parts)


def _describe(features: Features, feature: int, cell: float) -> str:
    schema = features.schema
    words = ColumnWords.of(features, feature)
    if math.isnan(cell):
        return words.condition(np.array([words.missing_bin]))
    if feature in schema.categories:
        bins = np.array([int(cell)])
        if words.labels_are_hidden or words.labels(bins):
            return words.condition(bins)
        return f"{words.name} is a {'rare' if words.n_pooled(bins) else 'new'} category"
    value = f"{cell:.{6 if abs(cell) < 1e5 else 12}g}"
    if (unit := schema.units.get(feature)) == "date":
        value = str(np.datetime64(round(cell), "s")).removesuffix("T00:00:00").replace("T", " ")
    elif unit == "duration":
        value = str(datetime.timedelta(seconds=cell))
    return f"{words.name} = {value}"
