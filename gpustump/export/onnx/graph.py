"""The whole graph: each column is binned once, and each term looks its score up by those bins."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustump.export.onnx.bins import (
    number_bins,
    number_category_bins,
    text_bins,
    time_category_bins,
)
from gpustump.export.onnx.builder import Builder, Port
from gpustump.inputs.arrays import Floats, Integers
from gpustump.inputs.schema import Schema
from gpustump.model.additive import AdditiveModel
from gpustump.model.term import Term


def output_names(model: AdditiveModel) -> list[str]:
    """The names that `add_outputs` gives."""
    return ["score", "prediction"] if model.classes is None else ["score", "probabilities", "label"]


def add_outputs(
    graph: Builder, model: AdditiveModel, scores: str, exposure: Port | None
) -> list[Port]:
    """Each output has the shape that the estimator's method of the same meaning returns."""
    if model.n_outputs == 1:
        score = Port(graph.apply("Squeeze", scores, [1], name="score"), np.float64)
    else:
        score = Port(graph.apply("Identity", scores, name="score"), np.float64, (model.n_outputs,))
    if exposure is not None:
        rates, exposures = (
            graph.apply("Exp", score.name),
            graph.apply("Squeeze", exposure.name, [1]),
        )
        return [score, Port(graph.apply("Mul", rates, exposures, name="prediction"), np.float64)]
    if model.classes is None:
        operator = "Exp" if model.link.name == "log" else "Identity"
        return [score, Port(graph.apply(operator, score.name, name="prediction"), np.float64)]

    if model.n_outputs == 1:  # A sigmoid is the softmax of 0 and the score.
        scores = graph.apply("Pad", scores, [0, 1, 0, 0])
    logs = graph.apply("Mul", scores, float(model.link.scale))
    if model.n_outputs > 1 and model.link.name == "sigmoid":
        logs = _log_sigmoid(graph, logs)
    probabilities = graph.apply("Softmax", logs, axis=1, name="probabilities")

    labels = _labels(model)
    winners = graph.apply("ArgMax", scores, axis=1, keepdims=0)
    label = graph.apply("Gather", labels, winners, name="label")
    return [score, Port(probabilities, np.float64, (len(labels),)), Port(label, labels.dtype)]


def _log_sigmoid(graph: Builder, x: str) -> str:
    """min(x, 0) - ln(1 + exp(-|x|)), which cannot overflow."""
    small = graph.apply("Exp", graph.apply("Neg", graph.apply("Abs", x)))
    correction = graph.apply("Log", graph.apply("Add", small, 1.0))
    return graph.apply("Sub", graph.apply("Min", x, 0.0), correction)


def _labels(model: AdditiveModel) -> NDArray[Any]:
    """The classes as booleans, integers or doubles if those hold them exactly, and else as text."""
    if model.classes is not None and model.classes.dtype.kind == "u":
        return model.classes.astype(np.uint64 if model.classes.max() >= 2**63 else np.int64)
    labels = model.labels
    if all(isinstance(label, int | float | np.number | np.bool_) for label in labels):
        numbers = np.array(labels)
        if numbers.dtype.kind in "biuf" and numbers.tolist() == labels:
            return numbers
    texts = [x.decode(errors="backslashreplace") if isinstance(x, bytes) else x for x in labels]
    return np.array([str(text) for text in texts], object)


_UNITS = {"date": "seconds since 1970-01-01 00:00 UTC", "duration": "seconds"}


class _Binned(NamedTuple):
    """A column as bins that are fine enough for every term that reads it."""

    bins: str  # (rows,)
    edges: Floats

    def bins_among(self, edges: Floats) -> Integers:
        """For each of these bins, the bin among a term's own edges that holds it."""
        highest, missing = len(edges), len(edges) + 1
        return np.append(edges.searchsorted(self.edges), [highest, missing])


def to_onnx(model: AdditiveModel) -> Any:
    """An `onnx.ModelProto` with an input for each column that the model uses."""
    schema = model.features.schema
    # A model with no terms still needs one column, to tell it how many rows there are.
    terms = [term.joined() for term in model.terms or [model.term(0)]]
    edges: dict[int, Floats] = {}
    for term in terms:
        for feature, own in zip(term.features, term.edges, strict=True):
            edges[feature] = np.union1d(edges.get(feature, own), own)

    exposure = model.fitted_with.exposure
    features = sorted(edges if exposure is None else {*edges, exposure})
    inputs = _inputs(schema, features, output_names(model))
    graph = Builder(taken={port.name for port in inputs.values()})
    columns = {f: _binned(graph, schema, f, inputs[f], edges[f]) for f in sorted(edges)}
    first, *others = terms
    scores = _term_scores(graph, first, [columns[feature] for feature in first.features])
    scores = graph.apply("Add", model.intercept, scores)
    for term in others:
        axes = [_after(graph, scores, columns[feature]) for feature in term.features]
        scores = graph.apply("Add", scores, _term_scores(graph, term, axes))
    outputs = add_outputs(graph, model, scores, None if exposure is None else inputs[exposure])
    proto = graph.model(list(inputs.values()), outputs)
    if model.fitted_with.offset:
        proto.doc_string = "The model was fitted with an offset, which this graph leaves out."
    return proto


def _inputs(schema: Schema, features: list[int], outputs: Sequence[str]) -> dict[int, Port]:
    """An input is named as its column, unless that name is empty or is an output's."""
    names = schema.names or [f"x{feature}" for feature in range(schema.n_features)]
    inputs = {}
    for feature in features:
        name = names[feature]
        if name in ("", *outputs):
            while name in names:
                name = f"input_{name}"
        categories, unit = schema.categories.get(feature), schema.units.get(feature)
        is_text = categories is not None and categories.holds_text and unit is None
        description = "" if unit is None else _UNITS[unit]
        inputs[feature] = Port(name, object if is_text else np.float64, (1,), description)
    return inputs


def _binned(graph: Builder, schema: Schema, feature: int, port: Port, edges: Floats) -> _Binned:
    values = graph.apply("Squeeze", port.name, [1])
    categories, name = schema.categories.get(feature), schema.name(feature)
    if categories is None:
        return _Binned(number_bins(graph, values, edges), edges)
    if feature in schema.units:
        bins = time_category_bins(graph, values, categories, name, schema.units[feature])
    elif categories.holds_text:
        bins = text_bins(graph, values, categories)
    else:
        bins = number_category_bins(graph, values, categories, name)
    return _Binned(bins, categories.edges())


def _after(graph: Builder, scores: str, column: _Binned) -> _Binned:
    """The same column, made to wait for the sum so far by a reshape that changes nothing.

    A runtime could else look up every term before adding any, and hold them all in memory.
    """
    n_rows = graph.apply("Shape", scores, end=1)
    return _Binned(graph.apply("Reshape", column.bins, n_rows), column.edges)


def _term_scores(graph: Builder, term: Term, axes: list[_Binned]) -> str:
    """(rows, outputs), from the column of each of the term's features."""
    first = axes[0]
    first_bins = first.bins_among(term.edges[0])
    if not term.is_pair:
        return graph.apply("Gather", term.scores[first_bins], first.bins)
    second = axes[1]
    _, n_across, n_outputs = term.scores.shape
    line_starts = graph.apply("GatherElements", first_bins * n_across, first.bins)
    across = graph.apply("GatherElements", second.bins_among(term.edges[1]), second.bins)
    cells = graph.apply("Add", line_starts, across)
    return graph.apply("Gather", term.scores.reshape(-1, n_outputs), cells)
