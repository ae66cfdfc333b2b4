"""Past a limit the refusal is clear and comes before any large allocation. At it, fits work."""

import tracemalloc
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

from gpustump import AdaBoostClassifier
from gpustump.backends.by_class import MAX_WEIGHTS
from gpustump.binning.dataset import MAX_HISTOGRAM_SIZE
from gpustump.estimators.parameters import MAX_ROUNDS, MAX_THREADS
from gpustump.inputs.labels import MAX_CLASSES
from gpustump.inputs.source import MAX_FEATURES, open_source
from tests.support.models import fit


@contextmanager
def refused(words, megabytes=2):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=words):
            yield
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < megabytes * 2**20


def zeros(*shape):
    """A table that takes no memory."""
    return np.broadcast_to(np.float32(0), shape)


@pytest.mark.parametrize(
    "limit", [MAX_CLASSES, MAX_FEATURES, MAX_HISTOGRAM_SIZE, MAX_WEIGHTS, MAX_ROUNDS, MAX_THREADS]
)
def test_the_manual_states_the_limit(limit):
    manual = Path(__file__).parents[2] / "docs" / "reference" / "limits.md"
    assert f"| {limit:,} |" in manual.read_text(encoding="utf-8")


def test_too_many_rows_for_so_many_classes():
    y = np.arange(4_300_000, dtype=np.int32) % 1000
    with refused("4,300,000 rows times 1,000 classes", megabytes=100):
        fit(zeros(len(y), 1000), y)


def test_an_id_as_the_target():
    y = np.arange(2_000_000)
    with refused("more than 1,000 classes.*an ID"):
        fit(zeros(len(y), 1000), y)


@pytest.mark.parametrize("kind", [int, str, object])
def test_one_class_too_many(kind):
    y = np.concatenate([np.zeros(10_000, int), np.arange(1001)])
    y = y.astype(str).astype(object) if kind is object else y.astype(kind)
    with refused("more than 1,000 classes", megabytes=8):
        fit(zeros(len(y), 1000), y)


def test_as_many_classes_as_allowed():
    X = np.eye(1000, dtype=np.uint8)
    model = fit(sparse.csr_array(X), np.arange(1000), rounds=2, backend="numba")
    assert model.predict(X[[0, 256, 999]]).tolist() == [0, 256, 999]


@pytest.mark.parametrize("make", [zeros, lambda *shape: sparse.coo_array(shape)])
def test_one_feature_too_many(make):
    with refused("16,777,217 features, and the limit is 16,777,216"):
        fit(make(2, 2**24 + 1), [0, 1])
    assert open_source(make(2, 2**24)).n_features == 2**24


def test_a_million_hashed_features():
    X = sparse.csr_array(([1, 1], ([0, 1], [2**20 - 1] * 2)), (4, 2**20))
    assert fit(X, [1, 1, 0, 0], rounds=1).stumps_[0].feature == 2**20 - 1


def test_histograms_that_would_be_too_large():
    X = sparse.eye_array(1000, 150_000, format="csr")
    with refused("limit is 268,435,456; lower max_bins or drop features", megabytes=30):
        fit(X, np.arange(1000))


@pytest.mark.parametrize(
    ("name", "value"), [("n_estimators", 1_000_001), ("max_bins", 256), ("n_jobs", 1025)]
)
def test_a_parameter_past_its_limit(name, value):
    with refused(f"{name} must be.*not {value}"):
        AdaBoostClassifier(**{name: value}).fit(zeros(10**9, 1000), zeros(10**9))


def test_rows_and_cells_are_counted_past_32_bits():
    table = open_source(zeros(2**32 + 5, 3)).table
    last = table.slices(2**24)[-1]
    assert last.stop == 2**32 + 5
    assert table.excerpt(np.array([2**31, 2**32 + 4])).n_rows == 2
