"""`cupy.cuda.Device`."""

from dataclasses import dataclass

from tests.support.emulator.hardware import card
from tests.support.emulator.standin.context import current_device, use_device
from tests.support.emulator.standin.streams import wait


@dataclass(init=False)
class Device:
    """As in CuPy, one object remembers what it replaced, so threads must not share it."""

    id: int

    def __init__(self, device: "int | Device | None" = None) -> None:
        self.id = current_device() if device is None else int(device)
        self._replaced: list[int] = []

    def __int__(self) -> int:
        return self.id

    def __enter__(self) -> "Device":
        replaced = current_device()
        use_device(self.id)
        self._replaced.append(replaced)
        return self

    def __exit__(self, *exception: object) -> None:
        use_device(self._replaced.pop())

    def use(self) -> "Device":
        use_device(self.id)
        return self

    def synchronize(self) -> None:
        wait()

    @property
    def attributes(self) -> dict[str, int]:
        return {
            "MaxSharedMemoryPerBlockOptin": card.shared_limit,
            "MultiProcessorCount": card.multiprocessors,
        }

    @property
    def mem_info(self) -> tuple[int, int]:
        used = card.live_bytes[self.id] + card.pooled_bytes[self.id]
        return max(0, card.memory_limit - used), card.memory_limit
