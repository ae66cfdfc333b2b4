"""The whole graph."""

from typing import Any

from gpustump.model.additive import AdditiveModel


def to_onnx(model: AdditiveModel) -> Any:
    """An `onnx.ModelProto`."""
    raise NotImplementedError
