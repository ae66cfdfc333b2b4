"""`bins` and `special_values` give one machine's model on a cluster."""

import numpy as np
import pandas as pd
import pytest

from gpustump import AdaBoostClassifier, AdditiveClassifier
from tests.support.dask_tables import assert_fits_alike, numbers

pytestmark = pytest.mark.usefixtures("client")

OWN = {
    "bins": {"b": [-1, 0, 9], "c": [], "home": [["own"], ["rent", "boat"]]},
    "special_values": {"a": [-999, 7]},
    "backend": "numpy",
}


@pytest.mark.parametrize(
    ("estimator", "n_rows"),
    [(AdaBoostClassifier(8, **OWN), 40_000), (AdditiveClassifier(max_rounds=30, **OWN), 600)],
)
def test_codes_in_only_one_partition(estimator, n_rows):
    values, y = numbers(n_rows)
    X = pd.DataFrame(values, columns=list("abcde"))
    X["home"] = np.random.default_rng(0).choice(["own", "rent", "boat", "tent"], n_rows)
    X.loc[np.flatnonzero(y[:100]), "a"] = -999
    assert_fits_alike(estimator, [100, 350], X, y)
