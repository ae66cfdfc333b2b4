"""Compiling kernels: one fixed signature each, on first use, and cached on disk if possible."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from numba import types

from gpustump.backends.choice import kernel_digest
from gpustump.backends.threads import no_fork

_OPTIONS = {"nogil": True, "error_model": "numpy"}

inlined = numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)
"""For the parts of a kernel."""

called = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)
"""For the larger parts of a kernel, which are compiled once however many places use them."""


def readable(dtype: Any, n_dimensions: int, layout: str = "C") -> Any:
    """An array type that read-only and writable arrays both match; layout "A" takes any strides."""
    return types.Array(numba.from_dtype(dtype), n_dimensions, layout, readonly=True)


@cache
def compiled(function: Callable[..., Any], *signature: Any) -> Any:
    """The function's machine code for these argument types, which never compiles another form."""
    # Numba names its cache after the function, and watches only the function's own file.
    function.__qualname__ = f"{function.__name__}_{kernel_digest()}"
    with no_fork:
        try:
            return numba.njit(signature, cache=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
        except (RuntimeError, OSError):  # No folder is writable.
            return numba.njit(signature, no_cfunc_wrapper=True, **_OPTIONS)(function)
