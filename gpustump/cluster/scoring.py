"""Scoring a Dask collection, a partition at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.cluster.pieces import active_client, computed_pieces, results_of, whole_rows
from gpustump.inputs.arrays import Array, namespace, on_gpu
from gpustump.inputs.partition import Inputs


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


def ask_pieces(question: Callable[[Inputs], Any], inputs: Inputs) -> list[Any]:
    """The answer for each partition's inputs, worked out where that partition is."""

    def ask(*parts: Any) -> Any:
        return question(Inputs(*parts))

    with active_client() as client, computed_pieces(client, inputs) as pieces:
        by_input = zip(*(piece.inputs for piece in pieces), strict=True)
        return results_of(client, client.map(ask, *by_input, pure=False))
