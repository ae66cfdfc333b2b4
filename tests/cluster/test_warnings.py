"""A warning raised on a worker reaches the user."""

import time

import numpy as np

from gpustump import AdaBoostClassifier
from tests.support.dask_tables import divided


def test_a_warning_from_lazy_scoring_reaches_the_client(client, recwarn):
    model = AdaBoostClassifier(2).fit([[0.0], [1.0]], [0, 1])
    model.predict(divided(np.array([[0.0], [np.nan]]), [1])).compute()
    for _ in range(100):  # Warnings travel apart from results.
        if any("had none in training" in str(warning.message) for warning in recwarn):
            return
        time.sleep(0.1)
    raise AssertionError("no warning reached the client")
