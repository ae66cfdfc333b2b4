"""The promise: the same model, bit for bit, whatever runs it."""

import numpy as np
import pytest

from gpustump import AdaBoostClassifier


def make_problem(n_rows, n_features, n_classes):
    random = np.random.default_rng(n_rows)
    X = random.normal(size=(n_rows, n_features)).astype(np.float32)
    X[:, 1] = random.integers(6, size=n_rows)
    X[:, 2] = X[:, 2].round()
    signal = (
        X[:, 0]
        + np.sin(2 * X[:, 1])
        + X[:, 2] * X[:, 2] / 2
        + X[:, -1]
        + random.normal(size=n_rows)
    )
    y = np.quantile(signal, np.arange(1, n_classes) / (n_classes + 1)).searchsorted(signal)
    X[random.random(X.shape) < 0.03] = np.nan
    return X, y, random.exponential(size=n_rows)


def fingerprint(problem, **parameters):
    model = AdaBoostClassifier(categorical_features=[1], **parameters).fit(*problem)
    return model.stumps_, model.probability_scale_, model.decision_function(problem[0]).tobytes()


@pytest.mark.parametrize("algorithm", ["discrete", "real"])
@pytest.mark.parametrize("n_classes", [2, 5])
def test_numba_matches_numpy_on_any_number_of_threads(algorithm, n_classes):
    problem = make_problem(40_000, 21, n_classes)
    expected = fingerprint(problem, n_estimators=25, algorithm=algorithm, backend="numpy")
    for n_jobs in (1, 2, 7):
        options = {"algorithm": algorithm, "backend": "numba", "n_jobs": n_jobs}
        assert fingerprint(problem, n_estimators=25, **options) == expected


@pytest.mark.parametrize("algorithm", ["discrete", "real"])
def test_numba_matches_numpy_where_most_cells_of_a_column_are_alike(algorithm):
    X, y, weights = make_problem(6000, 150, 3)
    common = np.random.default_rng(0).random(X.shape) < 0.9
    problem = np.where(common, np.resize([0, 3, np.nan, -9, 0.1], 150), X), y, weights
    expected = fingerprint(problem, n_estimators=40, algorithm=algorithm, backend="numpy")
    for n_jobs in (1, 7):
        options = {"algorithm": algorithm, "backend": "numba", "n_jobs": n_jobs}
        assert fingerprint(problem, n_estimators=40, **options) == expected


@pytest.mark.parametrize("algorithm", ["discrete", "real"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_cupy_matches_numpy(gpu_rounds, algorithm, n_classes):
    problem, options = (
        make_problem(5000, 21, n_classes),
        {"n_estimators": 20, "algorithm": algorithm},
    )
    expected = fingerprint(problem, backend="numpy", **options)
    assert fingerprint(problem, backend="cupy", **options) == expected


@pytest.mark.card
@pytest.mark.parametrize("algorithm", ["discrete", "real"])
@pytest.mark.parametrize("shape", [(3_000_000, 28, 2), (200_000, 150, 2), (100_000, 9, 150)])
def test_cupy_matches_numba_when_the_card_is_full_of_blocks(gpu_rounds, algorithm, shape):
    problem, options = make_problem(*shape), {"n_estimators": 100, "algorithm": algorithm}
    expected = fingerprint(problem, backend="numba", **options)
    assert fingerprint(problem, backend="cupy", **options) == expected


@pytest.mark.parametrize("algorithm", ["discrete", "real"])
@pytest.mark.parametrize(
    "options",
    [
        {"monotonic_cst": {0: 1, 2: -1}},
        {"early_stopping": True, "n_iter_no_change": 7, "random_state": 0},
        {"learning_rate": 1.9},
        {"learning_rate": 0.05},
        {"min_samples_leaf": 130},
    ],
    ids=lambda options: str(next(iter(options.items()))),
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_compiled_rounds_decide_as_interpreted_ones_do(algorithm, options):
    problem = make_problem(800, 6, 2)
    options = {"n_estimators": 150, "algorithm": algorithm, **options}
    expected = fingerprint(problem, backend="numpy", **options)
    assert fingerprint(problem, backend="numba", **options) == expected


def assert_carries_on(backend, n_classes):
    problem = make_problem(600, 6, n_classes)
    options = {"categorical_features": [1], "monotonic_cst": {0: 1} if n_classes == 2 else None}
    model = AdaBoostClassifier(13, warm_start=True, backend=backend, **options).fit(*problem)
    model.set_params(n_estimators=40).fit(*problem)
    assert model.stumps_ == AdaBoostClassifier(40, backend="numpy", **options).fit(*problem).stumps_


@pytest.mark.parametrize("n_classes", [2, 3, 40])
def test_compiled_rounds_carry_on_from_a_warm_start(n_classes):
    assert_carries_on("numba", n_classes)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_gpu_carries_on_from_a_warm_start(gpu_rounds, n_classes):
    assert_carries_on("cupy", n_classes)


def test_a_gpu_settles_a_near_tie_for_the_first_feature(gpu_rounds):
    """The second column errs less, but by too little to count."""
    X = np.array([[0, 0], [0, 0], [1, 1], [1, 1], [1, 0], [0, 0]], float)
    y, weights = np.array([0, 0, 1, 1, 0, 1]), np.array([1, 1, 1, 1, 1e-13, 0.5])
    stumps = [
        AdaBoostClassifier(3, backend=b).fit(X, y, weights).stumps_ for b in ("cupy", "numpy")
    ]
    assert stumps[0] == stumps[1]
    assert stumps[0][0].feature == 0


@pytest.mark.parametrize("n_classes", [2, 3, 40])
def test_boosters_and_folds_give_one_model_however_threads_share_them(n_classes):
    problem = make_problem(900, 6, n_classes)
    expected = fingerprint(problem, n_estimators=90, backend="numpy")
    for n_jobs in (1, 2, 7):
        assert fingerprint(problem, n_estimators=90, backend="numba", n_jobs=n_jobs) == expected


@pytest.mark.parametrize("algorithm", ["discrete", "real"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_numba_matches_numpy_where_few_valued_columns_share_a_byte(algorithm, n_classes):
    random = np.random.default_rng(0)
    n_values = [256, 6, 1, 2, 2, 2, 3, 16, 16, 128, 129, 85, 1, 7, 5000, *[40, 4] * 10]
    X = np.column_stack([random.integers(n, size=20_000) for n in n_values]).astype(float)
    signal = np.sin(X) @ random.normal(size=len(n_values)) + random.normal(size=len(X))
    X[::7, [3, 7]] = np.nan
    problem = X, np.quantile(signal, np.arange(1, n_classes) / n_classes).searchsorted(signal)
    expected = fingerprint(problem, n_estimators=60, algorithm=algorithm, backend="numpy")
    for n_jobs in (1, 3):
        options = {"algorithm": algorithm, "backend": "numba", "n_jobs": n_jobs}
        assert fingerprint(problem, n_estimators=60, **options) == expected


def test_numba_matches_numpy_on_a_table_too_wide_to_transpose():
    problem = make_problem(20_000, 520, 2)
    expected = fingerprint(problem, n_estimators=12, backend="numpy")
    assert fingerprint(problem, n_estimators=12, backend="numba", n_jobs=3) == expected
