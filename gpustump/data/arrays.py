"""Arrays that may live on the host or on a GPU."""

import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = Any
"""A NumPy array or a CuPy array."""

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]
Bytes: TypeAlias = NDArray[np.uint8]
Flags: TypeAlias = NDArray[np.bool_]

_DLPACK_CUDA_DEVICES = (2, 13)  # kDLCUDA, kDLCUDAManaged


def on_gpu(data: object) -> bool:
    """Whether `data` is a CuPy, PyTorch or JAX array in a GPU's memory."""
    locate = getattr(type(data), "__dlpack_device__", None)
    return locate is not None and locate(data)[0] in _DLPACK_CUDA_DEVICES


def namespace(array: Array) -> Any:
    """The module, numpy or cupy, that makes arrays like this one."""
    return np if isinstance(array, np.ndarray) else sys.modules["cupy"]


def as_array(data: Any) -> Array:
    """View any library's array as a NumPy or CuPy array, leaving it where it lives."""
    if hasattr(type(data), "detach"):  # PyTorch exports no tensor that tracks gradients.
        data = data.detach()
        if data.is_floating_point() and data.element_size() < 4:  # NumPy has no bfloat16.
            data = data.float()
    if not on_gpu(data):
        return np.asarray(data)
    try:
        import cupy
    except ImportError as error:
        raise RuntimeError(
            "the input is on a GPU but CuPy is not installed; install gpustump's cuda12 or "
            "cuda13 extra, or move the input to the host"
        ) from error
    # Unlike cupy.asarray, DLPack waits for the stream that is producing the data.
    return data if isinstance(data, cupy.ndarray) else cupy.from_dlpack(data)


def to_host(array: Array) -> NDArray[Any]:
    """The array as NumPy, copied only if it is on a GPU."""
    return array if isinstance(array, np.ndarray) else array.get()


def starts_of(lengths: Any) -> Integers:
    """Where each of some consecutive runs starts, followed by where the last one stops."""
    return np.concatenate(([0], np.cumsum(lengths, dtype=np.int64)))
