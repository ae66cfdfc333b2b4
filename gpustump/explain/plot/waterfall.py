"""One row's contributions, as a walk from the average score to its own."""

import datetime
import math
from typing import Any

import numpy as np

from gpustump.data.arrays import Floats
from gpustump.explain.plot.canvas import COLOURS, PLAIN, new_figure, short, tidy
from gpustump.explain.words import ColumnWords
from gpustump.model.additive import AdditiveModel
from gpustump.model.features import Features

_MOST_BARS = 10


def draw_waterfall(
    model: AdditiveModel,
    cells: Floats,
    contributions: Floats,
    features: list[int] | None,
    output: int | None,
) -> Any:
    """Draw a row's `contributions`, (features, outputs); `cells` is the row as numbers.

    By default the largest get a bar each, for the output with the highest score.
    """
    scores = model.intercept + contributions.sum(axis=0)
    output = int(scores.argmax()) if output is None else output
    start, score = model.intercept[output], scores[output]
    own = contributions[:, output]
    if features is None:
        largest = np.argsort(-np.abs(own), kind="stable")[: np.count_nonzero(own)]
        features = largest[:_MOST_BARS].tolist()
    names = [short(_describe(model.features, f, float(cells[f])), 50) for f in features]
    sizes, rest = own[features], np.delete(own, features)
    if n_rest := np.count_nonzero(rest):
        names.append(f"{n_rest:,} other feature{'s' * (int(n_rest) > 1)}")
        sizes = np.append(sizes, rest.sum())

    label = short(repr(model.output_labels[output]))
    chance = model.link.probabilities(scores[None])[0, output - len(scores)]
    title = f"Score {score:+.3f}: the probability of {label} is {chance:.1%}"
    figure = new_figure(8.0, 1.9 + 0.34 * len(sizes), title)
    axes = figure.subplots()
    tidy(axes)
    axes.use_sticky_edges = False
    axes.margins(x=0.18)
    colours = [COLOURS[int(size < 0)] for size in sizes]
    bars = axes.barh(range(len(sizes)), sizes, left=start + sizes.cumsum() - sizes, color=colours)
    backing = {"color": "white", "pad": 0.5}
    axes.bar_label(bars, [f"{x:+.3f}" for x in sizes], padding=4, size="small", bbox=backing)
    axes.set_yticks(range(len(names)), names, **PLAIN)
    axes.invert_yaxis()
    axes.set_xlabel(f"score (a high score means {label})", **PLAIN)
    axes.axvline(start, color="grey", linestyle=":", zorder=0, label=f"average, {start:+.3f}")
    axes.axvline(score, color="black", linewidth=1, zorder=0, label=f"this row, {score:+.3f}")
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure


def _describe(features: Features, feature: int, cell: float) -> str:
    schema = features.schema
    words = ColumnWords(schema, feature, features.edges[feature])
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
