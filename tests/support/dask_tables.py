"""Tables divided at chosen rows, and the comparison of a cluster's model with one machine's."""

from itertools import pairwise

import numpy as np
import pytest
from sklearn.base import clone

from tests.support.models import fingerprint

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
pytest.importorskip("distributed")


def divided(data, cuts):
    """A Dask collection of the array, frame or series, whose partitions start at `cuts`."""
    if data is None:
        return None
    bounds = [0, *cuts, len(data)]
    if isinstance(data, np.ndarray):
        return da.from_array(data, (tuple(np.diff(bounds).tolist()), *data.shape[1:]))
    return joined([data.iloc[start:stop] for start, stop in pairwise(bounds)])


def joined(parts):
    """A Dask frame or series with exactly these partitions, whatever their types."""
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed(list(map(dask.delayed, parts)), parts[0][:0], verify_meta=False)


def numbers(n_rows, n_classes=2, seed=0):
    """Five columns with some gaps, and classes that depend on them."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 5))
    signal = X[:, :3].sum(axis=1) + random.normal(size=n_rows)
    X[random.random(X.shape) < 0.05] = np.nan
    return X, signal.argsort().argsort() * n_classes // n_rows


def assert_same_model(on_cluster, alone):
    ours, theirs = on_cluster.model_.features, alone.model_.features
    assert fingerprint(on_cluster) == fingerprint(alone)
    assert ours.counts.tobytes() == theirs.counts.tobytes()
    assert (ours.schema.names, ours.schema.units) == (theirs.schema.names, theirs.schema.units)
    assert _categories(ours) == _categories(theirs)
    np.testing.assert_equal(vars(on_cluster.model_.score_bands), vars(alone.model_.score_bands))
    assert repr(on_cluster.model_.classes) == repr(alone.model_.classes)


def assert_fits_alike(model, cuts, X, y, weights=None):
    """Fit on the divided rows and on the whole, and return the cluster's model."""
    on_cluster = clone(model).fit(*(divided(data, cuts) for data in (X, y, weights)))
    assert_same_model(on_cluster, clone(model).fit(X, y, weights))
    return on_cluster


def _categories(features):
    return {f: (c.labels, c.bins, c.ordered) for f, c in features.schema.categories.items()}
