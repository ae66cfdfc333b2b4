"""A parameter that names a column acts on that column, or says that it is ambiguous."""

import numpy as np
import pandas as pd
import pytest

from gpustump import AdaBoostClassifier

X = np.column_stack([np.arange(40), np.arange(40) % 2])
Y = np.arange(40) >= 20


def first_feature(columns, **parameters):
    model = AdaBoostClassifier(1, **parameters).fit(pd.DataFrame(X, columns=columns), Y)
    return model.stumps_[0].feature


@pytest.mark.filterwarnings("ignore:nothing could be learnt")
@pytest.mark.parametrize(
    ("columns", "constraint"),
    [(["a", "b"], pd.Series({"b": 0, "a": -1})), ([10, 20], {10: -1}), ([1, 2], {"1": -1})],
)
def test_a_constraint_reaches_the_column_that_it_names(columns, constraint):
    assert first_feature(columns) == str(columns[0])
    assert first_feature(columns, monotonic_cst=constraint) is None


def test_a_number_that_is_a_position_and_another_columns_label_is_refused():
    with pytest.raises(ValueError, match="both a position and another column's label"):
        first_feature([1, 2], categorical_features=[1])


def test_a_set_of_directions_has_no_order():
    with pytest.raises(ValueError, match="monotonic_cst must be"):
        first_feature(["a", "b"], monotonic_cst={1, -1})
