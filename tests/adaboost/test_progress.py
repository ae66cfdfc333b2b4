"""The progress bar, and Ctrl-C."""

import signal
import threading

import pytest
from numpy.testing import assert_array_equal

from gpustump import AdaBoostClassifier
from gpustump.adaboost.boosters import Boosters


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_bar_ends_with_the_training_error(noisy, capsys, n_classes):
    X, y = noisy(n_classes=n_classes)
    quiet = AdaBoostClassifier(25).fit(X, y, 1 + y)
    assert capsys.readouterr() == ("", "")
    model = AdaBoostClassifier(25, verbose=True).fit(X, y, 1 + y)
    last = capsys.readouterr().err.split("\r")[-1]
    assert "25/25" in last
    assert f"training error {1 - model.score(X, y, 1 + y):.4f}" in last
    assert_array_equal(model.predict_proba(X), quiet.predict_proba(X))


def test_the_bar_is_closed_by_early_stopping(noisy, capsys):
    model = AdaBoostClassifier(verbose=True, early_stopping=True, n_iter_no_change=5).fit(*noisy())
    last = capsys.readouterr().err.split("\r")[-1]
    assert f" {model.n_estimators_ + 5}/200" in last
    assert last.endswith("\n")


@pytest.fixture
def ctrl_c(monkeypatch):
    """Arranges Ctrl-C after two rounds, and lists what `observe` saw just before."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    run, seen = Boosters.next_rounds, []

    def arrange(observe):
        def interrupted(boosters, most):
            if len(boosters.stumps[0]) >= 2:
                seen.append(observe())
                signal.raise_signal(signal.SIGINT)
            return run(boosters, most)

        monkeypatch.setattr(Boosters, "next_rounds", interrupted)
        return seen

    yield arrange
    signal.signal(signal.SIGINT, previous)


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("gpustump")]


def test_ctrl_c_ends_the_threads_and_leaves_no_model(noisy, ctrl_c):
    seen = ctrl_c(our_threads)
    model = AdaBoostClassifier(backend="numba", n_jobs=3)
    with pytest.raises(KeyboardInterrupt):
        model.fit(*noisy(100_000))
    assert seen[0]
    assert not our_threads()
    assert not hasattr(model, "stumps_")


@pytest.mark.parametrize("watched", [False, True])
def test_ctrl_c_frees_gpu_memory_while_the_traceback_lives(cupy, noisy, ctrl_c, watched):
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    before, reserved = pool.used_bytes(), pool.total_bytes()
    seen = ctrl_c(pool.used_bytes)
    with pytest.raises(KeyboardInterrupt) as caught:
        AdaBoostClassifier(backend="cupy", early_stopping=watched, verbose=watched).fit(*noisy(60))
    assert caught.tb is not None
    assert pool.used_bytes() <= before < seen[0]
    assert pool.total_bytes() <= reserved
