"""The bin edges of a table, as a fit would choose them."""

import numpy as np

from gpustump.binning import numbers as binning
from gpustump.inputs.arrays import in_turn
from gpustump.inputs.schema import Schema
from gpustump.inputs.table import ArrayTable, SparseTable


def edges_of(table, max_bins, rows=None, weights=None):
    schema = Schema(table.n_features, None, {}, {})
    training = weights if rows is None or weights is None else weights[rows]
    whole = table, rows, training, in_turn
    if isinstance(table, SparseTable):
        edges = binning.sparse_edges(np.inf, max_bins, *whole)
    else:
        rows = np.arange(table.n_rows) if rows is None else rows
        drawn = rows[binning.draw_for_edges(len(rows))]
        ask = None if len(drawn) == len(rows) else lambda question: [question(*whole)]
        sample = table.excerpt(drawn), schema, None if weights is None else weights[drawn]
        edges = binning.edges_from_sample(*sample, ask, max_bins, in_turn)
    return [edges[feature].tolist() for feature in range(len(edges))]


def column_edges(values, max_bins, **options):
    return edges_of(ArrayTable(np.array(values, float)[:, None]), max_bins, **options)[0]
