"""Which device is current in this thread."""

import threading

from tests.support.emulator.hardware import N_DEVICES


class CUDARuntimeError(RuntimeError):
    """CUDA would refuse this call, or do something other than what was meant."""


class _Current(threading.local):
    device_id = 0  # A new thread starts on the first device, whatever its parent uses.


_current = _Current()


def current_device() -> int:
    return _current.device_id


def use_device(device_id: int) -> None:
    if not 0 <= device_id < N_DEVICES:
        raise CUDARuntimeError(f"invalid device ordinal {device_id}")
    _current.device_id = device_id


def require_current(device_id: int, what: str) -> None:
    if device_id != current_device():
        raise ValueError(
            f"{what} is on device {device_id}, but device {current_device()} is current"
        )
