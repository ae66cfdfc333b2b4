"""`cupy.RawModule`, with the checks on a launch that CuPy and CUDA leave out."""

import ctypes
import math
import operator
import threading
from types import SimpleNamespace
from typing import Any

import numpy as np

from tests.support.emulator.compiler import load
from tests.support.emulator.hardware import KernelError, Launch, card
from tests.support.emulator.standin.arrays import ndarray
from tests.support.emulator.standin.context import CUDARuntimeError, current_device, require_current
from tests.support.emulator.standin.memory import Region, hold, region_at
from tests.support.emulator.standin.streams import Stream, submit

_LARGEST_GRID = (2**31 - 1, 65_535, 65_535)
_LARGEST_BLOCK = (1024, 1024, 64)
_SHARED_BYTES_WITHOUT_OPT_IN = 48 << 10

_running = threading.Lock()  # A library has one set of fibers and of shared memory.


class RawModule:
    def __init__(self, *, code: str, options: tuple[str, ...] = ()) -> None:
        if not isinstance(options, tuple):
            raise TypeError("options must be a tuple")
        self._code = code

    def get_function(self, name: str) -> "RawKernel":
        return RawKernel(load(self._code), name)


class RawKernel:
    def __init__(self, library: ctypes.CDLL, name: str) -> None:
        self.name = name
        self.kernel = SimpleNamespace(ptr=id(self))  # the driver's handle
        self._device_id = current_device()
        self._shared_limit = _SHARED_BYTES_WITHOUT_OPT_IN
        self._launch, signature = library[f"launch_{name}"], library[f"signature_{name}"]
        self._launch.restype = signature.restype = ctypes.c_char_p
        with _running:
            self._parameters = signature().decode().split()  # such as "*f8" or "=i4"
        self.max_threads_per_block = library[f"most_threads_{name}"]()

    @property
    def max_dynamic_shared_size_bytes(self) -> int:
        return self._shared_limit

    @max_dynamic_shared_size_bytes.setter
    def max_dynamic_shared_size_bytes(self, size: int) -> None:
        if size > card.shared_limit:
            raise CUDARuntimeError(f"{size} bytes of shared memory exceed {card.shared_limit}")
        self._shared_limit = size

    def __call__(self, grid: Any, block: Any, args: Any, *, shared_mem: int = 0) -> None:
        require_current(self._device_id, f"kernel {self.name}")
        grid, block = _extent("grid", grid, _LARGEST_GRID), _extent("block", block, _LARGEST_BLOCK)
        if math.prod(block) > self.max_threads_per_block:
            raise CUDARuntimeError(f"block {block} exceeds {self.max_threads_per_block} threads")
        if shared_mem > (limit := min(self._shared_limit, card.shared_limit)):
            raise CUDARuntimeError(f"{shared_mem} bytes of shared memory exceed {limit}")
        slots, regions = self._pack(args)

        def run(stream: Stream) -> None:
            _held = hold(regions)
            shape = (ctypes.c_uint * 8)(*grid, *block, shared_mem, card.count("seed"))
            with _running:
                card.launches.append(Launch(self.name, self._device_id, stream, grid, block))
                failure = self._launch(shape, slots)
            if failure:
                raise KernelError(f"{self.name}: {failure.decode()}")

        submit(run)

    def _pack(self, arguments: Any) -> tuple[ctypes.Array, list[Region]]:
        if not isinstance(arguments, tuple) or len(arguments) != len(self._parameters):
            raise TypeError(f"{self.name} takes a tuple of {len(self._parameters)} arguments")
        slots, regions = (ctypes.c_uint64 * len(arguments))(), []
        for index, (parameter, value) in enumerate(zip(self._parameters, arguments, strict=True)):
            what, dtype = f"argument {index} of {self.name}", np.dtype(parameter[1:])
            if parameter[0] == "=":
                slots[index] = _scalar(value, dtype, what)
                continue
            slots[index], region = _pointer(value, dtype, what)
            if region is not None:
                regions.append(region)
                if region.device_id is not None:
                    require_current(region.device_id, what)
        return slots, regions


def _extent(what: str, sizes: Any, largest: tuple[int, ...]) -> tuple[int, int, int]:
    if not isinstance(sizes, tuple) or not 1 <= len(sizes) <= 3:
        raise TypeError(f"the {what} must be a tuple of one to three integers")
    x, y, z = (*map(operator.index, sizes), 1, 1)[:3]
    if not all(1 <= size <= most for size, most in zip((x, y, z), largest, strict=True)):
        raise CUDARuntimeError(f"{what} {sizes} is not between (1, 1, 1) and {largest}")
    return x, y, z


def _alike(given: np.dtype, wanted: np.dtype) -> bool:
    return given.itemsize == wanted.itemsize and (given.kind in "biu") == (wanted.kind in "biu")


def _scalar(value: Any, dtype: np.dtype, what: str) -> int:
    if not isinstance(value, np.generic) or not _alike(value.dtype, dtype):
        raise TypeError(f"{what} must be a NumPy {dtype}, not {type(value).__name__}")
    return int.from_bytes(value.tobytes(), "little")


def _pointer(value: Any, dtype: np.dtype, what: str) -> tuple[int, Region | None]:
    if isinstance(value, np.uint64):
        region = region_at(int(value))
        if value and region is None:
            raise CUDARuntimeError(f"{what} points to neither device nor pinned memory")
        return int(value), region
    if not isinstance(value, ndarray):
        raise TypeError(f"{what} must be a device array or an address, not {type(value).__name__}")
    if not value.flags.c_contiguous:
        raise ValueError(f"{what} is not C-contiguous, and a kernel sees no strides")
    # Bytes may stand for anything, and a struct or vector may be made of anything.
    if value.dtype != np.uint8 and dtype.kind != "V" and not _alike(value.dtype, dtype):
        raise TypeError(f"{what} must be an array of {dtype}, not of {value.dtype}")
    return value.data.ptr, value._region
