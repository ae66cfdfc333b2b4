"""From scores of shape (rows, outputs) to the graph's outputs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.export.onnx.builder import Builder, Port
from gpustump.model.additive import AdditiveModel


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
