"""A GPU on the CPU: the real .cu files compiled by g++, behind a strict stand-in for CuPy.

    card = install()  # before anything imports cupy

Work finishes before the call that starts it returns, and blocks run one at a time. So this sees
wrong arithmetic, missing barriers and bad launches, but no race between blocks or streams.

To catch stray reads and writes as well, build the kernels with AddressSanitizer. Its report ends
the process, so pytest must not be holding on to stderr:

    GPUSTUMP_EMULATOR_ASAN=1 ASAN_OPTIONS=detect_leaks=0 \\
    LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)" \\
    pytest --capture=sys
"""

import sys

from tests.support.emulator import standin
from tests.support.emulator.hardware import Card, KernelError, card

__all__ = ["Card", "KernelError", "card", "install", "standin"]


def install() -> Card:
    """Make `import cupy` give the stand-in, and return the one card that it drives."""
    sys.modules["cupy"] = standin
    return card
