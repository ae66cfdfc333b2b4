"""The model as an ONNX graph: each column is binned once, and each term looks its score up.

ONNX cannot trim or rewrite text, so a cell that equals no label is matched by regular expressions.
"""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpustump.binning.edges import bins_within
from gpustump.inputs.arrays import Floats
from gpustump.inputs.categories import Categories, meaning, tidy, to_float32
from gpustump.inputs.columns import Label, Unit
from gpustump.inputs.schema import Schema
from gpustump.model.additive import AdditiveModel
from gpustump.model.term import Term
from gpustump.scorecard.recounting import edges_by_feature

_UNITS = {"date": "seconds since 1970-01-01 00:00 UTC", "duration": "seconds"}

# These came with ONNX 1.15, and are the first with regular expressions and keys that are doubles.
_OPSETS = {"": 20, "ai.onnx.ml": 4}

_NO_MATCH = -1

# what `str.strip` removes
_SPACES = "[\t-\r\x1c-\x20\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]*"
_LONGEST_PATTERN = 50_000  # RE2, the engine that ONNX names, limits the size of an expression.


def to_onnx(model: AdditiveModel) -> Any:
    """An `onnx.ModelProto` with an input for each column that the model uses."""
    schema = model.features.schema
    # A model with no terms still needs one column, to tell it how many rows there are.
    terms = [term.joined() for term in model.terms or [model.term(0)]]
    edges = edges_by_feature(terms)

    exposure = model.fitted_with.exposure
    features = sorted(edges if exposure is None else {*edges, exposure})
    inputs = _inputs(schema, features, _output_names(model))
    graph = Builder(taken={port.name for port in inputs.values()})
    columns = {f: _binned(graph, schema, f, inputs[f], edges[f]) for f in sorted(edges)}
    first, *others = terms
    scores = _term_scores(graph, first, [columns[feature] for feature in first.features])
    scores = graph.apply("Add", model.intercept, scores)
    for term in others:
        axes = [_after(graph, scores, columns[feature]) for feature in term.features]
        scores = graph.apply("Add", scores, _term_scores(graph, term, axes))
    outputs = _add_outputs(graph, model, scores, None if exposure is None else inputs[exposure])
    proto = graph.model(list(inputs.values()), outputs)
    if model.fitted_with.offset:
        proto.doc_string = "The model was fitted with an offset, which this graph leaves out."
    return proto


class _Binned(NamedTuple):
    """A column as bins that are fine enough for every term that reads it."""

    bins: str  # (rows,)
    edges: Floats


class Port(NamedTuple):
    """An input or an output of the graph. Its first axis is the rows."""

    name: str
    dtype: Any  # NumPy's; text is `object`
    row_shape: tuple[int, ...] = ()
    description: str = ""


class Builder:
    """Values are known by their names, which are never among those that are `taken`."""

    def __init__(self, taken: Container[str]) -> None:
        try:
            import onnx
        except ImportError as error:
            raise ImportError(
                'to_onnx() needs onnx; install the onnx extra: pip install ".[onnx]"'
            ) from error
        self._onnx = onnx
        self._names = (name for name in map("v{}".format, count()) if name not in taken)
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def apply(self, operator: str, *inputs: Any, name: str | None = None, **attributes: Any) -> str:
        """Add a node, and name its result. An input is a value's name, or else a constant."""
        names = [given if isinstance(given, str) else self._constant(given) for given in inputs]
        name = name or next(self._names)
        self._nodes.append(self._onnx.helper.make_node(operator, names, [name], **attributes))
        return name

    def cast(self, value: str, dtype: Any) -> str:
        """The value in another NumPy type."""
        return self.apply("Cast", value, to=self._element_type(dtype))

    def encode(self, value: str, keys: NDArray[Any], codes: Sequence[int], otherwise: int) -> str:
        """The code of each element that is among the keys. No key may be NaN."""
        as_tensor = self._onnx.numpy_helper.from_array
        return self.apply(
            "LabelEncoder",
            value,
            domain="ai.onnx.ml",
            keys_tensor=as_tensor(keys),
            values_tensor=as_tensor(np.array(codes, np.int64)),
            default_tensor=as_tensor(np.array([otherwise], np.int64)),
        )

    def model(self, inputs: list[Port], outputs: list[Port]) -> Any:
        """The finished `onnx.ModelProto`."""
        helper = self._onnx.helper
        ports = [list(map(self._describe, side)) for side in (inputs, outputs)]
        graph = helper.make_graph(self._nodes, "gpustump", *ports, self._constants)
        opsets = [helper.make_opsetid(domain, version) for domain, version in _OPSETS.items()]
        return helper.make_model(
            graph,
            opset_imports=opsets,
            ir_version=helper.find_min_ir_version_for(opsets),
            producer_name="gpustump",
        )

    def _constant(self, values: Any) -> str:
        name = next(self._names)
        self._constants.append(self._onnx.numpy_helper.from_array(np.asarray(values), name))
        return name

    def _describe(self, port: Port) -> Any:
        return self._onnx.helper.make_tensor_value_info(
            port.name, self._element_type(port.dtype), ["rows", *port.row_shape], port.description
        )

    def _element_type(self, dtype: Any) -> int:
        return self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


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
        return _Binned(_number_bins(graph, values, edges), edges)
    if feature in schema.units:
        bins = _time_category_bins(graph, values, categories, name, schema.units[feature])
    elif categories.holds_text:
        bins = _text_bins(graph, values, categories)
    else:
        bins = _number_category_bins(graph, values, categories, name)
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
    first_bins = bins_within(term.edges[0], first.edges)
    if not term.is_pair:
        return graph.apply("Gather", term.scores[first_bins], first.bins)
    second = axes[1]
    _, n_across, n_outputs = term.scores.shape
    line_starts = graph.apply("GatherElements", first_bins * n_across, first.bins)
    across = graph.apply("GatherElements", bins_within(term.edges[1], second.edges), second.bins)
    cells = graph.apply("Add", line_starts, across)
    return graph.apply("Gather", term.scores.reshape(-1, n_outputs), cells)


