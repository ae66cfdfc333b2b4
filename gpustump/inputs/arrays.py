"""Working on an array where it lives, which need not be the current GPU."""

import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = Any
"""A NumPy array or a CuPy array."""

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]
Bytes: TypeAlias = NDArray[np.uint8]
Flags: TypeAlias = NDArray[np.bool_]

ParallelMap: TypeAlias = Callable[[Callable[[Any], Any], Iterable[Any]], list[Any]]
"""Applies a function to every item, perhaps on several threads, and keeps their order."""

_DLPACK_CUDA_DEVICES = (2, 13)  # kDLCUDA, kDLCUDAManaged
_LEGACY_STREAM = 1  # DLPack's numbers for CUDA's two default streams
_PER_THREAD_STREAM = 2
_USER_DEFINED = 2  # as dtype.isbuiltin


def on_gpu(data: object) -> bool:
    """Whether `data` is a CuPy, PyTorch or JAX array in a GPU's memory."""
    locate = getattr(type(data), "__dlpack_device__", None)
    try:
        return locate is not None and locate(data)[0] in _DLPACK_CUDA_DEVICES
    except (TypeError, BufferError):  # DLPack cannot describe Arrow's text, or sharded arrays.
        return False


def is_dask(data: object) -> bool:
    """Whether `data` is a Dask collection. Asking does not import Dask."""
    return type(data).__module__.startswith("dask") and hasattr(data, "__dask_graph__")


def namespace(array: Array) -> Any:
    """The module, numpy or cupy, that makes arrays like this one."""
    return np if isinstance(array, np.ndarray) else sys.modules["cupy"]


def as_array(data: Any) -> Array:
    """View any library's array as a NumPy or CuPy array, leaving it where it lives.

    Masked cells become missing. Types that NumPy lacks, such as bfloat16, become float32.
    """
    if isinstance(data, np.ma.MaskedArray):
        return _unmasked(data)
    if hasattr(type(data), "detach"):  # PyTorch exports no tensor that tracks gradients.
        data = data.detach()
        if data.is_floating_point() and data.element_size() < 4 and not _is_half(data):
            data = data.float()
    elif getattr(getattr(data, "dtype", None), "isbuiltin", None) == _USER_DEFINED:
        data = data if data.dtype.kind == "T" else data.astype(np.float32)
    if not on_gpu(data):
        return np.asarray(data)
    try:
        import cupy
    except ImportError as error:
        raise RuntimeError(
            "the input is on a GPU but CuPy is not installed; install gpustump's cuda12 or "
            "cuda13 extra, or move the input to the host"
        ) from error
    return data if isinstance(data, cupy.ndarray) else _from_dlpack(cupy, data)


def _from_dlpack(cupy: Any, tensor: Any) -> Array:
    """Unlike cupy.asarray, DLPack waits for the stream that is producing the data."""
    _, device_id = tensor.__dlpack_device__()
    with cupy.cuda.Device(device_id):
        try:
            return cupy.from_dlpack(tensor)
        except BufferError:
            # With CUPY_CUDA_PER_THREAD_DEFAULT_STREAM=1, CuPy takes the null stream (0) to mean
            # the per-thread one too.
            if cupy.cuda.get_current_stream().ptr not in (0, _PER_THREAD_STREAM):
                raise
        # PyTorch refuses the per-thread stream. CUDA makes that stream wait for the legacy one,
        # so data that is ready on the legacy stream is ready on both.
        return cupy.from_dlpack(tensor.__dlpack__(stream=_LEGACY_STREAM))


def _is_half(tensor: Any) -> bool:
    return str(tensor.dtype) == "torch.float16"


def _unmasked(array: "np.ma.MaskedArray[Any, Any]") -> NDArray[Any]:
    if not np.ma.is_masked(array):
        return np.asarray(array.data)
    gap = np.array(None, array.dtype if array.dtype.kind in "fMm" else object)  # NaN, NaT or None
    return np.where(array.mask, gap, array.data)


def to_host(array: Array) -> NDArray[Any]:
    """The array as NumPy, copied only if it is on a GPU."""
    return array if isinstance(array, np.ndarray) else array.get()


def moved(array: Array, xp: Any) -> Array:
    """The array on the host if `xp` is numpy, or else on the current GPU. None stays None."""
    if array is None:
        return None
    if xp is np:
        return to_host(array)
    if not isinstance(array, np.ndarray) and array.device.id == xp.cuda.Device().id:
        return xp.asarray(array, order="C")
    copy = xp.empty(array.shape, array.dtype)  # `asarray` would keep a pinned copy in its pool.
    if array.size:  # A direct copy from another GPU would not wait for that GPU's kernels.
        copy.set(np.asarray(to_host(array), order="C"))
    return copy


def as_float64(array: Array) -> Array:
    """The same numbers as float64. CuPy's own cast flushes float32's subnormals to zero."""
    if isinstance(array, np.ndarray) or array.dtype != np.float32:
        return array.astype(np.float64, copy=False)
    bits = array.view(np.int32)
    subnormal = (bits & 0x007FFFFF).astype(np.float64) * np.where(bits < 0, -(2.0**-149), 2.0**-149)
    return np.where(bits & 0x7F800000 == 0, subnormal, array.astype(np.float64))


def starts_of(lengths: Any) -> Integers:
    """Where each of some consecutive runs starts, followed by where the last one stops."""
    stops = np.cumsum(lengths, dtype=np.int64)
    return np.concatenate((namespace(stops).zeros(1, np.int64), stops))


def in_turn(work: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """The `ParallelMap` that uses only the calling thread."""
    return [work(item) for item in items]


def device_of(array: Array) -> AbstractContextManager[object]:
    """A context in which new arrays are made beside this one."""
    return nullcontext() if isinstance(array, np.ndarray) else array.device
