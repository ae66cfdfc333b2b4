"""Compiled kernels and pinned memory on the current device."""

from functools import cache
from typing import Any

import cupy
import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpustump.backends.cupy.kernels import OPTIONS, KernelSource
from gpustump.inputs.arrays import Array


def kernel(source: KernelSource, name: str) -> Any:
    """One of a source's kernels, compiled for the current device on first use."""
    return _kernel(source, name, cupy.cuda.Device().id)


@cache
def _kernel(source: KernelSource, name: str, device_id: int) -> Any:
    return cupy.RawModule(code=source.code(), options=OPTIONS).get_function(name)


def device_attribute(name: str) -> int:
    """A limit of the current device, such as "MultiProcessorCount"."""
    return _attributes(cupy.cuda.Device().id)[name]


@cache
def _attributes(device_id: int) -> dict[str, int]:
    return cupy.cuda.Device(device_id).attributes


def pinned(count: int, dtype: DTypeLike) -> NDArray[Any]:
    """A host array that the device can copy from, or write to, on its own."""
    memory = cupy.cuda.alloc_pinned_memory(count * np.dtype(dtype).itemsize)
    return np.frombuffer(memory, dtype, count)


def to_device(array: NDArray[Any]) -> Array:
    """A C-ordered copy on the device. `cupy.asarray` would also keep a pinned copy in its pool."""
    copy = cupy.empty(array.shape, array.dtype)
    if array.size:
        copy.set(np.ascontiguousarray(array))
    return copy


def upload_together(*arrays: NDArray[Any]) -> list[Array]:
    """Flat copies on the device, made in one transfer. All items must be of the same size."""
    word = f"i{arrays[0].itemsize}"
    words = to_device(np.concatenate([array.ravel().view(word) for array in arrays]))
    copies, start = [], 0
    for array in arrays:
        copies.append(words[start : start + array.size].view(array.dtype))
        start += array.size
    return copies


def address(array: NDArray[Any]) -> np.uint64:
    """A pinned array as a kernel argument."""
    return np.uint64(array.ctypes.data)
