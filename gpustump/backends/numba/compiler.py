"""Compiling kernels: one fixed signature each, on first use, and cached on disk if possible."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import numba
from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import overload_method

from gpustump.backends.choice import kernel_digest
from gpustump.backends.threads import no_fork


class _PartLibrary(JITCodeLibrary):
    """The code of a function that only compiled code calls.

    Each caller takes a copy of it. Numba would optimise it and make machine code of it first, and
    so again at every level of calls, though only the kernel's copy ever runs.

    These names are private to Numba. If it stops calling this method, compiling is only slower.
    """

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "linkonce_odr"  # LLVM drops such a function if it has no caller.
        self._shared_module = self._final_module.clone()  # what the callers copy
        super()._optimize_final_module()


class _PartCompiler(Compiler):
    def define_pipelines(self) -> Any:
        state = self.state
        state.library = _PartLibrary(state.targetctx.codegen(), state.func_id.func_qualname)
        return super().define_pipelines()


_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}

PART_OPTIONS = {**_OPTIONS, "no_cpython_wrapper": True, "pipeline_class": _PartCompiler}
"""For a function that only compiled code calls."""

INLINE_OPTIONS = {**PART_OPTIONS, "forceinline": True}
"""For such a function if it is small, or its arguments are large: a call would copy them."""

inlined = numba.njit(**INLINE_OPTIONS)
"""For the parts of a kernel."""

called = numba.njit(**PART_OPTIONS, forceinline=False)  # Numba would inherit it from the caller.
"""For the larger parts of a kernel, which are compiled once however many places use them."""

_kernels: dict[tuple[Callable[..., Any], type | None], Any] = {}
_methods: dict[str, dict[type, Callable[..., Any]]] = {}


def run_compiled(function: Callable[..., Any], *arguments: Any, form: type | None = None) -> Any:
    """Call a kernel that allocates nothing. For one `form`, the arguments' types never change."""
    return _kernel_for(function, arguments, form)(*arguments)


def kernel_address(function: Callable[..., Any], *arguments: Any) -> int:
    """Where `call_kernel` finds the kernel that `run_compiled` would call with these arguments."""
    return _address(_kernel_for(function, arguments, None))


@cache
def _address(kernel: Any) -> int:
    [result] = kernel.overloads.values()
    with no_fork:
        return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)


def _kernel_for(function: Callable[..., Any], arguments: tuple[Any, ...], form: type | None) -> Any:
    if (function, form) not in _kernels:
        with no_fork:
            signature = [numba.typeof(argument) for argument in arguments]
            _kernels[function, form] = compiled(function, *signature, allocates=False)
    return _kernels[function, form]


def add_methods(owner: type, **methods: Callable[..., Any]) -> None:
    """Let compiled code call these functions as methods of a named tuple."""
    for name, method in methods.items():
        if name not in _methods:
            _methods[name] = {}
            _overload(name, method)
        _methods[name][owner] = method


def _overload(name: str, example: Callable[..., Any]) -> None:
    """Numba heeds only one overload of a name, so that one serves every named tuple."""

    @overload_method(types.NamedTuple, name, strict=False, jit_options=INLINE_OPTIONS)
    @wraps(example)  # Numba reads the parameters from here.
    def find(instance: Any, *arguments: Any) -> Any:
        return _methods[name].get(instance.instance_class)


def readable(dtype: Any, n_dimensions: int, layout: str = "C") -> Any:
    """An array type that read-only and writable arrays both match; layout "A" takes any strides."""
    return types.Array(numba.from_dtype(dtype), n_dimensions, layout, readonly=True)


@cache
def compiled(function: Callable[..., Any], *signature: Any, allocates: bool = True) -> Any:
    """The function's machine code for these argument types, which never compiles another form.

    A kernel that allocates nothing need not count references to its arrays, and nor need its
    parts. It then compiles much sooner, and its threads share no counters.
    """
    options = {**_OPTIONS, "_nrt": allocates}
    # Numba names its cache after the function, and watches only the function's own file.
    function.__qualname__ = f"{function.__name__}_{kernel_digest()}"
    with no_fork:
        try:
            return numba.njit(signature, cache=True, **options)(function)
        except (RuntimeError, OSError):  # No folder is writable.
            return numba.njit(signature, **options)(function)
