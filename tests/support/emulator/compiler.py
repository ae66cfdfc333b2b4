"""CUDA source to a loaded library, by way of g++ and a cache on disk."""

import ctypes
import fcntl
import hashlib
import os
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

SANITIZED = os.environ.get("GPUSTUMP_EMULATOR_ASAN") == "1"

_HEADERS = Path(__file__).parent
_FLAGS = (
    "-std=c++17",
    "-O2",
    "-shared",
    "-fPIC",
    "-fvisibility=hidden",
    "-ffp-contract=off",
    "-fno-strict-aliasing",
)
_SANITIZER_FLAGS = ("-g", "-fsanitize=address", "--param=asan-use-after-return=0")
_KERNEL = re.compile(
    r'extern\s+"C"\s+__global__\s+void\s+(?:__launch_bounds__\((.*?)\)\s+)?(\w+)\s*\('
)


class CompileException(Exception):
    """g++ refused the source."""


@cache
def load(code: str) -> ctypes.CDLL:
    """The library that exports the code's kernels, as launch.h describes."""
    exports = "".join(
        f"EXPORT_KERNEL({name}, {bounds})\n" for bounds, name in _KERNEL.findall(code)
    )
    # Without the namespace, g++ cannot put an inline function's __shared__ in a named section.
    unit = f'#include "launch.h"\nnamespace {{\n#line 1 "kernel.cu"\n{code}\n}}\n{exports}'
    flags = _FLAGS + (_SANITIZER_FLAGS if SANITIZED else ())
    headers = [path.read_text() for path in sorted(_HEADERS.glob("*.h"))]
    digest = hashlib.sha256(repr((unit, flags, headers)).encode()).hexdigest()
    library = _cache_folder() / f"{digest[:32]}.so"
    with library.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Other test processes wait rather than compile it too.
        if not library.exists():
            _compile(unit, flags, library)
    return ctypes.CDLL(str(library))


def _cache_folder() -> Path:
    folder = Path(tempfile.gettempdir(), f"gpustump-emulator-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.stat().st_uid != os.getuid():
        raise PermissionError(f"{folder} belongs to another user; remove it, or set TMPDIR")
    return folder


def _compile(unit: str, flags: tuple[str, ...], library: Path) -> None:
    partial = library.with_suffix(".partial")
    command = ["g++", *flags, "-I", _HEADERS, "-x", "c++", "-", "-o", partial]
    environment = {**os.environ, "LD_PRELOAD": ""}  # The sanitizer is for the kernels, not for g++.
    result = subprocess.run(command, input=unit, capture_output=True, text=True, env=environment)
    if result.returncode:
        raise CompileException(result.stderr)
    partial.replace(library)
