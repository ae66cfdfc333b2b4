"""`cupy.cuda.driver`."""

from tests.support.emulator.hardware import card


def occupancyMaxActiveBlocksPerMultiprocessor(func: int, blockSize: int, shared_bytes: int) -> int:
    if not isinstance(func, int):
        raise TypeError("an integer is required")
    return card.blocks_per_multiprocessor
