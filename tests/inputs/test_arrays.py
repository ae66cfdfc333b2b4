"""NumPy arrays and lists: every type and layout gives the same model and the same scores."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.support.models import fingerprint, fit, small_table

X, Y = small_table()


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def every_other(array):
    return np.repeat(np.repeat(array, 2, axis=0), 3, axis=1)[::2, ::3]


LAYOUTS = {
    "fortran": np.asfortranarray,
    "strided": every_other,
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": read_only,
    "unaligned": unaligned,
    "big-endian": lambda X: X.astype(">f4"),
}
CONTAINERS = {
    **{name: lambda X, name=name: X.astype(name) for name in "bBhHiIlLefgO"},
    "list": np.ndarray.tolist,
    "tuples": lambda X: tuple(map(tuple, X.astype(int).tolist())),
    "list of arrays": list,
    "matrix": lambda X: X.view(np.matrix),
    "masked": np.ma.masked_invalid,
    "records": lambda X: np.rec.fromarrays(X.T, formats="u1,f8,i4,f4"),
}


def assert_interchangeable(given, backend="numpy"):
    expected, model = fit(X, Y), fit(given, Y, backend=backend)
    assert fingerprint(model) == fingerprint(expected)
    assert_array_equal(model.decision_function(given), expected.decision_function(X))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_does_not_matter(layout, backend):
    assert_interchangeable(LAYOUTS[layout](X), backend)


@pytest.mark.parametrize("container", CONTAINERS)
def test_type_and_container_do_not_matter(container):
    assert_interchangeable(CONTAINERS[container](X))


def test_memory_mapped_file(tmp_path, backend):
    np.save(tmp_path / "X.npy", X)
    assert_interchangeable(np.load(tmp_path / "X.npy", mmap_mode="r"), backend)


def test_booleans_are_zero_and_one():
    assert fingerprint(fit(X > 50, Y)) == fingerprint(fit((X > 50) * 1.0, Y))


@pytest.mark.parametrize("order", "CF")
def test_input_is_left_as_it_was(order, backend):
    given, weights = X.copy(order), np.ones(len(X))
    fit(given, Y, backend=backend).predict(given)
    fit(given, Y, weights, backend=backend)
    assert_array_equal(given, X)
    assert_array_equal(weights, 1)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "u1"])
def test_masked_cells_are_missing(dtype):
    masked = np.ma.masked_array(X.astype(dtype), X < 20)
    assert fingerprint(fit(masked, Y)) == fingerprint(fit(np.where(X < 20, np.nan, X), Y))


def test_masked_labels_and_weights_are_refused():
    mask = np.arange(len(Y)) == 7
    with pytest.raises(ValueError, match=r"missing label.*row 7"):
        fit(X, np.ma.masked_array(Y, mask))
    with pytest.raises(ValueError, match="NaN at row 7"):
        fit(X, Y, np.ma.masked_array(np.ones(len(Y)), mask))


@pytest.mark.parametrize("first", ["a", None, np.str_("a")])
def test_numbers_in_a_list_stay_numbers_beside_text(first):
    model = fit([[first, 1], ["a", 2], ["a", 10], ["a", 30]], [0, 0, 1, 1])
    assert (model.stumps_[0].feature, model.stumps_[0].threshold) == (1, 6)


def test_numbers_in_a_list_stay_numbers_beside_durations():
    rows = [[np.timedelta64(1, "h"), x] for x in (1, 2, 10, 30)]
    assert fit(rows, [0, 0, 1, 1]).stumps_[0].threshold == 6


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_large_input_is_never_copied_whole_to_floats(backend):
    random = np.random.default_rng(0)
    large = random.integers(0, 256, (150_000, 100), np.uint8)
    fit(large[:100], np.arange(100) % 2, backend=backend).predict(large[:100])
    tracemalloc.start()
    try:
        fit(large, large[:, 0] + large[:, 1] > 99, rounds=2, backend=backend, n_jobs=1).predict(
            large
        )
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < large.size * np.float32().itemsize


@pytest.mark.parametrize(
    ("given", "error", "words"),
    [
        (np.arange(4.0), ValueError, "Reshape your data"),
        (np.zeros((4, 2, 2)), ValueError, "two dimensions"),
        (np.zeros((4, 0)), ValueError, "0 feature"),
        (np.zeros((0, 3)), ValueError, "0 sample"),
        (np.ones((4, 1), complex), ValueError, "Complex data"),
        ([[1, 2], [3], [4, 5], [6, 7]], ValueError, "same length"),
        ([["a", 2], ["b"], ["c", 5], ["d", 7]], ValueError, "same length"),
        ([[1], [2], [{3}], [4]], TypeError, "column 0.*set"),
        ([[1], [2], [10**400], [4]], ValueError, "column 0.*too large"),
        ({"a": [1, 2, 3, 4]}, TypeError, "make a data frame"),
        ([{"a": 1}] * 4, TypeError, "make a data frame"),
        (np.zeros(4, [("a", "f4", 2)]), TypeError, "column 'a' has several parts"),
    ],
)
def test_what_is_not_a_table_is_refused(given, error, words):
    with pytest.raises(error, match=words):
        fit(given, [0, 1, 0, 1])
