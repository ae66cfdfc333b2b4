"""`cupy.cuda.runtime`."""

from tests.support.emulator.hardware import N_DEVICES
from tests.support.emulator.standin.context import CUDARuntimeError, current_device, use_device
from tests.support.emulator.standin.memory import copy_to_device
from tests.support.emulator.standin.streams import stream_at

getDevice = current_device
setDevice = use_device
memcpyHostToDevice = 1


def getDeviceCount() -> int:
    return N_DEVICES


def memcpyAsync(dst: int, src: int, size: int, kind: int, stream: int) -> None:
    """Unlike `MemoryPointer.copy_from_host_async`, this may be captured in a graph."""
    if kind != memcpyHostToDevice:
        raise CUDARuntimeError("the stand-in for memcpyAsync copies only from host to device")
    copy_to_device(dst, src, size, stream_at(stream))
