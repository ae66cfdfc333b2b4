"""The `cupy.cuda` namespace."""

from tests.support.emulator.standin import driver, memory, runtime
from tests.support.emulator.standin.devices import Device
from tests.support.emulator.standin.memory import alloc_pinned_memory
from tests.support.emulator.standin.streams import Stream, get_current_stream

__all__ = [
    "Device",
    "Stream",
    "alloc_pinned_memory",
    "driver",
    "get_current_stream",
    "memory",
    "runtime",
]
