"""Scoring a Dask collection, a partition at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.cluster.pieces import active_client, computed_pieces, results_of, whole_rows
from gpustump.data.arrays import Array, Floats, namespace, on_gpu, to_host
from gpustump.data.partition import Inputs
from gpustump.data.row_values import check_total_weight, read_numbers, read_partition_weights


def score_lazily(
    X: Any,
    offset: Any,
    score: Callable[[Any, Any], Array],
    finish: Callable[[Array], Array],
    n_outputs: int,
    classes: NDArray[Any] | None,
) -> Any:
    """`score` of each partition and its offsets, which is `finish` of (rows, outputs) scores.

    An array gives an array. A frame gives a series, or a frame with a column per class, which
    keeps the index and so can be assigned back to it.
    """
    if X.ndim != 2:
        raise ValueError(f"X must have two dimensions, rows and features, but has {X.ndim}")
    if np.ndim(offset) and getattr(offset, "npartitions", None) != whole_rows(X).npartitions:
        raise ValueError("offset must be one number, or a Dask collection partitioned as X is")
    one_row = np.zeros((1, n_outputs))
    if hasattr(X, "map_partitions"):
        empty = _with_index(finish(one_row), [0], classes).iloc[:0]
        work = partial(_score_frame, score=score, empty=empty, classes=classes)
        return X.map_partitions(work, offset, meta=empty)
    X = whole_rows(X)
    offset = offset[:, None] if np.ndim(offset) else offset
    empty = finish(namespace(X._meta).asarray(one_row) if on_gpu(X._meta) else one_row)[:0]
    work = partial(_score_block, score=score, empty=empty)
    if empty.ndim == 1:
        return X.map_blocks(work, offset, meta=empty, dtype=empty.dtype, drop_axis=1)
    chunks = X.chunks[0], empty.shape[1:]
    return X.map_blocks(work, offset, meta=empty, dtype=empty.dtype, chunks=chunks)


def _score_block(block: Array, offset: Any, score: Callable[..., Array], empty: Array) -> Array:
    return score(block, offset[:, 0] if np.ndim(offset) else offset) if block.shape[0] else empty


def _score_frame(
    frame: Any, offset: Any, score: Callable[..., Array], empty: Any, classes: Any
) -> Any:
    if len(frame) == 0:
        return empty.set_axis(frame.index)
    return _with_index(score(frame, offset), frame.index, classes)


def _with_index(values: NDArray[Any], index: Any, classes: NDArray[Any] | None) -> Any:
    import pandas

    if values.ndim == 1:
        return pandas.Series(values, index)
    return pandas.DataFrame(values, index, classes)


def cluster_accuracy(
    accuracy: Callable[[Any, Any, Floats], float], X: Any, y: Any, sample_weight: Any
) -> float:
    """The mean of each partition's accuracy, weighted by its rows' weight."""
    parts = _ask_pieces(partial(_weigh_accuracy, accuracy), Inputs(X, y, sample_weight))
    rights, totals = zip(*parts, strict=True)
    check_total_weight(sum(totals), "sample_weight")
    return sum(rights) / sum(totals)


def cluster_r2(predict: Callable[[Any], Array], X: Any, y: Any, sample_weight: Any) -> float:
    """One less the weighted squared error, as a share of that of predicting the mean."""
    parts = _ask_pieces(partial(_sum_squares, predict), Inputs(X, y, sample_weight))
    totals, means, deviations, errors = np.array(parts).T
    check_total_weight(totals.sum(), "sample_weight")
    between = (totals * np.square(means - np.average(means, weights=totals))).sum()
    if (variation := deviations.sum() + between) == 0:
        return float(errors.sum() == 0)
    return float(1 - errors.sum() / variation)


def _ask_pieces(question: Callable[..., Any], inputs: Inputs) -> list[Any]:
    """The answer for each partition's number of rows, X, y and weights."""
    with active_client() as client, computed_pieces(client, inputs) as pieces:
        arguments = zip(*[(piece.n_rows, *piece.inputs[:3]) for piece in pieces], strict=True)
        return results_of(client, client.map(question, *arguments, pure=False))


def _sum_squares(
    predict: Callable[[Any], Array], n_rows: int, X: Any, y: Any, sample_weight: Any
) -> tuple[float, ...]:
    """The weight, the mean of y, and the weighted squares of its deviations and of the errors."""
    weights, values = _weights(sample_weight, n_rows), read_numbers(y, n_rows, "y")
    total = weights.sum()
    mean = (weights * values).sum() / (total or 1)
    deviations, errors = values - mean, values - to_host(predict(X))
    return total, mean, (weights * deviations**2).sum(), (weights * errors**2).sum()


def _weights(sample_weight: Any, n_rows: int) -> Floats:
    given = 1.0 if sample_weight is None else sample_weight
    return read_partition_weights(given, n_rows, "sample_weight")


def _weigh_accuracy(
    accuracy: Callable[[Any, Any, Floats], float], n_rows: int, X: Any, y: Any, sample_weight: Any
) -> tuple[float, float]:
    weights = _weights(sample_weight, n_rows)
    total = float(weights.sum())
    return total and total * accuracy(X, y, weights), total
