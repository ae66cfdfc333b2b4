"""Compiling kernels for the current device, and sending arrays and tables to it."""

from collections.abc import Callable
from functools import cache
from queue import SimpleQueue
from typing import Any

import cupy
import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpustump.backends.cupy.kernels import OPTIONS, KernelSource
from gpustump.backends.threads import Threads
from gpustump.inputs.arrays import Array
from gpustump.inputs.table import Table

_HOST_BLOCK_BYTES = 4 << 20
_DEVICE_BLOCK_BYTES = 512 << 20
_MOST_PINNED_BYTES = 32 << 20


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


class _Lane:
    """A stream with a buffer at each end of the bus."""

    def __init__(self, n_bytes: int) -> None:
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self._host = pinned(n_bytes, np.uint8)
        self._device = cupy.empty(n_bytes, np.uint8)

    def upload(self, block: Array) -> Array:
        """Start copying the block to the device, keeping its row or column order."""
        if abs(block.strides[0]) < abs(block.strides[1]):
            return self.upload(block.T).T
        self._host[: block.nbytes].view(block.dtype).reshape(block.shape)[...] = block
        self._device.data.copy_from_host_async(self._host.ctypes.data, block.nbytes, self.stream)
        return self._device[: block.nbytes].view(block.dtype).reshape(block.shape)


def for_each_block(table: Table, threads: Threads, launch: Callable[[slice, Array], None]) -> None:
    """Call `launch(rows, block)` with every block of the table on the device.

    Host rows travel down several lanes, so one block is copied to pinned memory while another
    crosses the bus and a third is in the kernel.
    """
    if table.device is not None:
        for rows in table.slices(_DEVICE_BLOCK_BYTES // table.dtype.itemsize):
            launch(rows, table.block(rows))
        return

    slices = table.slices(_HOST_BLOCK_BYTES // table.dtype.itemsize)
    lane_bytes = slices[0].stop * max(1, table.n_features) * table.dtype.itemsize
    n_lanes = max(1, min(_MOST_PINNED_BYTES // lane_bytes, threads.count, len(slices)))
    idle: SimpleQueue[_Lane] = SimpleQueue()
    for _ in range(n_lanes):
        idle.put(_Lane(lane_bytes))
    device_id = cupy.cuda.Device().id
    cupy.cuda.get_current_stream().synchronize()  # The lanes must see what it has prepared.

    def send(rows: slice) -> None:
        lane = idle.get()
        try:
            cupy.cuda.Device(device_id).use()  # Leaving a `with` would start device 0.
            with lane.stream:
                launch(rows, lane.upload(table.block(rows)))
        finally:
            lane.stream.synchronize()
            idle.put(lane)

    threads.map(send, slices, n_lanes)
