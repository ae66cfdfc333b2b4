"""The stump and the greedy tree."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import log_loss
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpustump import DecisionStumpClassifier, GreedyTreeClassifier, load
from tests.support.naive_tree import NaiveTree, random_rows


def fit_both(rows, criterion, max_depth=None, min_leaf=1, backend="numpy", convert=list):
    cells, labels, weights = zip(*rows, strict=True)
    tree = GreedyTreeClassifier(max_depth, criterion, min_samples_leaf=min_leaf, backend=backend)
    tree.fit(convert(cells), labels, weights)
    return tree, NaiveTree(rows, criterion, max_depth, min_leaf)


def assert_agree(tree, naive, rows, convert=list):
    cells = [row.cells for row in rows]
    assert_allclose(tree.predict_proba(convert(cells)), list(map(naive.shares, cells)), atol=1e-15)


def as_floats(cells):
    return np.array(cells, float)


def as_sparse(cells):
    return sparse.csr_array(as_floats(cells))


@parametrize_with_checks([DecisionStumpClassifier(), GreedyTreeClassifier()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("max_depth", [1, 3, None])
@pytest.mark.parametrize("n_classes", [2, 3, 5])
@pytest.mark.parametrize("criterion", ["error", "gini"])
def test_equals_the_naive_tree_on_old_and_new_rows(criterion, n_classes, max_depth):
    random = np.random.default_rng([n_classes, max_depth or 0])
    rows = random_rows(random, 120, n_classes)
    tree, naive = fit_both(rows, criterion, max_depth)
    assert_agree(tree, naive, rows + random_rows(random, 300, n_classes, categories="abcdz"))


@pytest.mark.parametrize("min_leaf", [2, 9, 1000])
def test_equals_the_naive_tree_with_a_leaf_size(min_leaf):
    rows = random_rows(np.random.default_rng(min_leaf), 150, 3, categories=None)
    assert_agree(*fit_both(rows, "error", min_leaf=min_leaf, convert=as_floats), rows)


@pytest.mark.parametrize("convert", [as_floats, as_sparse])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_every_backend_grows_the_naive_tree(backend, n_classes, convert):
    rows = random_rows(np.random.default_rng(1), 80, n_classes, categories=None)
    tree, naive = fit_both(rows, "gini", 5, backend=backend, convert=convert)
    assert tree.backend_ == backend
    assert_agree(tree, naive, rows, convert)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_a_table_of_many_blocks_and_threads_equals_scikit_learn(convert):
    random = np.random.default_rng(0)
    X = random.integers(255, size=(70_000, 35)).astype(np.float32)
    y = (X[:, 0] + X[:, 34] + random.integers(200, size=len(X))) // 240
    weights = random.uniform(1, 2, len(X))
    theirs = DecisionTreeClassifier(max_depth=3, random_state=0).fit(X, y, weights)
    for backend in ("numpy", "numba"):
        ours = GreedyTreeClassifier(3, "gini", backend=backend, n_jobs=2).fit(
            convert(X), y, weights
        )
        assert_allclose(ours.predict_proba(convert(X)), theirs.predict_proba(X))


def test_a_level_too_wide_to_search_at_once_equals_the_naive_tree():
    rows = random_rows(np.random.default_rng(2), 40, 3, categories=None)

    def with_empty_columns(cells):
        return sparse.hstack([as_sparse(cells), sparse.csr_array((len(cells), 40_000))], "csr")

    assert_agree(*fit_both(rows, "error", convert=with_empty_columns), rows, with_empty_columns)


@pytest.mark.filterwarnings("ignore:column")
def test_every_backend_numbers_the_nodes_alike_and_sends_new_rows_to_the_same(backend):
    random = np.random.default_rng(4)
    rows, new_rows = random_rows(random, 150, 3), random_rows(random, 600, 3, categories="abcdz")
    tree, naive = fit_both(rows, "error", backend=backend)
    assert_agree(tree, naive, new_rows)
    on_numpy, _ = fit_both(rows, "error")
    cells = [row.cells for row in new_rows]
    assert tree.splits_ == on_numpy.splits_
    assert_array_equal(tree.apply(cells), on_numpy.apply(cells))


@pytest.mark.parametrize("criterion", ["error", "gini"])
def test_nodes_searched_together_keep_their_own_classes_and_scale(criterion):
    rows = random_rows(np.random.default_rng(3), 150, 12)
    rows = [row._replace(weight=row.weight * 3 ** (row.label % 4)) for row in rows]
    assert_agree(*fit_both(rows, criterion), rows)


def test_gini_equals_scikit_learn_where_no_splits_tie():
    random = np.random.default_rng(0)
    X, y = random.integers(100, size=(2000, 6)), random.integers(3, size=2000)
    weights = random.uniform(1, 2, 2000)
    ours = GreedyTreeClassifier(3, "gini").fit(X, y, weights)
    theirs = DecisionTreeClassifier(max_depth=3, random_state=0).fit(X, y, weights)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X))
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-12)
    assert (ours.get_depth(), ours.get_n_leaves()) == (3, theirs.get_n_leaves())


def test_a_split_that_gains_nothing_is_still_taken_so_xor_is_learnt():
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    assert GreedyTreeClassifier().fit(X, y).predict(X).tolist() == y


def noisy_xor(n_rows, seed):
    """Two flags whose XOR is the label nine times in ten, and two columns of noise."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.integers(2, size=(n_rows, 2)), columns=["a", "b"])
    X["shade"] = random.choice([*"pqr"], n_rows)
    X["flag"] = random.integers(2, size=n_rows)
    return X, (X["a"] != X["b"]) ^ (random.random(n_rows) < 0.1)


