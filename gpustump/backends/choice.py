"""Which backends can run here, and which one "auto" means."""

import hashlib
import os
import sys
import zlib
from contextlib import nullcontext
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from gpustump.backends.backend import Backend
from gpustump.backends.threads import Threads, no_fork

NAMES = ("cupy", "numba", "numpy")

_NEEDS = {
    "cupy": "it needs an NVIDIA GPU and gpustump's cuda12 or cuda13 extra",
    "numba": "it needs Numba and its compiler",
    "numpy": "it needs only NumPy",
}

# What "auto" weighs, in rough seconds of NumPy's time.
_SMALL_JOB = 0.15
_LOADING_NUMBA = 0.3
_COMPILING_NUMBA = 1.0  # Less than it takes, since it is paid once per install.
_STARTING_GPU = 2.0  # These two follow from benchmarks/gpu.py.
_USING_GPU = 0.1

_GPU_STUMPS_FOR_NUMBA = 20_000  # Choosing so many takes the interpreter as long as loading Numba.

_NUMBA_SOURCES = Path(__file__).parent / "numba"

_started: set[str] = set()
_numpy_seconds = 0.0
_gpu_stumps = 0


def why_unusable(name: str) -> str | None:
    """Why a backend cannot run here, or None if it can. For CuPy this starts the GPU."""
    reason, process = _probe(name)
    if name == "cupy" and reason is None and process != os.getpid():
        return "CUDA does not survive a fork; start this process by 'spawn' or 'forkserver'"
    return reason


@cache
def _probe(name: str) -> tuple[str | None, int]:
    """What went wrong in starting a backend, and the process that tried."""
    try:
        with no_fork:
            _import_backend(name).probe()
    except Exception as error:  # A missing driver, compiler or library each raises its own kind.
        return f"{type(error).__name__}: {str(error).strip()} ({_NEEDS[name]})", os.getpid()
    return None, os.getpid()


def require_usable(name: str) -> None:
    """Raise, saying why, unless the backend can run here."""
    if (reason := why_unusable(name)) is not None:
        raise RuntimeError(f"backend={name!r} cannot run here: {reason}. Or use backend='auto'")


def available_backends() -> list[str]:
    """The backends that can run here, fastest first.

    Examples
    --------
    >>> available_backends()[-1]
    'numpy'
    """
    return [name for name in NAMES if why_unusable(name) is None]


def open_backend(name: str, n_jobs: int | None, device: Any = None) -> Backend:
    """The named backend, or an error that says why not. `device` is where the input lives."""
    with nullcontext() if device is None else device:  # Trying CuPy must not start another GPU.
        require_usable(name)
    _started.add(name)
    return _import_backend(name)(Threads(n_jobs), device)


def _import_backend(name: str) -> type[Backend]:
    """Numba and CuPy are slow to import and may be absent, so each waits until it is wanted."""
    if name == "cupy":
        from gpustump.backends.cupy.backend import CupyBackend

        return CupyBackend
    if name == "numba":
        from gpustump.backends.numba.backend import NumbaBackend

        return NumbaBackend
    from gpustump.backends.numpy.backend import NumpyBackend

    return NumpyBackend


def host_backend_name(name: str) -> str:
    """The backend for the host's own share of a fit: Numba, unless the rows do without it."""
    return "numba" if name != "numpy" and why_unusable("numba") is None else "numpy"


def fitting_backend(name: str, device: Any, cells: int, rounds: int, upload: bool = True) -> str:
    """The backend for `rounds` rounds, of all boosters together, over this many stored cells.

    Without `upload`, "auto" keeps host rows on the host.
    """
    if name != "auto":
        return name
    seconds = cells * 2e-8 + rounds * (1e-4 + cells * 4e-10)
    worth_a_gpu = upload and seconds >= (_USING_GPU if "cupy" in _started else _STARTING_GPU)
    if device is not None or (worth_a_gpu and why_unusable("cupy") is None):
        return "cupy"
    return _cpu_backend(seconds)


def scoring_backend(name: str, device: Any, cells: int) -> str:
    """The backend to score with. A model needs only what is at hand, whatever it was fitted on.

    "auto" keeps host rows on the host: a CPU scores them as fast as they could be sent to a GPU.
    """
    if device is not None and name in ("auto", "cupy"):
        return "cupy"
    if name != "auto" and why_unusable(name) is None:
        return name
    return _cpu_backend(2e-4 + cells * 5e-9)


def _cpu_backend(seconds: float) -> str:
    """Numba, once this process's jobs would have cost NumPy as much as starting Numba does.

    Small jobs together repay loading compiled kernels, but never wait for the compiler.
    """
    global _numpy_seconds
    _numpy_seconds += seconds
    worthwhile = (
        "numba" in _started
        or (_numpy_seconds >= _LOADING_NUMBA and _numba_is_cached())
        or (_numpy_seconds >= _COMPILING_NUMBA and seconds > _SMALL_JOB)
    )
    return "numba" if worthwhile and why_unusable("numba") is None else "numpy"


def compiles_gpu_rounds(n_stumps: int) -> bool:
    """Whether Numba is to choose a GPU fit's stumps: once this process's fits repay loading it."""
    global _gpu_stumps
    _gpu_stumps += n_stumps
    return _gpu_stumps >= _GPU_STUMPS_FOR_NUMBA and why_unusable("numba") is None


@cache
def kernel_digest() -> str:
    """A checksum of the whole package, since a kernel may take code or constants from any file."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    checksum = zlib.crc32(b"".join(source.read_bytes() for source in sources))
    return f"{checksum:08x}"


@cache
def _numba_is_cached() -> bool:
    """Whether the main kernel is compiled for these sources, this Python and this Numba.

    Importing Numba to ask would cost much of the time that the answer is meant to save.
    """
    # Numba uses the first folder that it can write to, and does not even read the others.
    folder = next((folder for folder in _numba_cache_folders() if _is_writable(folder)), None)
    if folder is None:
        return False
    python = f"py{sys.version_info.major}{sys.version_info.minor}{getattr(sys, 'abiflags', '')}"
    indexes = folder.glob(f"tasks.work_{kernel_digest()}-*.{python}.nbi")
    try:
        with no_fork:  # The first call imports modules.
            version = metadata.version("numba").encode()
        # An index starts with the version of Numba that wrote it.
        return any(version in index.read_bytes()[:64] for index in indexes)
    except (OSError, metadata.PackageNotFoundError):
        return False


def _numba_cache_folders() -> list[Path]:
    """Where Numba may keep this install's kernels, in the order that it tries them."""
    path_hash = hashlib.sha1(os.fsencode(os.path.abspath(_NUMBA_SOURCES)), usedforsecurity=False)
    subfolder = f"numba_{path_hash.hexdigest()}"
    folders = [_NUMBA_SOURCES / "__pycache__", _numba_user_cache() / subfolder]
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        folders.insert(0, Path(chosen, subfolder))
    return folders


def _numba_user_cache() -> Path:
    home = Path(os.path.expanduser("~"))  # Path.home() raises for a user who has none.
    if sys.platform == "win32":
        return Path(os.environ.get("LOCALAPPDATA", home / "AppData" / "Local"), "numba", "Cache")
    if sys.platform == "darwin":
        return home / "Library" / "Caches" / "numba"
    return Path(os.environ.get("XDG_CACHE_HOME", home / ".cache"), "numba")


def _is_writable(folder: Path) -> bool:
    """Whether files can be made in this folder, which may itself have to be made first."""
    for path in (folder, *folder.parents):
        if os.path.exists(path):
            return path.is_dir() and os.access(path, os.W_OK)
    return False
