"""Fitting and predicting among other threads, in other processes, and in bare environments."""

import os
import pickle
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from textwrap import dedent

import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import GridSearchCV

import gpustump
from gpustump import AdaBoostClassifier
from gpustump.backends import threads
from tests.support.models import fingerprint, fit, small_table

ROOT = Path(gpustump.__file__).parent.parent
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's process controls")

TABLE = """
import numpy as np
from gpustump import AdaBoostClassifier
X = np.random.default_rng(0).random((60_000, 20))  # enough to be shared among threads
y = X[:, 0] + X[:, 1] > 1
def scores(**parameters):
    return AdaBoostClassifier(5, **parameters).fit(X, y).decision_function(X).tobytes()
"""


def run_python(*parts, folder=ROOT, **variables):
    """What a new interpreter prints, line by line."""
    command = [sys.executable, "-c", "\n".join(map(dedent, parts))]
    environment = os.environ | {"PYTHONPATH": str(folder)} | variables
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_eight_threads_fit_and_predict_at_once(backend):
    n_rows = 60 if backend == "cupy" else 15_000
    problems = [small_table(n_rows, 20, seed) for seed in range(8)]
    shared = fit(*problems[0], rounds=3)
    expected = pickle.loads(pickle.dumps(shared))
    shared.set_params(backend=backend)
    together = threading.Barrier(len(problems))

    def work(problem):
        together.wait()
        model = fit(*problem, rounds=3, backend=backend, n_jobs=2)
        return fingerprint(model), shared.decision_function(problem[0])

    with ThreadPoolExecutor(len(problems)) as pool:
        results = list(pool.map(work, problems))
    for (X, y), (found, scores) in zip(problems, results, strict=True):
        assert found == fingerprint(fit(X, y, rounds=3))
        assert_array_equal(scores, expected.decision_function(X))


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_no_thread_outlives_its_call(backend):
    X, y = small_table(60_000, 20)
    fit(X, y, rounds=3, backend=backend, n_jobs=3).predict(X)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("gpustump")]


class TestThreadCount:
    @pytest.fixture(autouse=True)
    def _twelve_cpus(self, monkeypatch):
        monkeypatch.setattr(threads, "_cpu_quota", lambda: 12)
        monkeypatch.delenv("OMP_NUM_THREADS", raising=False)

    @pytest.mark.parametrize(
        ("n_jobs", "count"), [(None, 12), (3, 3), (-1, 12), (-3, 10), (-99, 1)]
    )
    def test_follows_n_jobs(self, n_jobs, count):
        assert threads.thread_count(n_jobs) == count

    @pytest.mark.parametrize(("limit", "count"), [("2", 2), ("4,2", 4), ("99", 12), ("", 12)])
    def test_follows_openmp_limit(self, monkeypatch, limit, count):
        monkeypatch.setenv("OMP_NUM_THREADS", limit)
        assert threads.thread_count(None) == count

    def test_is_shared_among_calling_threads(self):
        with ExitStack() as stack:
            stack.enter_context(closing(threads.Threads(None)))
            assert threads.thread_count(None) == 12
            for expected in (6, 4, 3):
                caller = stack.enter_context(ThreadPoolExecutor(1))
                call = stack.enter_context(closing(caller.submit(threads.Threads, None).result()))
                assert call.count == expected
        assert threads.thread_count(None) == 12


def test_an_error_on_any_thread_reaches_the_caller():
    with closing(threads.Threads(3)) as pool:
        assert pool.map(abs, range(-50, 0)) == list(range(50, 0, -1))
        with pytest.raises(ZeroDivisionError):
            pool.map(lambda x: 1 / x, range(-50, 50))


def test_grid_search_in_worker_processes():
    X, y = small_table()
    grid = {"n_estimators": [2, 10]}
    alone, apart = (GridSearchCV(AdaBoostClassifier(), grid, n_jobs=n).fit(X, y) for n in (1, 2))
    assert_array_equal(apart.cv_results_["mean_test_score"], alone.cv_results_["mean_test_score"])


@on_linux
def test_forked_children_and_threads_that_outlast_the_main_one():
    lines = run_python(
        TABLE,
        """
        import os, threading
        def report(what):
            found = {scores(backend=name, n_jobs=n_jobs) for name in ("numpy", "numba")}
            print(what, found == {expected}, flush=True)
        def in_child(work):
            if (child := os.fork()) == 0:
                try:
                    work()
                finally:
                    os._exit(0)
            os.waitpid(child, 0)
        def on_one_cpu():
            global n_jobs
            n_jobs, threading.Thread.start = None, None
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
            report("one CPU and no new thread")

        expected, n_jobs = scores(), 2
        report("parent")
        in_child(lambda: report("child"))
        in_child(on_one_cpu)
        threading.Thread(target=lambda: (threading.main_thread().join(), report("late"))).start()
        """,
    )
    assert lines == ["parent True", "child True", "one CPU and no new thread True", "late True"]