def test_pruning_keeps_what_xor_needs_and_counts_weights_as_rows(tmp_path):
    X, y = noisy_xor(2000, 0)
    tree = GreedyTreeClassifier().fit(X, y)
    assert_array_equal(tree.predict(X), X["a"] != X["b"])
    assert tree.get_n_leaves() < GreedyTreeClassifier(min_samples_leaf=1).fit(X, y).get_n_leaves()
    counts = X.assign(y=y).value_counts().reset_index()
    assert str(GreedyTreeClassifier().fit(counts[list(X)], counts["y"], counts["count"])) == str(
        tree
    )
    tree.save(tmp_path / "tree.json")
    assert_array_equal(load(tmp_path / "tree.json").apply(X), tree.apply(X))


@pytest.mark.parametrize("n_rows", [100, 250, 499])
def test_the_default_tree_beats_the_base_rate_on_a_small_noisy_table(n_rows):
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows + 3000, 5))
    y = (X[:, 0] > 0) ^ (random.random(len(X)) < 0.2)
    tree = GreedyTreeClassifier().fit(X[:n_rows], y[:n_rows])
    assert log_loss(y[n_rows:], tree.predict_proba(X[n_rows:])) < np.log(2)


def test_the_default_tree_learns_a_rare_class_and_no_noise():
    random = np.random.default_rng(0)
    X = random.integers(50, size=(5000, 5))
    y = np.where(np.arange(5000) < 10, 2, random.random(5000) < 0.3)
    X[:10, 3] = -999
    tree = GreedyTreeClassifier().fit(X, y)
    assert (tree.predict(X[:10]) == 2).all()
    assert tree.get_n_leaves() == 2


def test_the_default_tree_beats_the_base_rate_on_loans(real_table):
    X = real_table("lending_club").sample(20_000, random_state=0)
    y = X.pop("target")
    tree = GreedyTreeClassifier(backend="numpy", handle_unknown="ignore").fit(X[::2], y[::2])
    prior = np.tile(y[::2].value_counts(normalize=True).sort_index(), (10_000, 1))
    assert log_loss(y[1::2], tree.predict_proba(X[1::2])) < log_loss(y[1::2], prior)


def test_a_tree_deeper_than_the_recursion_limit_fits_predicts_prints_and_pickles():
    X, y = sparse.eye_array(2400, 1200, format="csr"), np.repeat([1, 0], 1200)
    tree = pickle.loads(pickle.dumps(GreedyTreeClassifier(None, backend="numpy").fit(X, y)))
    assert tree.get_depth() == 1200
    assert_array_equal(tree.predict(X), y)
    assert len(str(tree).splitlines()) == 2401


@pytest.fixture
def loans():
    X = pd.DataFrame(
        [("poor", 10), ("poor", 20), ("poor", 90), ("good", 15), ("good", 80), (None, 15)],
        columns=["credit", "income"],
    )
    y = ["risky", "risky", "safe", "safe", "safe", "risky"]
    return GreedyTreeClassifier().fit(X, y, [1, 1, 1, 1.5, 1000, 1])


def test_a_tree_prints_as_rules(loans):
    assert str(loans).splitlines() == [
        "all rows: safe (1,002.5 of 1,005.5)",
        "|  credit = good: safe (1,001.5 of 1,001.5)",
        "|  credit = poor: risky (2 of 3)",
        "|  |  income <= 50: risky (2 of 2)",
        "|  |  income > 50: safe (1 of 1)",
        "|  credit is missing: risky (1 of 1)",
    ]
    assert [split.feature for split in loans.splits_] == ["credit", "income"]
    assert str(GreedyTreeClassifier(2)) == "GreedyTreeClassifier(max_depth=2)"


