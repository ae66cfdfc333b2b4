"""Working on an array where it lives, which need not be the current GPU."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np

from gpustump.data.arrays import Array


def device_of(array: Array) -> AbstractContextManager[object]:
    """A context in which new arrays are made beside this one."""
    return nullcontext() if isinstance(array, np.ndarray) else array.device
