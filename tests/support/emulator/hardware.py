"""The emulated card: the limits that a test may set, and the counters that it may read."""

import threading
from dataclasses import dataclass

N_DEVICES = 2
DEFAULT_MEMORY = 16 << 30


class KernelError(RuntimeError):
    """A kernel did something whose result CUDA leaves undefined."""


@dataclass(frozen=True)
class Launch:
    """One run of a kernel, on its own or as part of a graph."""

    name: str
    device_id: int
    stream: object
    grid: tuple[int, int, int]
    block: tuple[int, int, int]


class Card:
    """Two alike devices. The limits apply to each, and the counters cover both.

    gpustump caches device attributes, so follow a change of `shared_limit` or `multiprocessors`
    with `gpustump.backends.cupy.device._attributes.cache_clear()`.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()  # The garbage collector may free an array while it is held.
        self.live_bytes = [0] * N_DEVICES
        self.pooled_bytes = [0] * N_DEVICES
        self.reset()

    def reset(self) -> None:
        """Restore the default limits, and zero the counters."""
        self.shared_limit = 227 << 10
        self.multiprocessors = 4
        self.blocks_per_multiprocessor = 4
        self.memory_limit = DEFAULT_MEMORY
        self.seed = 0  # of the next launch's order of blocks and threads
        self.reset_counters()

    def reset_counters(self) -> None:
        self.launches: list[Launch] = []
        self.graph_launches = 0
        self.array_operations = 0  # those that compute or copy; a view is free
        self.allocations = 0
        self.synchronisations = 0
        self.bytes_to_host = 0
        self.bytes_to_device = 0

    @property
    def kernel_launches(self) -> int:
        return len(self.launches)

    @property
    def bytes_in_use(self) -> int:
        """Live arrays, and the freed blocks that the pool keeps until `free_all_blocks`."""
        return sum(self.live_bytes) + sum(self.pooled_bytes)

    def count(self, counter: str, amount: int = 1) -> int:
        """Add to a counter from any thread, and return its new value."""
        with self.lock:
            setattr(self, counter, getattr(self, counter) + amount)
            return getattr(self, counter)


card = Card()
