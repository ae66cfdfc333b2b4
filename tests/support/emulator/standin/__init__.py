"""The part of the `cupy` module that gpustump and its tests use. It is stricter than CuPy."""

from functools import partial

import numpy as np

from tests.support.emulator.standin import cuda, supported
from tests.support.emulator.standin.arrays import call_function, call_ufunc, ndarray
from tests.support.emulator.standin.creation import (
    arange,
    array,
    asarray,
    asnumpy,
    empty,
    empty_like,
    from_dlpack,
    full,
    ones,
    zeros,
)
from tests.support.emulator.standin.kernels import RawModule
from tests.support.emulator.standin.memory import get_default_memory_pool

__all__ = [
    "RawModule",
    "arange",
    "array",
    "asarray",
    "asnumpy",
    "cuda",
    "empty",
    "empty_like",
    "from_dlpack",
    "full",
    "get_default_memory_pool",
    "ndarray",
    "ones",
    "zeros",
]
__version__ = "14.0.0+emulated"


def __getattr__(name: str) -> object:
    if name in supported.UFUNCS:
        return partial(call_ufunc, getattr(np, name))
    if name in supported.FUNCTIONS:
        return partial(call_function, name)
    if name in supported.CONSTANTS:
        return getattr(np, name)
    raise AttributeError(f"the stand-in for CuPy has no {name!r}; add it if CuPy has")