def test_an_unseen_category_stops_at_its_node(loans):
    row = pd.DataFrame({"income": [10], "credit": ["unheard of"]})
    loans.set_params(handle_unknown="ignore")
    assert loans.apply(row).tolist() == [0]
    assert_allclose(loans.predict_proba(row), [[3 / 1005.5, 1002.5 / 1005.5]])


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_a_new_gap_stops_at_its_node_with_a_warning(loans, backend):
    loans.set_params(backend=backend)
    row = pd.DataFrame({"credit": ["poor"], "income": [np.nan]})
    with pytest.warns(UserWarning, match=r"\['income'\] have missing values.*class shares"):
        assert_allclose(loans.predict_log_proba(row), np.log([[2 / 3, 1 / 3]]))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_a_gap_that_no_fork_asks_about_is_no_cause_for_warning(loans, backend):
    loans.set_params(backend=backend)
    row = pd.DataFrame({"credit": ["good"], "income": [np.nan]})
    assert loans.predict_log_proba(row).tolist() == [[-np.inf, 0]]


def test_ordered_categories_split_by_threshold_and_unseen_ones_stop():
    grades = pd.DataFrame({"grade": pd.Categorical(list("CBA"), list("CBA"), ordered=True)})
    stump = DecisionStumpClassifier().fit(grades, [0, 0, 1])
    assert repr(stump.split_) == "grade in {C, B}: 0; grade = A: 1 (error 0)"
    assert stump.split_.threshold == "B"
    assert_allclose(stump.predict_proba(pd.DataFrame({"grade": list("ABZ")}))[:, 1], [1, 0, 1 / 3])


def test_categories_too_small_for_a_leaf_share_one():
    X = [[label] for label in "aaabbbcd"]
    split = DecisionStumpClassifier(min_samples_leaf=2).fit(X, [0, 0, 0, 1, 1, 1, 0, 0]).split_
    assert [branch.categories for branch in split.branches] == [("a",), ("b",), ("c", "d")]


def test_the_most_categories_each_get_a_branch():
    X = pd.DataFrame({"kind": np.repeat([*(f"k{n}" for n in range(254)), None], 20)})
    y = np.arange(255).repeat(20) % 3
    tree = GreedyTreeClassifier().fit(X, y)
    assert (tree.get_n_leaves(), tree.score(X, y)) == (255, 1)


@pytest.mark.parametrize("column", [[3, 3, 3], [np.nan] * 3])
def test_with_nothing_to_split_the_model_is_the_prior(column):
    stump = DecisionStumpClassifier().fit(np.c_[column], ["a", "b", "b"])
    assert repr(stump.split_) == "always: b (error 0.3333)"
    assert_allclose(stump.predict_proba([[0]]), [[1 / 3, 2 / 3]])
    assert stump.feature_importances_.tolist() == [0]


@pytest.mark.parametrize("weights", [[1, 1, 1e-20], [1e-300, 1, 1e-150], [1e300, 1, 1e300]])
def test_no_row_is_too_light_to_be_separated(weights):
    X, y = [[0], [1], [2]], [0, 1, 0]
    assert GreedyTreeClassifier().fit(X, y, weights).predict(X).tolist() == y


def test_classes_that_tie_but_for_rounding_go_to_the_first():
    stump = DecisionStumpClassifier().fit([[0]] * 3, [0, 1, 1], [3.3, 1.1, 2.2])
    assert stump.predict([[0]]) == stump.predict_proba([[0]]).argmax() == 0


EDGE_VALUES = np.array([-np.inf, -1, -1e-45, 0, 1e-45, 1, 1 + 2**-23, np.inf, np.nan])


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_neighbouring_and_extreme_values_are_separated(backend, dtype, order):
    X, y = np.array(np.c_[np.zeros(9), EDGE_VALUES], dtype, order=order), np.arange(9)
    assert_array_equal(GreedyTreeClassifier(None, backend=backend).fit(X, y).predict(X), y)


@pytest.mark.parametrize("order", ["C", "F"])
def test_gpu_input_gives_gpu_probabilities(cupy, order):
    host = np.array(np.c_[np.zeros(9), EDGE_VALUES], np.float32, order=order)
    X, y = cupy.asarray(host), np.arange(9)
    tree = GreedyTreeClassifier(None).fit(X, y)
    assert (tree.backend_, tree.get_depth()) == ("cupy", 8)
    assert isinstance(tree.predict_proba(X), cupy.ndarray)
    assert_array_equal(tree.predict_proba(X).get(), np.eye(9))
    assert_array_equal(tree.predict(X), y)


def test_gpu_input_may_have_categories(cupy):
    X = cupy.asarray(np.array([[5.0], [6.0], [7.0], [8.0]]))
    stump = DecisionStumpClassifier(categorical_features=[0]).fit(X[:3], [0, 1, 0])
    assert stump.backend_ == "cupy"
    assert_allclose(stump.predict_proba(X).get()[:, 1], [0, 1, 0, 1 / 3])


@pytest.mark.parametrize(
    ("name", "value"), [("criterion", "entropy"), ("max_depth", 0), ("min_samples_leaf", 0.5)]
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=f"{name} must be .*, not {value!r}"):
        GreedyTreeClassifier(**{name: value}).fit([[0], [1]], [0, 1])
