"""A sparse matrix gives the model that its dense form does, bit for bit."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from gpustump import AdaBoostClassifier
from tests.support.models import fingerprint, fit


def make_table():
    """Both signs, an empty row, an empty column, a full column, NaN and infinity."""
    random = np.random.default_rng(0)
    X = random.integers(-9, 10, (90, 6)) * (random.random((90, 6)) < 0.4) / 2
    y = X.sum(axis=1) + random.normal(0, 1, 90) > 0
    X[:, 2], X[5] = 0, 0
    X[random.random(90) < 0.15, 1] = np.nan
    X[[7, 8], 3] = np.inf, -np.inf
    return X, y


X, Y = make_table()


def with_explicit_zeros(X):
    return sparse.coo_array((X.ravel(), np.indices(X.shape).reshape(2, -1))).tocsr()


def with_duplicates(X):
    matrix = sparse.csr_array(X)
    parts = np.repeat(matrix.data / 2, 2), np.repeat(matrix.indices, 2), matrix.indptr * 2
    return sparse.csr_array(parts, X.shape)


def with_unsorted_indices(X):
    mirror = sparse.csr_array(X[:, ::-1])
    return sparse.csr_array((mirror.data, X.shape[1] - 1 - mirror.indices, mirror.indptr), X.shape)


def with_int64_indices(X):
    matrix = sparse.csr_array(X)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


def read_only(X):
    matrix = with_unsorted_indices(X)
    for part in (matrix.data, matrix.indices, matrix.indptr):
        part.flags.writeable = False
    return matrix


FORMS = [
    sparse.csr_array,
    sparse.csr_matrix,
    sparse.csc_array,
    sparse.csc_matrix,
    sparse.coo_array,
    sparse.lil_matrix,
    with_explicit_zeros,
    with_duplicates,
    with_unsorted_indices,
    with_int64_indices,
    read_only,
]


def assert_same_as_dense(matrix, y, backend, weights=None, **parameters):
    dense = matrix.toarray()
    expected = fit(dense, y, weights, **parameters)
    model = fit(matrix, y, weights, backend=backend, **parameters)
    assert fingerprint(model) == fingerprint(expected)
    assert_array_equal(model.decision_function(matrix), expected.decision_function(dense))


@pytest.mark.parametrize("form", FORMS, ids=lambda form: form.__name__)
def test_every_form_gives_the_dense_model(form, backend):
    matrix = form(X)
    assert_array_equal(matrix.toarray(), X)
    assert_same_as_dense(matrix, Y, backend)


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "i8", "f4"])
def test_every_type_gives_the_dense_model(dtype, backend):
    counts = np.abs(np.nan_to_num(X * 2, posinf=0, neginf=0)).astype(dtype)
    assert_same_as_dense(sparse.csr_array(counts), Y, backend)


@pytest.mark.parametrize(
    "parameters",
    [
        {"algorithm": "real"},
        {"max_bins": 4},
        {"min_samples_leaf": 10},
        {"monotonic_cst": {0: -1}},
        {"early_stopping": True},
        {"weights": np.arange(90) % 4 / 3, "max_bins": 6},
    ],
    ids=lambda parameters: next(iter(parameters)),
)
def test_options_give_the_dense_model(parameters, backend):
    assert_same_as_dense(sparse.csr_array(X), Y, backend, **parameters)


def test_several_classes_and_a_column_with_no_zero(backend):
    full = np.column_stack([X, 1 + np.arange(90) % 7])
    assert_same_as_dense(sparse.csc_array(full), Y + (full[:, -1] > 4) * 1, backend)


def test_an_absent_entry_is_zero_and_not_missing(backend):
    matrix = sparse.csr_array(np.repeat([[-1.0], [0.0], [np.nan]], 5, axis=0))
    y = np.repeat([0, 1, 0], 5)
    model = fit(matrix, y, backend=backend)
    assert model.predict([[-1.0], [0.0], [np.nan]]).tolist() == [0, 1, 0]


def test_a_matrix_with_no_entries_gives_the_prior(backend):
    with pytest.warns(UserWarning, match="nothing could be learnt"):
        model = fit(sparse.csr_array((4, 3)), [0, 1, 1, 1], backend=backend)
    assert model.predict_proba(sparse.csr_array((1, 3)))[0] == pytest.approx([0.25, 0.75])


def test_the_matrix_is_left_as_it_was():
    matrix = with_duplicates(X)
    fit(matrix, Y, np.arange(90) % 2).predict(matrix)
    assert_array_equal(matrix.data, with_duplicates(X).data)
    assert_array_equal(matrix.indices, with_duplicates(X).indices)


def test_listed_categories_are_refused_in_training_but_read_in_prediction():
    with pytest.raises(ValueError, match="one-hot encode"):
        fit(sparse.csr_array(X), Y, categorical_features=[0])
    model = fit(X, Y, categorical_features=[0, 4])
    assert_array_equal(model.decision_function(sparse.csr_array(X)), model.decision_function(X))


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize("index", [-1, 2])
def test_an_index_outside_the_matrix_is_refused(form, index):
    matrix = form(np.eye(2))
    matrix.indices[1] = index
    with pytest.raises(ValueError, match="index outside its shape"):
        fit(matrix, [0, 1])


def test_integers_that_float64_merges_are_reported():
    with pytest.warns(UserWarning, match="column 1 has distinct integers"):
        fit(sparse.csr_array([[0, 2**60], [1, 2**60 + 1]]), [0, 1])


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_a_wide_matrix_is_never_made_dense(backend):
    places = np.random.default_rng(0).integers(0, 20_000, (2, 80_000))
    matrix = sparse.csr_array((places[0] / 7, places), (20_000, 20_000))
    y = matrix[:, :20].sum(axis=1) > 0
    fit(sparse.csr_array(X), Y, backend=backend)
    tracemalloc.start()
    try:
        fit(matrix, y, backend=backend, n_jobs=1).predict(matrix)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 20_000**2 / 10  # a tenth of a byte a cell


def test_after_a_one_hot_column_transformer(backend):
    frame = pd.DataFrame({"shop": [f"s{i % 12}" for i in range(96)], "age": np.arange(96) % 5})
    y = frame["shop"].isin(["s1", "s7"]) | (frame["age"] == 4)
    encode = make_column_transformer((OneHotEncoder(), ["shop"]), remainder="passthrough")
    pipeline = make_pipeline(encode, AdaBoostClassifier(20, backend=backend)).fit(frame, y)
    assert sparse.issparse(encode.transform(frame))
    assert pipeline.score(frame, y) == 1


@pytest.mark.parametrize("vectorizer", [CountVectorizer, TfidfVectorizer])
def test_after_a_vectorizer(vectorizer, backend):
    texts = ["win cash now", "lunch at noon", "cash cash prize", "", "see you now", "win a prize"]
    y = ["spam", "ham", "spam", "ham", "ham", "spam"]
    pipeline = make_pipeline(vectorizer(), AdaBoostClassifier(10, backend=backend)).fit(texts, y)
    assert pipeline.predict([*texts, "unheard words"]).tolist() == [*y, "ham"]


def test_real_word_counts_give_the_dense_model(real_table):
    messages = real_table("sms_spam")[:2000]
    y = messages.pop("target")
    counts = CountVectorizer(min_df=3).fit_transform(messages.iloc[:, 0])
    assert_same_as_dense(counts, y, "numba", rounds=30)
