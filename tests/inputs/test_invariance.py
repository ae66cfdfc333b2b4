"""What scores must not depend on, over seeded random tables."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from gpustump.inputs.categories import meaning
from tests.support.models import fingerprint, fit

pytestmark = pytest.mark.filterwarnings("ignore:nothing could be learnt")

SEEDS = st.integers(0, 2**32)
OPTIONS = st.fixed_dictionaries(
    {"algorithm": st.sampled_from(["discrete", "real"]), "max_bins": st.sampled_from([255, 2, 9])}
)


def random_problem(seed, most_rows=150):
    """Smooth, tied and mostly zero columns, one of text, gaps, and two or three classes."""
    random = np.random.default_rng(seed)
    n_rows = random.integers(most_rows // 10, most_rows)
    numbers = random.normal(size=(3, n_rows))
    numbers[1] = numbers[1].round()
    numbers[2] *= random.random(n_rows) < 0.3
    codes = random.zipf(1.5, n_rows) % random.choice([3, 30])
    signal = numbers.sum(axis=0) + codes % 2 + random.normal(size=n_rows)
    numbers[random.random(numbers.shape) < random.choice([0, 0.2])] = np.nan
    numbers[random.random(numbers.shape) < 0.02] = np.inf
    X = pd.DataFrame(numbers.T, columns=["smooth", "tied", "rare"])
    X["text"] = np.where(random.random(n_rows) < 0.1, None, np.char.add("k", codes.astype(str)))
    y = signal.argsort().argsort() * random.integers(2, 4) // n_rows
    return X, y, random.integers(1, 4, n_rows) / 2 if random.random() < 0.5 else None


@given(SEEDS, OPTIONS)
def test_container(seed, options):
    X, y, weights = random_problem(seed)
    model = fit(X, y, weights, **options)
    for other in (pa.table(X), X.to_numpy().tolist(), X.astype({"text": "category"})):
        assert fingerprint(fit(other, y, weights, **options)) == fingerprint(model)
        assert_array_equal(model.decision_function(other), model.decision_function(X))


@settings(max_examples=10)
@given(seed=SEEDS, options=OPTIONS)
def test_backend_and_sparsity(backend, seed, options):
    X, y, weights = random_problem(seed)
    numbers = X.drop(columns="text").to_numpy()
    for table, plain in ((X, X), (sparse.csr_array(numbers), numbers)):
        model = fit(table, y, weights, 5, backend, **options)
        expected = fit(plain, y, weights, 5, **options)
        assert fingerprint(model) == fingerprint(expected)
        assert_array_equal(model.decision_function(table), expected.decision_function(plain))


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@settings(max_examples=3)
@given(seed=SEEDS, options=OPTIONS, n_jobs=st.integers(2, 5))
def test_thread_count(backend, seed, options, n_jobs):
    X, y, weights = random_problem(seed, 100_000)
    X = X.join(X.iloc[:, :3].add_suffix("2") * -1).join(X.iloc[:, :3].add_suffix("3") ** 2)
    one, many = (fit(X, y, weights, 4, backend, n_jobs=n, **options) for n in (1, n_jobs))
    assert fingerprint(many) == fingerprint(one)
    assert_array_equal(many.decision_function(X), one.decision_function(X))


NAMES = st.text(max_size=3).filter(str.strip)


@given(SEEDS, OPTIONS, st.lists(NAMES, min_size=30, max_size=30, unique_by=meaning))
def test_category_names(seed, options, names):
    X, y, weights = random_problem(seed)
    renamed = X.assign(text=X["text"].map({f"k{code}": name for code, name in enumerate(names)}))
    renamed = renamed.astype({"text": "category"})
    assert fingerprint(fit(renamed, y, weights, **options)) == fingerprint(
        fit(X, y, weights, **options)
    )


@given(SEEDS, OPTIONS)
def test_rows_of_weight_zero(seed, options):
    X, y, weights = random_problem(seed)
    kept = np.random.default_rng(seed).random(len(y)) < 0.7
    kept[[y.argmin(), y.argmax()]] = True
    weights = kept * (1.0 if weights is None else weights)
    model = fit(X, np.where(kept, y, 9), weights, **options)
    assert fingerprint(model) == fingerprint(fit(X[kept], y[kept], weights[kept], **options))


@given(SEEDS, OPTIONS, st.lists(st.integers(-900, 900), min_size=3, max_size=3))
def test_scaling_columns_by_powers_of_two(seed, options, exponents):
    X, y, weights = random_problem(seed)
    scaled = X.copy()
    scaled.iloc[:, :3] *= np.exp2(exponents)
    half = slice(0, None, 2)
    scores = [
        fit(
            table[half], y[half], weights if weights is None else weights[half], **options
        ).decision_function(table.fillna(dict.fromkeys(X.columns[:3], 0)))
        for table in (X, scaled)
    ]
    assert_array_equal(*scores)