@on_linux
@pytest.mark.parametrize("moment", ["importing", "compiling"])
def test_a_fork_while_another_thread_starts_numba(moment):
    lines = run_python(
        """
        import os, signal, sys, threading
        from gpustump import AdaBoostClassifier
        reached, forking = threading.Event(), threading.Event()
        def pause_until_the_fork():
            reached.set()
            forking.wait()
        def fit():
            model = AdaBoostClassifier(2, backend="numba").fit([[0.0], [1.0]], [0, 1])
            return model.predict([[0.0], [1.0]])

        if os.environ["MOMENT"] == "importing":
            def on_event(event, details):
                if event == "exec" and "numba/core/types" in getattr(details[0], "co_filename", ""):
                    pause_until_the_fork()
            sys.addaudithook(on_event)
        else:
            from numba.core.caching import Cache
            load = Cache.load_overload  # Numba calls it with the compiler's lock held.
            def load_after_a_pause(*arguments):
                pause_until_the_fork()
                return load(*arguments)
            Cache.load_overload = load_after_a_pause

        os.register_at_fork(before=forking.set)
        threading.Thread(target=fit).start()
        assert reached.wait(200)
        if (child := os.fork()) == 0:
            signal.alarm(200)  # A child that hangs must not outlive the test.
            print(fit(), flush=True)
            os._exit(0)
        os.waitpid(child, 0)
        """,
        MOMENT=moment,
    )
    assert lines == ["[0 1]"]


@on_linux
def test_a_fork_while_another_thread_is_in_a_cached_property():
    lines = run_python(
        """
        import os, signal, sys, threading
        from gpustump import AdaBoostClassifier
        reached, forked = threading.Event(), threading.Event()
        def pause_in_the_first_one(frame, event, argument):
            is_ours = frame.f_globals["__name__"].startswith("gpustump.")
            if is_ours and frame.f_back.f_code.co_name == "__get__":
                reached.set()
                forked.wait()
        def fit():
            model = AdaBoostClassifier(2, backend="numpy").fit([[0.0], [1.0]], [0, 1])
            return model.predict([[0.0], [1.0]])

        threading.settrace(pause_in_the_first_one)
        threading.Thread(target=fit).start()
        assert reached.wait(60)
        if (child := os.fork()) == 0:
            signal.alarm(60)  # A child that hangs must not outlive the test.
            print(fit(), flush=True)
            os._exit(0)
        forked.set()
        os.waitpid(child, 0)
        """
    )
    assert lines == ["[0 1]"]


def test_a_process_with_neither_cupy_nor_numba(cupy, tmp_path):
    """Importing asks for neither and starts no thread. A GPU's model loads, scores and refits."""
    X, y = small_table()
    model = fit(cupy.asarray(X), cupy.asarray(y), backend="cupy")
    scores = model.decision_function(cupy.asarray(X)).get()
    (tmp_path / "model").write_bytes(pickle.dumps((model, X, y, scores)))
    lines = run_python(
        """
        import os, pathlib, pickle, sys, threading
        asked = set()
        class Absent:
            def find_spec(name, *_):
                if name in ("cupy", "numba", "pandas", "polars", "pyarrow"):
                    asked.add(name)
                    raise ModuleNotFoundError(name)
        sys.meta_path.insert(0, Absent)
        from gpustump import AdaBoostClassifier, available_backends
        print(threading.active_count(), asked & {"cupy", "numba"})
        model, X, y, scores = pickle.loads(pathlib.Path(os.environ["MODEL"]).read_bytes())
        print(available_backends(), (model.decision_function(X) == scores).all())
        model.set_params(backend="auto").fit(X, y)
        print(model.backend_, (model.decision_function(X) == scores).all())
        print(model.fit([["a"], ["b"]], ["no", "yes"]).predict([["b"]]))
        """,
        MODEL=str(tmp_path / "model"),
    )
    assert lines == ["1 set()", "['numpy'] True", "numpy True", "['yes']"]


def install_read_only(folder):
    """Permissions do not bind root, so a file stands where the cache folder would be made."""
    package = folder / "gpustump"
    shutil.copytree(ROOT / "gpustump", package, ignore=shutil.ignore_patterns("__pycache__"))
    blocker = package / "backends" / "numba" / "__pycache__"
    blocker.touch()
    return blocker


@on_linux
def test_kernels_compile_where_no_folder_is_writable(tmp_path):
    blocker = install_read_only(tmp_path)
    before = set(tmp_path.rglob("*"))
    lines = run_python(
        """
        from gpustump import AdaBoostClassifier
        model = AdaBoostClassifier(backend="numpy").fit([[0.0], [1.0]], [0, 1])
        print(model.set_params(backend="numba").predict([[0.0], [1.0]]))
        import sys; print("numba" in sys.modules)
        """,
        folder=tmp_path,
        PYTHONDONTWRITEBYTECODE="1",
        **dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocker / "cache")),
    )
    assert lines == ["[0 1]", "True"]
    assert set(tmp_path.rglob("*")) == before


@on_linux
def test_auto_finds_the_kernels_of_a_read_only_install_in_the_users_cache(tmp_path):
    install_read_only(tmp_path)
    lines = run_python(
        """
        import sys
        from gpustump import AdaBoostClassifier
        from gpustump.backends import choice
        def choose_for_a_medium_job():
            choice._started.clear()
            choice._numpy_seconds = 0.0
            choice._numba_is_cached.cache_clear()
            return choice.fitting_backend("auto", None, 50_000 * 14, 1000)

        print(choose_for_a_medium_job(), "numba" in sys.modules)
        AdaBoostClassifier(1, backend="numba").fit([[0.0], [1.0]], [0, 1])
        print(choose_for_a_medium_job())
        """,
        folder=tmp_path,
        XDG_CACHE_HOME=str(tmp_path / "cache"),
        NUMBA_CACHE_DIR="",
    )
    assert lines == ["numpy False", "numba"]
