"""The bin edges that a fit chooses."""

import numpy as np

from gpustump import DecisionStumpClassifier


def edges_of(X, max_bins, weights=None, **options):
    """Each column's edges. Rows alternate between two classes."""
    y = np.arange(X.shape[0]) % 2
    model = DecisionStumpClassifier(max_bins=max_bins, backend="numpy", **options)
    edges = model.fit(X, y, weights).model_.features.edges
    return [edges[feature].tolist() for feature in range(len(edges))]


def column_edges(values, max_bins, weights=None):
    return edges_of(np.array(values, float)[:, None], max_bins, weights)[0]
