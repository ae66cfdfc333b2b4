"""One rule matches cells with labels, for one row as for many."""

import numpy as np
import pandas as pd
import pytest

from gpustump import DecisionStumpClassifier
from gpustump.inputs.categories import Vocabulary


@pytest.mark.parametrize("n_rows", [1, 100])
@pytest.mark.parametrize(
    ("trained", "given"),
    [
        (["36 months", "60 months"], [" 36 months", "60\u00a0months\u00a0"]),
        ([" 36 months", " 60 months"], ["36 months", "60 months"]),
        (["\u00c5re", "Are"], ["A\u030are", "Are"]),
        (["02134", "10001"], [2134, 10001]),
        (["02134", "10001"], ["2134.0", "010001"]),
        ([2134, 10001], ["02134", "10001.0"]),
        (["True", "False"], [True, False]),
        ([True, False], ["TRUE", "false"]),
        (["0.50", "1.25"], [0.5, 1.25]),
        (["a", " a"], ["a", " a"]),
        ([0.1, 1 / 3], np.float32([0.1, 1 / 3])),
        (np.float32([0.1, 1 / 3]), [0.1, 1 / 3]),
        (np.float32([0.05, 0.7, np.inf]), ["0.05", "0.7", "inf"]),
        (["a", None], ["a", ""]),
        (["a", " "], ["a", None]),
    ],
    ids=lambda values: ascii(list(values)),
)
def test_respelled_labels_score_the_same(trained, given, n_rows):
    stump = DecisionStumpClassifier(categorical_features=["x"], handle_unknown="error")
    stump.fit(pd.DataFrame({"x": trained}), range(len(trained)))
    for row in range(len(given)):
        rows = pd.DataFrame({"x": given}).iloc[[row] * n_rows]
        assert stump.predict(rows).tolist() == [row] * n_rows


@pytest.mark.parametrize(
    ("labels", "cell"),
    [
        (["07", "007"], 7),
        (["1.1"], "1.10"),
        (["1e5"], "100000"),
        (["rent"], "Rent"),
        (["1", "0"], "true"),
        ([2**24], 2**24 + 1),
        ([2**60], str(2**60 + 1)),
        ([0.1], 0.1 + 1e-12),
        ([0.1, 0.1 + 1e-12], float(np.float32(0.1))),
        ([1], "9" * 5000),
        ([0.5], 10**400),
    ],
    ids=lambda value: str(value)[:20],
)
def test_other_values_and_ambiguous_ones_match_nothing(labels, cell):
    assert Vocabulary(labels).find(cell) is None
