"""Which picture a call to `plot` asks for, and of which outputs."""

from typing import Any

import numpy as np

from gpustump.data.arrays import to_host
from gpustump.data.labels import scored_classes
from gpustump.data.source import open_source
from gpustump.explain.contributions import contributions
from gpustump.explain.plot.canvas import COLOURS
from gpustump.explain.plot.waterfall import draw_waterfall
from gpustump.model.additive import AdditiveModel
from gpustump.model.scoring import Scorer

_MOST_CLASSES_DRAWN = len(COLOURS)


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


def plot_row(
    model: AdditiveModel, scorer: Scorer, X: Any, terms: list[int] | None, classes: Any
) -> Any:
    """Draw the contributions of the one row of X."""
    source, schema = open_source(X), model.features.schema
    if source.n_rows != 1:
        raise ValueError(f"X has {source.n_rows:,} rows; pass one, such as X[i : i + 1]")
    output = None
    if classes is not None:
        output, *others = find_outputs(model, classes)
        if others:
            raise ValueError("contributions are drawn for one class at a time; pass one label")
    parts = to_host(contributions(model, scorer, X))[0]
    table, columns = schema.encode(source, np.arange(schema.n_features), scorer.estimator)
    cells = to_host(table.block(slice(0, 1)))[0, columns]
    return draw_waterfall(model, cells, parts, terms, output)
