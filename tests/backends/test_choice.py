"""Which backend runs."""

import pickle
import shutil
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest

import gpustump
from gpustump import AdaBoostClassifier, GreedyTreeClassifier, available_backends
from gpustump.backends import choice

X, Y = np.arange(20.0).reshape(-1, 1), np.arange(20) > 9


@pytest.fixture
def new_process(monkeypatch):
    """Nothing has started yet, and all three backends could."""
    monkeypatch.undo()
    monkeypatch.setattr(choice, "_started", set())
    monkeypatch.setattr(choice, "_numpy_seconds", 0.0)
    monkeypatch.setattr(choice, "_gpu_stumps", 0)
    monkeypatch.setattr(choice, "why_unusable", lambda name: None)


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(choice, "why_unusable", {"cupy": "no driver"}.get)


def test_available_backends_are_listed_fastest_first(cupy):
    assert available_backends() == ["cupy", "numba", "numpy"]


def test_a_named_backend_never_falls_back(no_gpu):
    with pytest.raises(RuntimeError, match="backend='cupy' cannot run here: no driver"):
        AdaBoostClassifier(backend="cupy").fit(X, Y)


def test_a_model_from_a_gpu_scores_without_one(cupy, request, monkeypatch):
    model = AdaBoostClassifier(backend="cupy").fit(X, Y)
    assert model.backend_ == "cupy"
    request.getfixturevalue("no_gpu")
    monkeypatch.delattr("gpustump.backends.cupy.backend.CupyBackend")
    assert model.score(X, Y) == 1


def test_a_small_job_waits_for_neither_a_compiler_nor_a_gpu(new_process):
    assert choice.fitting_backend("auto", None, 2000 * 20, 200) == "numpy"


def test_repeated_jobs_come_to_repay_compiling_but_small_ones_never_wait(new_process, monkeypatch):
    monkeypatch.setattr(choice, "_numba_is_cached", lambda: False)
    medium, small = ("auto", None, 50_000 * 14, 500), ("auto", None, 1000 * 14, 200)
    assert choice.fitting_backend(*medium) == "numpy"
    assert {choice.fitting_backend(*small) for _ in range(100)} == {"numpy"}
    assert choice.fitting_backend(*medium) == "numba"


def test_a_gpu_fit_loads_numba_only_once_the_process_has_made_many_stumps(new_process):
    assert not choice.compiles_gpu_rounds(500)
    assert [choice.compiles_gpu_rounds(500) for _ in range(100)][-1]


class TestCompiledKernels:
    PYTHON = f"py{sys.version_info.major}{sys.version_info.minor}{getattr(sys, 'abiflags', '')}"

    @pytest.fixture
    def folder(self, monkeypatch, tmp_path):
        """An empty cache, at the place that Numba itself names for NUMBA_CACHE_DIR."""
        from numba.core.caching import UserProvidedCacheLocator

        from gpustump.backends.numba import tasks

        monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
        folder = tmp_path / UserProvidedCacheLocator.get_suitable_cache_subpath(tasks.__file__)
        folder.mkdir()
        return folder

    def write_index(self, folder, digest=None, python=PYTHON, numba=None):
        index = folder / f"tasks.work_{digest or choice.kernel_digest()}-1.{python}.nbi"
        index.write_bytes(pickle.dumps(numba or metadata.version("numba")))

    def test_count_in_the_folder_that_numba_will_use(self, folder):
        assert not choice._numba_is_cached.__wrapped__()
        self.write_index(folder)
        assert choice._numba_is_cached.__wrapped__()

    @pytest.mark.parametrize(
        "stale", [{"digest": "00000000"}, {"python": "py310"}, {"numba": "0.60.0"}], ids=str
    )
    def test_do_not_count_once_stale(self, folder, stale):
        self.write_index(folder, **stale)
        assert not choice._numba_is_cached.__wrapped__()

    def test_of_another_install_do_not_count(self, folder):
        self.write_index(folder)
        folder.rename(folder.with_name("numba_of_another_install"))
        assert not choice._numba_is_cached.__wrapped__()


def test_an_edit_to_any_source_file_makes_the_kernels_stale(monkeypatch, tmp_path):
    package = tmp_path / "gpustump"
    shutil.copytree(Path(gpustump.__file__).parent, package, ignore=lambda *_: ["__pycache__"])
    monkeypatch.setattr(choice, "__file__", str(package / "backends" / "choice.py"))
    one_in_each_folder = {source.parent: source for source in sorted(package.rglob("*.py"))}
    digests = {choice.kernel_digest.__wrapped__()}
    assert digests == {choice.kernel_digest()}
    for source in one_in_each_folder.values():
        source.write_bytes(source.read_bytes() + b"CONSTANT = 1\n")
        digests.add(choice.kernel_digest.__wrapped__())
    assert len(digests) == 1 + len(one_in_each_folder)


def test_a_large_job_takes_the_gpu(new_process):
    assert choice.fitting_backend("auto", None, 1_000_000 * 28, 500) == "cupy"


def test_a_medium_job_takes_the_gpu_only_once_it_has_started(new_process):
    medium, small = ("auto", None, 30_000 * 28, 500), ("auto", None, 2000 * 28, 500)
    assert choice.fitting_backend(*medium) != "cupy"
    choice._started.add("cupy")
    assert choice.fitting_backend(*medium) == "cupy"
    assert choice.fitting_backend(*small) != "cupy"


def test_a_large_job_without_a_gpu_takes_numba(new_process, no_gpu):
    assert choice.fitting_backend("auto", None, 100_000_000 * 28, 500) == "numba"


def test_a_tree_of_host_rows_stays_on_the_host(cupy, monkeypatch):
    monkeypatch.setattr(choice, "_STARTING_GPU", 0)
    monkeypatch.setattr(choice, "_USING_GPU", 0)
    assert AdaBoostClassifier().fit(X, Y).backend_ == "cupy"
    assert GreedyTreeClassifier().fit(X, Y).backend_ != "cupy"


def test_device_input_is_trained_where_it_lives(cupy):
    assert AdaBoostClassifier().fit(cupy.asarray(X), Y).backend_ == "cupy"


def test_numba_is_unusable_with_its_compiler_off(monkeypatch):
    monkeypatch.setattr("numba.config.DISABLE_JIT", True)
    monkeypatch.setattr(choice, "_probe", choice._probe.__wrapped__)
    assert "NUMBA_DISABLE_JIT" in choice.why_unusable("numba")


def test_a_forked_child_is_told_why_it_has_no_gpu(cupy, monkeypatch):
    assert choice.why_unusable("cupy") is None
    monkeypatch.setattr(choice.os, "getpid", lambda: -1)
    assert "fork" in choice.why_unusable("cupy")
