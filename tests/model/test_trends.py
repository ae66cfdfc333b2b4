"""A constraint that goes against the training rows gets a warning."""

import numpy as np
import pytest

from gpustump import AdaBoostClassifier, AdditiveClassifier


@pytest.mark.parametrize("other", [np.nan, -999])
@pytest.mark.parametrize("make", [AdaBoostClassifier, AdditiveClassifier])
def test_it_does_so_even_if_missing_or_special_values_keep_the_column_in_use(make, other):
    random = np.random.default_rng(0)
    X = random.normal(size=(1000, 2))
    is_other = random.random(1000) < 0.3
    y = X.sum(axis=1) + 4 * is_other + random.normal(size=1000) > 1
    X[is_other, 0] = other
    model = make(monotonic_cst={0: -1}, special_values={0: [-999]}, backend="numpy")
    with pytest.warns(UserWarning, match="column 0 .* the rows show the opposite"):
        model.fit(X, y)
