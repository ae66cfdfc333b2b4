"""Device memory, its pool, and pinned host memory."""

import ctypes
import weakref
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tests.support.emulator.hardware import DEFAULT_MEMORY, card
from tests.support.emulator.standin.context import CUDARuntimeError, current_device
from tests.support.emulator.standin.streams import (
    Stream,
    get_current_stream,
    refuse_in_capture,
    submit,
)

POISON = 0xA5
_POOL_UNIT = 512


class OutOfMemoryError(MemoryError):
    pass


@dataclass(frozen=True)
class Region:
    """The addresses of one allocation. Like a pointer, it does not keep them allocated."""

    start: int
    stop: int
    device_id: int | None  # None for pinned memory
    owner: weakref.ref


_regions: dict[int, Region] = {}  # by the id of the NumPy array that owns the bytes


def _register(owner: np.ndarray, device_id: int | None, pooled_size: int = 0) -> Region:
    key = id(owner)

    def release(_: weakref.ref) -> None:
        with card.lock:
            del _regions[key]
            if device_id is not None:
                card.live_bytes[device_id] -= pooled_size
                card.pooled_bytes[device_id] += pooled_size

    start = owner.ctypes.data
    _regions[key] = Region(start, start + owner.nbytes, device_id, weakref.ref(owner, release))
    return _regions[key]


def owner_of(values: np.ndarray) -> np.ndarray:
    while values.base is not None:
        values = values.base
    return values


def region_of(values: np.ndarray) -> Region | None:
    """The allocation that this is a view of, if any."""
    return _regions.get(id(owner_of(values)))


def region_at(address: int) -> Region | None:
    regions = _regions.copy().values()
    return next((region for region in regions if region.start <= address < region.stop), None)


def allocate(values: np.ndarray) -> Region:
    """Charge a new NumPy array to the current device, from the pool first."""
    refuse_in_capture("allocation")
    owner, device_id = owner_of(values), current_device()
    size = -(-owner.nbytes // _POOL_UNIT) * _POOL_UNIT
    with card.lock:
        live = card.live_bytes[device_id]
        if size and live + size > card.memory_limit:
            card.pooled_bytes[device_id] = 0
            raise OutOfMemoryError(
                f"Out of memory allocating {size:,} bytes (allocated so far: {live:,} bytes)."
            )
        card.pooled_bytes[device_id] -= min(size, card.pooled_bytes[device_id])
        card.live_bytes[device_id] += size
        card.allocations += 1
        return _register(owner, device_id, size)


def hold(regions: Iterable[Region]) -> list[np.ndarray]:
    """Keep these regions allocated for as long as the result lives."""
    owners = [region.owner() for region in regions]
    if any(owner is None for owner in owners):
        raise CUDARuntimeError("the work uses memory that has been freed")
    return owners


def alloc_pinned_memory(size: int) -> memoryview:
    refuse_in_capture("allocation")
    owner = np.full(-(-size // _POOL_UNIT) * _POOL_UNIT, POISON, np.uint8)  # CuPy rounds up too.
    _register(owner, None)
    card.count("allocations")
    return memoryview(owner)


def copy_to_device(destination: int, source: int, size: int, stream: Stream) -> None:
    if size == 0:
        return
    device, host = region_at(destination), region_at(source)
    if device is None or device.device_id != current_device():
        raise CUDARuntimeError("the destination is not memory of the current device")
    if host is None or host.device_id is not None:
        raise CUDARuntimeError("an asynchronous copy needs pinned memory as its source")
    if destination + size > device.stop or source + size > host.stop:
        raise CUDARuntimeError(f"a copy of {size} bytes runs past the end of an allocation")

    def copy(_: Stream) -> None:
        _held = hold((device, host))
        card.count("bytes_to_device", size)
        ctypes.memmove(destination, source, size)

    submit(copy, stream)


class MemoryPointer:
    def __init__(self, values: np.ndarray, region: Region) -> None:
        self._values = values
        self.ptr = values.ctypes.data if region.stop > region.start else 0
        self.device_id = region.device_id

    def copy_from_host_async(self, mem: int, size: int, stream: Stream | None = None) -> None:
        if not isinstance(mem, int):
            raise TypeError(f"the source must be an address, not {type(mem).__name__}")
        stream = stream or get_current_stream()
        if stream.is_capturing():  # CuPy's own rule: CUDA would allow it.
            raise RuntimeError("the current stream is capturing, so H2D transfers are disallowed")
        copy_to_device(self.ptr, mem, size, stream)


class MemoryPool:
    """Every method concerns the current device only."""

    def free_all_blocks(self) -> None:
        refuse_in_capture("freeing memory")
        with card.lock:
            card.pooled_bytes[current_device()] = 0

    def set_limit(self, size: int) -> None:
        card.memory_limit = size or DEFAULT_MEMORY

    def used_bytes(self) -> int:
        return card.live_bytes[current_device()]

    def free_bytes(self) -> int:
        return card.pooled_bytes[current_device()]

    def total_bytes(self) -> int:
        return self.used_bytes() + self.free_bytes()


def get_default_memory_pool() -> MemoryPool:
    return MemoryPool()
