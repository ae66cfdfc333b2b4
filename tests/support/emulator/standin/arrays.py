"""`cupy.ndarray`: a NumPy array that cannot be mistaken for one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tests.support.emulator.hardware import card
from tests.support.emulator.standin import supported
from tests.support.emulator.standin.context import require_current
from tests.support.emulator.standin.devices import Device
from tests.support.emulator.standin.memory import MemoryPointer, allocate, region_of
from tests.support.emulator.standin.streams import refuse_in_capture, wait

_LAYOUT = frozenset({"dtype", "flags", "itemsize", "nbytes", "ndim", "shape", "size", "strides"})
_DLPACK_CUDA = 2


class ndarray(NDArrayOperatorsMixin):
    __slots__ = ("__weakref__", "_region", "_values")

    def __init__(self, values: np.ndarray) -> None:
        """Adopt a view of device memory, or a new NumPy array that nothing else refers to."""
        if values.dtype.kind not in "biufc":
            raise ValueError(f"Unsupported dtype {values.dtype}")
        self._region = region_of(values) or allocate(values)
        self._values = values

    def __getattr__(self, name: str) -> Any:
        if name in _LAYOUT:
            return getattr(self._values, name)
        if name in supported.METHODS:
            return partial(compute, getattr(np.ndarray, name), self)
        raise AttributeError(f"the stand-in for cupy.ndarray has no {name!r}; add it if CuPy has")

    def __repr__(self) -> str:
        return repr(self._values)

    def __str__(self) -> str:
        return str(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Iterator["ndarray"]:
        return (self[index] for index in range(len(self)))

    def __reduce__(self) -> Any:
        raise TypeError("a pickle that holds a device array would need a GPU to load")

    @property
    def T(self) -> "ndarray":
        return ndarray(self._values.T)

    @property
    def device(self) -> Device:
        return Device(self._region.device_id)

    @property
    def data(self) -> MemoryPointer:
        return MemoryPointer(self._values, self._region)

    def __getitem__(self, index: Any) -> "ndarray":
        parts = _index_parts(index)
        return compute(lambda values, *_: values[_unwrap_index(parts)], self, _on_device(parts))

    def __setitem__(self, index: Any, value: Any) -> None:
        parts = _index_parts(index)
        _require_operands([value])
        _note_operation([self, value, *parts])
        self._values[_unwrap_index(parts)] = _unwrap(value, [])

    def take(self, indices: Any, axis: int | None = None) -> "ndarray":
        if isinstance(indices, np.ndarray):
            card.count("bytes_to_device", indices.nbytes)
            indices = ndarray(indices.copy())
        return compute(np.take, self, indices, axis)

    def fill(self, value: Any) -> None:
        self[...] = value

    def get(self, *, order: str = "C") -> np.ndarray:
        wait()
        card.count("bytes_to_host", self.nbytes)
        return self._values.copy(order)

    def set(self, source: np.ndarray) -> None:
        if (source.shape, source.dtype) != (self.shape, self.dtype) or not self.flags.forc:
            raise ValueError("set needs a contiguous array, and a source of its shape and type")
        _note_operation([self])
        card.count("bytes_to_device", self.nbytes)
        self._values[...] = source

    def item(self) -> Any:
        return self.get().item()

    def tolist(self) -> Any:
        return self.get().tolist()

    def __bool__(self) -> bool:
        return bool(self.get())

    def __int__(self) -> int:
        return int(self.get())

    def __float__(self) -> float:
        return float(self.get())

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        raise TypeError(
            "Implicit conversion to a NumPy array is not allowed. "
            "Please use `.get()` to construct a NumPy array explicitly."
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or ufunc.__name__ not in supported.UFUNCS:
            return NotImplemented
        return call_ufunc(ufunc, *inputs, **options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function in (np.ndim, np.shape, np.size):
            return function(self._values, *arguments[1:], **options)
        if function.__name__ not in supported.FUNCTIONS:
            return NotImplemented
        return call_function(function.__name__, *arguments, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CUDA, self._region.device_id

    def __dlpack__(self, **options: Any) -> "Capsule":
        return Capsule(self)


@dataclass(frozen=True, eq=False)
class Capsule:
    """What `__dlpack__` exports. A mock of another library's tensor may pass it along."""

    array: ndarray


def call_ufunc(ufunc: np.ufunc, *inputs: Any, **options: Any) -> Any:
    _require_operands(inputs)
    if unknown := options.keys() - {"casting", "dtype", "out"}:
        raise TypeError(f"Wrong arguments {unknown}")
    with np.errstate(all="ignore"):  # A GPU raises no floating-point warnings.
        return compute(ufunc, *inputs, **options)


def call_function(name: str, *arguments: Any, **options: Any) -> Any:
    """`cupy.<name>`, for one of the supported functions."""
    for argument in arguments[: 2 if name in supported.TWO_ARRAYS else 1]:
        parts = argument if isinstance(argument, list | tuple) else [argument]
        if not all(isinstance(part, ndarray) for part in parts):
            raise TypeError(f"cupy.{name} needs device arrays, not {argument!r}")
    if name in supported.SYNCHRONISING:
        wait()
    return compute(getattr(np, name), *arguments, **options)


def compute(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Apply a NumPy function to device arrays. Even a scalar result stays on the device."""
    if unknown := options.keys() & supported.NUMPY_ONLY_OPTIONS:
        raise TypeError(f"CuPy has no argument {unknown}")
    inputs: list[ndarray] = []
    keywords = {name: _unwrap(value, inputs) for name, value in options.items()}
    result = function(*_unwrap(arguments, inputs), **keywords)
    outputs = [np.asarray(part) for part in (result if isinstance(result, tuple) else [result])]
    if options.get("out") is not None or not all(map(region_of, outputs)):
        _note_operation(inputs)
    unchanged = {id(array._values): array for array in inputs}
    arrays = [unchanged[id(out)] if id(out) in unchanged else ndarray(out) for out in outputs]
    return tuple(arrays) if isinstance(result, tuple) else arrays[0]


def _note_operation(operands: list[Any]) -> None:
    refuse_in_capture("an array operation")
    for array in _on_device(operands):
        require_current(array._region.device_id, "an array")
    card.count("array_operations")


def _on_device(values: Any) -> list[ndarray]:
    return [value for value in values if isinstance(value, ndarray)]


def _require_operands(values: Any) -> None:
    for value in values:
        if not isinstance(value, ndarray | np.generic | int | float | complex):
            raise TypeError(f"Unsupported type {type(value)}")


def _unwrap(value: Any, found: list[ndarray]) -> Any:
    if isinstance(value, np.ndarray):
        raise TypeError(f"Unsupported type {type(value)}")
    if isinstance(value, list | tuple):
        return tuple(_unwrap(part, found) for part in value)
    if isinstance(value, ndarray):
        found.append(value)
        return value._values
    return value


def _index_parts(index: Any) -> tuple[Any, ...]:
    parts = index if isinstance(index, tuple) else (index,)
    for part in parts:
        if isinstance(part, np.ndarray) and part.dtype.kind not in "iu":
            raise TypeError(f"a host array of {part.dtype} cannot index a device array")
        if isinstance(part, np.ndarray):
            card.count("bytes_to_device", part.nbytes)
        if isinstance(part, ndarray) and part.dtype == np.bool_:
            wait()
    # With an ellipsis, NumPy gives a single element as a view, as CuPy always does.
    return parts if any(part is ... for part in parts) else (*parts, ...)


def _unwrap_index(parts: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(part._values if isinstance(part, ndarray) else part for part in parts)
