"""What every test shares: the backends, the real tables, and seeded property-based tests.

CuPy tests run on a card if there is one, and otherwise in the emulator. With `--gpu`, as `ci/gpu`
passes, a card is required and no test of it may skip.
"""

import math
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from gpustump.backends import choice

DATA = Path(os.environ.get("GPUSTUMP_DATA", Path(__file__).parent.parent / "shared" / "data"))

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def _has_card():
    """Asked in another process, so that the emulator can still take CuPy's place in this one."""
    probe = [sys.executable, "-c", "import cupy; cupy.cuda.runtime.getDeviceCount()"]
    return bool(find_spec("cupy")) and subprocess.run(probe, capture_output=True).returncode == 0


HAS_CARD = _has_card()
EMULATED = not HAS_CARD and sys.platform == "linux" and shutil.which("g++") is not None
if EMULATED:
    from tests.support import emulator

    emulator.install()

# Looking for a module's examples imports it, and these need optional libraries.
collect_ignore = ["gpustump/backends/cupy", "gpustump/cluster", "tests/support/dask_tables.py"]


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="fail unless CuPy tests run on a card")


def pytest_configure(config):
    config.addinivalue_line("markers", "card: needs a real GPU")
    config.addinivalue_line("markers", "emulator: reads the emulator's counters")
    if config.getoption("--gpu") and not HAS_CARD:
        raise pytest.UsageError("--gpu needs CuPy and an NVIDIA GPU, and this machine lacks one")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--gpu"):
        items[:] = [item for item in items if not item.get_closest_marker("emulator")]


def pytest_runtest_setup(item):
    if item.get_closest_marker("card") and not HAS_CARD:
        pytest.skip("needs a real GPU")
    if item.get_closest_marker("emulator") and not EMULATED:
        pytest.skip("needs the emulator")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    uses_gpu = item.get_closest_marker("card") or "cupy" in getattr(item, "fixturenames", ())
    if report.skipped and uses_gpu and item.config.getoption("--gpu"):
        report.outcome, report.longrepr = "failed", f"a GPU test skipped: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def _auto_never_emulates(monkeypatch):
    if EMULATED:
        monkeypatch.setattr(choice, "_STARTING_GPU", math.inf)
        monkeypatch.setattr(choice, "_USING_GPU", math.inf)


@pytest.fixture
def cupy():
    """The CuPy module, or the emulator's stand-in for it."""
    if not (HAS_CARD or EMULATED):
        pytest.skip("needs a GPU, or Linux with g++ for the emulator")
    return __import__("cupy")


@pytest.fixture(params=["numpy", "numba", "cupy"])
def backend(request):
    """The name of each backend in turn."""
    if request.param == "cupy":
        request.getfixturevalue("cupy")
    return request.param


@pytest.fixture(scope="session")
def data_folder():
    """The folder of real tables, which are not part of the project."""
    if not DATA.is_dir():
        pytest.skip("the real tables are absent; set GPUSTUMP_DATA to their folder")
    return DATA


@pytest.fixture(scope="session")
def real_table(data_folder):
    """Reads a real table, by name, as a pandas frame with a `target` column."""
    pandas = pytest.importorskip("pandas")
    return lambda name: pandas.read_parquet(data_folder / f"{name}.parquet")
