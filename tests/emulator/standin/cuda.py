"""The `cupy.cuda` namespace."""

from tests.emulator.standin import memory, runtime
from tests.emulator.standin.devices import Device
from tests.emulator.standin.memory import alloc_pinned_memory
from tests.emulator.standin.streams import Stream, get_current_stream

__all__ = ["Device", "Stream", "alloc_pinned_memory", "get_current_stream", "memory", "runtime"]
