"""Ranking each feature's best split."""

import pickle
import pickletools

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from gpustump import DecisionStumpClassifier, rank_splits
from tests.support.naive_tree import NaiveTree, random_rows


@pytest.fixture
def forty_loans():
    def column(*runs):
        return [value for value, count in runs for _ in range(count)]

    term = column(("3 years", 16), ("5 years", 6), ("3 years", 4), ("5 years", 14))
    credit = column(("excellent", 9), ("fair", 9), ("poor", 4), ("fair", 4), ("poor", 14))
    return pd.DataFrame({"term": term, "credit": credit}), column(("safe", 22), ("risky", 18))


def test_the_forty_loans(forty_loans, backend):
    ranking = rank_splits(*forty_loans, backend=backend)
    assert [(split.feature, split.error) for split in ranking] == [("credit", 0.2), ("term", 0.25)]
    assert (ranking.no_split.feature, ranking.no_split.error) == (None, 0.45)
    assert [(b.categories, b.class_weights, b.output) for b in ranking[0].branches] == [
        (("excellent",), (0, 9), "safe"),
        (("fair",), (4, 9), "safe"),
        (("poor",), (14, 4), "risky"),
    ]
    stump = DecisionStumpClassifier(backend=backend).fit(*forty_loans)
    assert (stump.split_, stump.score(*forty_loans)) == (ranking[0], 0.8)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("criterion", ["error", "gini"])
def test_equals_the_naive_ranking(criterion, seed):
    rows = random_rows(np.random.default_rng(seed), 40, 2 + seed % 3)
    naive = NaiveTree(rows, criterion, max_depth=1)
    found = filter(None, (naive.best(rows, [feature]) for feature in range(6)))
    expected = sorted(found, key=lambda split: split[0])
    table = list(zip(*rows, strict=True))
    *ranked, constant = rank_splits(*table, criterion=criterion)

    assert ranked[0] == DecisionStumpClassifier(criterion).fit(*table).split_
    assert (constant.feature, len(constant.branches)) == (4, 1)
    for split, (costs, feature, _, branches) in zip(ranked, expected, strict=True):
        assert split.feature == feature
        assert getattr(split, criterion) == pytest.approx(costs[0] / sum(table[2]))
        weights = sorted(list(branch.class_weights) for branch in split.branches)
        assert weights == sorted(map(naive.weights, branches.values()))


def test_splits_that_err_alike_are_ranked_by_gini():
    y = [0, 0, 0, 0, 0, 0, 1, 1]
    X = np.c_[[0, 0, 0, 1, 1, 1, 0, 1], [0, 0, 0, 0, 1, 1, 1, 1]]
    ranked = [(split.feature, split.error, split.gini) for split in rank_splits(X, y)]
    assert ranked == [(1, 0.25, 0.25), (0, 0.25, 0.375)]


def test_columns_with_no_allowed_split_keep_their_order():
    for X in ([[1, 1], [1, 1]], [[1, 1], [2, 2]]):
        ranking = rank_splits(X, [0, 1], min_samples_leaf=2)
        assert [(split.feature, split.rule) for split in ranking] == [
            (0, "always: 0"),
            (1, "always: 0"),
        ]


@pytest.mark.parametrize("criterion", ["error", "gini"])
def test_a_pickled_ranking_is_equal_and_names_no_inner_class(criterion):
    cells, labels, weights = zip(*random_rows(np.random.default_rng(0), 60, 3), strict=True)
    ranking = rank_splits(cells, labels, np.sqrt(weights), criterion=criterion, min_samples_leaf=9)
    stored = pickle.dumps(ranking)
    assert list(pickle.loads(stored)) == list(ranking)
    texts = {value for _, value, _ in pickletools.genops(stored) if isinstance(value, str)}
    assert {text for text in texts if text.startswith("gpustump.")} == {
        "gpustump.estimators.ranking"
    }


def test_a_wide_ranking_prints_its_head_and_can_be_pickled():
    X = sparse.csr_array(([1.0], ([1], [70_000])), shape=(2, 100_000))
    ranking = pickle.loads(pickle.dumps(rank_splits(X, [0, 1], backend="numpy")))
    assert [split.feature for split in [*ranking[:2], ranking[-1]]] == [70_000, 0, 99_999]
    assert repr(ranking).splitlines()[-2:] == [
        "(99,950 more)",
        "(no split)     0.5000  0.5000  always: 0",
    ]


@pytest.mark.parametrize(
    ("values", "condition"),
    [
        ([0.1, 0.2, 0.3], "x[0] <= 0.15"),
        ([20180130, 20180131, 20180132], "x[0] <= 20180130.5"),
        ([1.0000001, 1.0000003, 1.0000005], "x[0] <= 1.0000002"),
        ([50_000.002, 50_000.004, 50_000.006], "x[0] <= 50000.003"),
        ([-np.inf, 0, 1], "x[0] <= -inf"),
        (np.array(["2020-01-01", "2020-01-03", "2020-01-09"], "M8[D]"), "x[0] <= 2020-01-02"),
        (np.array([1, 3, 9], "m8[h]"), "x[0] <= 2:00:00"),
    ],
)
def test_a_threshold_is_printed_in_enough_digits(values, condition):
    assert rank_splits(np.c_[values], [0, 1, 1])[0].branches[0].condition == condition
