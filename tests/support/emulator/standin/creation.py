"""New device arrays, and copies to and from the host."""

from typing import Any

import numpy as np

from tests.support.emulator.hardware import card
from tests.support.emulator.standin.arrays import Capsule, ndarray
from tests.support.emulator.standin.context import require_current
from tests.support.emulator.standin.devices import Device
from tests.support.emulator.standin.memory import POISON
from tests.support.emulator.standin.streams import default_stream, get_current_stream


def empty(shape: Any, dtype: Any = float, order: str = "C") -> ndarray:
    values = np.empty(shape, dtype, order)
    values.ravel("K").view(np.uint8).fill(POISON)
    return ndarray(values)


def empty_like(prototype: ndarray, dtype: Any = None) -> ndarray:
    return empty(prototype.shape, prototype.dtype if dtype is None else dtype)


def zeros(shape: Any, dtype: Any = float, order: str = "C") -> ndarray:
    return _filled(np.zeros(shape, dtype, order))


def ones(shape: Any, dtype: Any = float, order: str = "C") -> ndarray:
    return _filled(np.ones(shape, dtype, order))


def full(shape: Any, fill_value: Any, dtype: Any = None) -> ndarray:
    return _filled(np.full(shape, fill_value, dtype))


def arange(*bounds: Any, dtype: Any = None) -> ndarray:
    return _filled(np.arange(*bounds, dtype=dtype))


def array(data: Any, dtype: Any = None, order: str | None = "K") -> ndarray:
    values = data._values if isinstance(data, ndarray) else data
    if isinstance(data, ndarray):  # CuPy would copy from another device without waiting for it.
        require_current(data.device.id, "an array")
    else:
        card.count("bytes_to_device", np.asarray(values, dtype).nbytes)
    if order in (None, "K", "A"):
        order = "F" if isinstance(values, np.ndarray) and values.flags.fnc else "C"
    return _filled(np.array(values, dtype, order=order))


def asarray(data: Any, dtype: Any = None, order: str | None = None) -> ndarray:
    if isinstance(data, ndarray):
        require_current(data.device.id, "an array")
        return data.astype(data.dtype if dtype is None else dtype, order or "K", copy=False)
    return array(data, dtype, order)


def asnumpy(data: Any) -> np.ndarray:
    return data.get() if isinstance(data, ndarray) else np.asarray(data)


def from_dlpack(tensor: Any) -> ndarray:
    """A view of the tensor, on its own device. DLPack calls the legacy default stream 1."""
    if isinstance(tensor, Capsule):
        return tensor.array[...]
    with Device(tensor.__dlpack_device__()[1]):
        stream = get_current_stream().ptr or default_stream().ptr or 1
        return tensor.__dlpack__(stream=stream).array[...]


def _filled(values: np.ndarray) -> ndarray:
    card.count("array_operations")
    return ndarray(values)