def _output_names(model: AdditiveModel) -> list[str]:
    """The names that `_add_outputs` gives."""
    return ["score", "prediction"] if model.classes is None else ["score", "probabilities", "label"]


def _add_outputs(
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


def _bin_of_label(categories: Categories, label: Label) -> int:
    """The bin that the model gives a label, which is the last if it stands for a missing value."""
    found = categories.bin_of(label)
    return categories.n_bins + 1 if found is None else found


def _number_bins(graph: Builder, values: str, edges: Floats) -> str:
    """The number of edges below each value, by binary search, or the last bin for NaN."""
    depth = max(1, len(edges).bit_length())
    padded = np.append(edges, np.full(2**depth - len(edges), np.inf))
    bins = graph.cast(graph.apply("Greater", values, padded[2 ** (depth - 1) - 1]), np.int64)
    # Each pass finds the next binary digit of the bin.
    for digit in reversed(range(depth - 1)):
        step = 2**digit
        middles = graph.apply("GatherElements", padded[step - 1 :: 2 * step], bins)
        is_above = graph.cast(graph.apply("Greater", values, middles), np.int64)
        bins = graph.apply("Add", graph.apply("Add", bins, bins), is_above)
    return graph.apply("Where", graph.apply("IsNaN", values), len(edges) + 1, bins)


def _number_category_bins(
    graph: Builder, values: str, categories: Categories, column: str | int
) -> str:
    """Numbers match a label that they equal, or that differs only by rounding to float32."""
    labels = [float(label) for label in categories.labels]
    bin_of = _bins_by_key(labels, categories, column)
    fractions = [label for label in labels if math.isfinite(label) and not label.is_integer()]
    for rounded in map(to_float32, fractions):
        bin_of.setdefault(rounded, _bin_of_label(categories, rounded))

    singles = [label for label in fractions if to_float32(label) == label]
    if not singles:
        return _encode(graph, values, bin_of, categories, categories.unseen_bin)
    exact = _encode(graph, values, bin_of, categories, _NO_MATCH)
    keys, bins = np.array(singles, np.float32), [bin_of[label] for label in singles]
    near = graph.encode(graph.cast(values, np.float32), keys, bins, categories.unseen_bin)
    return graph.apply("Where", graph.apply("Equal", exact, _NO_MATCH), near, exact)


def _time_category_bins(
    graph: Builder, seconds: str, categories: Categories, column: str | int, unit: Unit
) -> str:
    """Dates and durations match a label to the microsecond."""
    keys = [_microseconds(str(label), unit) for label in categories.labels]
    values = graph.apply("Round", graph.apply("Mul", seconds, 1e6))
    bin_of = _bins_by_key(keys, categories, column)
    return _encode(graph, values, bin_of, categories, categories.unseen_bin)


def _microseconds(label: str, unit: Unit) -> float:
    if unit == "date":
        return float(np.datetime64(label, "us").astype(np.int64))
    return float(round(float(label.removesuffix(" s")) * 1e6))


def _bins_by_key(keys: list[float], categories: Categories, column: str | int) -> dict[float, int]:
    """The bin of each label's key."""
    bin_of: dict[float, int] = {}
    for key, label, own in zip(keys, categories.labels, categories.bins, strict=True):
        if bin_of.setdefault(key, own) != own:
            raise ValueError(
                f"column {column!r} has the category {label!r}, which is too near another for an "
                "ONNX input of doubles to tell apart; convert the column to text before fitting"
            )
    return bin_of


def _encode(
    graph: Builder, values: str, bin_of: dict[float, int], categories: Categories, otherwise: int
) -> str:
    """The bin of each value's key, or the last bin for NaN, which not every runtime can look up."""
    keyed = bin_of or {0.0: otherwise}  # A runtime may refuse an empty table.
    bins = graph.encode(values, np.array(list(keyed)), list(keyed.values()), otherwise)
    return graph.apply("Where", graph.apply("IsNaN", values), categories.n_bins + 1, bins)


def _text_bins(graph: Builder, cells: str, categories: Categories) -> str:
    """The bin of each cell, (rows,). The empty string is missing."""
    bin_of = {str(label): _bin_of_label(categories, str(label)) for label in categories.labels}
    bin_of[""] = categories.n_bins + 1
    bins = graph.encode(cells, np.array(list(bin_of), object), list(bin_of.values()), _NO_MATCH)

    unmatched = graph.apply("NonZero", graph.apply("Equal", bins, _NO_MATCH))
    rows = graph.apply("Squeeze", unmatched, [0])
    respelled = _respelled_bins(graph, graph.apply("Gather", cells, rows), categories)
    return graph.apply("ScatterElements", bins, rows, respelled)


def _respelled_bins(graph: Builder, cells: str, categories: Categories) -> str:
    """One expression for each binary digit of a code does the work of one for each label."""
    patterns = _patterns(categories)
    bins = [categories.unseen_bin, *sorted(set(patterns.values()))]  # by code; 0 means no match
    code_of = {own: code for code, own in enumerate(bins)}
    codes: str | int = 0
    for digit in range((len(bins) - 1).bit_length()):
        chosen = [pattern for pattern, own in patterns.items() if code_of[own] & 2**digit]
        for either in _alternatives(chosen):
            fits = graph.apply("RegexFullMatch", cells, pattern=f"{_SPACES}(?:{either}){_SPACES}")
            codes = graph.apply("Add", codes, graph.apply("Where", fits, 2**digit, 0))
    return graph.apply("Gather", bins, codes)


def _alternatives(patterns: list[str]) -> Iterator[str]:
    """The patterns joined into a few expressions that are not too long."""
    batch: list[str] = []
    length = 0
    for pattern in patterns:
        if batch and length + len(pattern) > _LONGEST_PATTERN:
            yield "|".join(batch)
            batch, length = [], 0
        batch.append(pattern)
        length += len(pattern)
    yield "|".join(batch)


def _patterns(categories: Categories) -> dict[str, int]:
    """Each pattern's bin. No trimmed cell fits two patterns."""
    by_meaning: dict[Label, list[Label]] = defaultdict(list)
    for label in categories.labels:
        by_meaning[meaning(label)].append(label)
    patterns = {"": _bin_of_label(categories, " ")}
    for value, labels in by_meaning.items():
        for spelling in (tidy(str(label)) for label in labels):
            # Labels that mean the same, such as "7" and "07", match only their own spelling.
            pattern = _any_spelling(value) if len(labels) == 1 else _literal(spelling)
            patterns.setdefault(pattern, _bin_of_label(categories, spelling))
    return patterns


def _any_spelling(value: Label) -> str:
    if isinstance(value, int):
        sign = "-?" if value == 0 else "-" if value < 0 else ""
        return rf"{sign}0*{abs(value)}(?:\.0*)?"
    if value in ("true", "false"):
        return "".join(f"[{letter}{letter.upper()}]" for letter in str(value))
    return _literal(str(value))


def _literal(text: str) -> str:
    """The text, with any letter composed or decomposed, and any space a no-break one."""
    parts = []
    for character in text:
        decomposed = unicodedata.normalize("NFD", character)
        if character == " ":
            parts.append(r"[ \xa0]")
        elif decomposed != character:
            parts.append(f"(?:{_escaped(character)}|{_escaped(decomposed)})")
        else:
            parts.append(_escaped(character))
    return "".join(parts)


def _escaped(text: str) -> str:
    """Only ASCII has special characters, and every engine reads an escape of two digits."""
    return "".join(rf"\x{ord(c):02x}" if c.isascii() and not c.isalnum() else c for c in text)
