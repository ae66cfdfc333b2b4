"""A table whose names and values are hard to store."""

import numpy as np
import pandas as pd


def awkward_table(n_classes, n_rows=300):
    """A column of every kind, each with a say in the label."""
    random = np.random.default_rng(0)
    codes = random.integers(4, size=(6, n_rows))
    X = pd.DataFrame(
        {
            "amount": random.normal(size=n_rows),
            "extreme": np.array([-np.inf, 5e-324, np.inf, np.nan])[codes[0]],
            'a"; DROP\n': np.array(["O'Brien", "=1+1", "\u00e9\U0001f600", None])[codes[1]],
            "grade": pd.Categorical.from_codes(codes[2], list("dcba"), ordered=True),
            "code": pd.Categorical(np.array([-np.inf, 0.1, 2, 1e300])[codes[3]]),
            "day": np.datetime64("2020-01-01") + codes[4],
            "wait": codes[5].astype("m8[s]"),
            "id": [f"row {row}" for row in range(n_rows)],
        }
    )
    score = (codes % 3).sum(axis=0) + X["amount"].to_numpy()
    return X, score.argsort().argsort() * n_classes // n_rows
