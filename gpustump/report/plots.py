"""Which picture a call to `plot` asks for, and those of errors, calibration and one row's score."""

import datetime
import math
from typing import Any

import numpy as np

from gpustump.inputs.arrays import Floats, to_host
from gpustump.inputs.labels import scored_classes
from gpustump.inputs.source import open_source
from gpustump.model.additive import AdditiveModel
from gpustump.model.features import Features
from gpustump.model.history import History
from gpustump.model.words import ColumnWords, figure_of
from gpustump.report.canvas import (
    COLOURS,
    PLAIN,
    add_legend,
    label_with_factors,
    new_figure,
    short,
    tidy,
)
from gpustump.scorecard.monitoring import NewRows
from gpustump.scorecard.reasons import contributions
from gpustump.scoring import Scorer

_GROUPS = 10

_MOST_CLASSES_DRAWN = len(COLOURS)


_MOST_BARS = 10


def check_plot_arguments(kind: Any, **arguments: Any) -> None:
    """Raise unless this kind of plot takes just the arguments that are not None."""
    given = {name for name, value in arguments.items() if value is not None}
    allowed: dict[str, list[set[str]]] = {
        "steps": [set(), {"features"}],
        "error": [set(), {"X", "y"}],
        "contributions": [{"X"}, {"X", "features"}],
        "calibration": [{"X", "y", *(given & {"sample_weight", "offset"})}],
    }
    if not isinstance(kind, str) or given not in allowed.get(kind, []):
        raise ValueError(
            "call plot(), plot(features=[...]), plot('error'), plot('error', X, y), "
            "plot('contributions', row) or plot('calibration', X, y)"
        )


def find_outputs(model: AdditiveModel, classes: Any) -> list[int]:
    """The outputs of the classes that a user lists. None means those of the largest classes."""
    known = model.output_labels
    if model.classes is None and classes is not None:
        raise ValueError("this model predicts a number, so it has no classes to pick")
    if classes is None:
        class_sizes = model.features.class_sizes
        sizes = class_sizes[scored_classes(len(class_sizes))]
        return sorted(np.argsort(-sizes, kind="stable")[:_MOST_CLASSES_DRAWN].tolist())
    labels = list(classes) if np.ndim(classes) else [classes]
    if not 0 < len(labels) <= _MOST_CLASSES_DRAWN or any(x not in known for x in labels):
        raise ValueError(
            f"classes must be 1 to {_MOST_CLASSES_DRAWN} of the classes that have a score, "
            f"{known[:30]}; got {classes!r}"
        )
    return [known.index(label) for label in labels]


def draw_errors(
    model: AdditiveModel, history: History, outputs: list[int], staged_errors: list[float] | None
) -> Any:
    """Each stump's weighted error and, if it was measured on some rows, the model's error."""
    n_panels = 1 if staged_errors is None else 2
    figure = new_figure(1.6 + 4.8 * n_panels, 3.8, "Error by round")
    panels = figure.subplots(1, n_panels, squeeze=False, sharex=True)[0]
    if staged_errors is not None:
        _draw_line(panels[0], staged_errors, "black")
        panels[0].set_title("The model so far, on the rows given", size="medium")
        panels[0].set_ylabel("share of rows misclassified")

    axes = panels[-1]
    handles = [
        _draw_line(axes, [stump.error for stump in history.stumps[output]], colour)
        for output, colour in zip(outputs, COLOURS, strict=False)
    ]
    axes.axhline(0.5, color="grey", linestyle=":", linewidth=1)
    axes.set_title("Each round's stump, in training (0.5 is chance)", size="medium")
    axes.set_ylabel("weighted error")
    if model.n_outputs > 1:
        add_legend(figure, handles, [short(repr(model.output_labels[b])) for b in outputs])
    return figure


def _draw_line(axes: Any, errors: list[float], colour: str) -> Any:
    tidy(axes)
    axes.set_xlabel("round")
    axes.locator_params("x", integer=True, min_n_ticks=1)
    marker = "." if len(errors) <= 50 else None
    return axes.plot(np.arange(1, len(errors) + 1), errors, color=colour, marker=marker)[0]


def draw_calibration(model: AdditiveModel, rows: NewRows, outputs: list[int]) -> Any:
    """For each output, a point for each tenth of the rows, from the lowest prediction up.

    Rows with an exposure give rates, and tenths of that exposure.
    """
    assert rows.actual is not None
    actual, weights = rows.actual, rows.weights
    outcome, parts = "mean outcome", "tenths of the rows"
    if rows.exposures is not None:
        actual, weights = actual / rows.exposures[:, None], weights * rows.exposures
        outcome, parts = "outcome per unit of exposure", "tenths of the exposure"
    labels = [short(repr(model.output_labels[output])) for output in outputs]
    title = "Predicted against actual"
    if len(outputs) == 1:
        means = (np.average(x[:, outputs[0]], weights=weights) for x in (rows.predicted, actual))
        title = "Predicted {} against actual {} overall".format(*map(figure_of, means))
    figure = new_figure(6.4, 5.2, title)
    axes = figure.subplots()
    tidy(axes)
    handles = []
    for output, colour in zip(outputs, COLOURS, strict=False):
        points = _by_tenth(rows.predicted[:, output], actual[:, output], weights)
        handles.append(axes.errorbar(*points, color=colour, marker="o", elinewidth=0.8))
    low, high = np.sort([*axes.get_xlim(), *axes.get_ylim()])[[0, -1]]
    axes.set(xlim=(low, high), ylim=(low, high))
    handles += axes.plot([low, high], [low, high], color="grey", linestyle=":", zorder=0)

    if model.classes is not None:
        outcome = f"share of {labels[0] if len(labels) == 1 else 'the class'}"
    axes.set_xlabel(f"predicted {outcome}", **PLAIN)
    axes.set_ylabel(f"actual {outcome}, \N{PLUS-MINUS SIGN}2 standard errors", **PLAIN)
    add_legend(figure, handles, [*(labels if len(labels) > 1 else [parts]), "ideal"])
    return figure


def _by_tenth(predicted: Floats, actual: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Each group's mean prediction and outcome, and two standard errors of that outcome.

    Rows with the same prediction stay together, so there may be fewer than ten groups.
    """
    order = np.argsort(predicted)
    shares = weights[order].cumsum() / weights.sum()
    # The allowance keeps rounding from pushing a cut past a row that completes a tenth exactly.
    cuts = predicted[order[shares.searchsorted(np.arange(1, _GROUPS) / _GROUPS - 1e-12)]]
    groups = cuts.searchsorted(predicted)
    sizes = np.bincount(groups, weights)
    shares_of_group = weights / np.where(sizes > 0, sizes, 1)[groups]
    mean_predicted: Any = np.bincount(groups, shares_of_group * predicted)
    mean_actual: Any = np.bincount(groups, shares_of_group * actual)
    variances = np.bincount(groups, (shares_of_group * (actual - mean_actual[groups])) ** 2)
    has_rows = sizes > 0
    return mean_predicted[has_rows], mean_actual[has_rows], 2 * np.sqrt(variances[has_rows])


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
