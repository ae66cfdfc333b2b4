"""Collecting a graph's nodes and constants. Only this module imports onnx, and only when used."""

from collections.abc import Container, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# These came with ONNX 1.15, and are the first with regular expressions and keys that are doubles.
_OPSETS = {"": 20, "ai.onnx.ml": 4}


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
