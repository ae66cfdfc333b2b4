"""Finishing the scores of many rows a block at a time, on several threads."""

from collections.abc import Callable

import numpy as np

from gpustump.data.arrays import Array, ParallelMap
from gpustump.data.table import row_slices

_BLOCK_CELLS = 1 << 17  # A block's temporaries stay in cache.


def in_blocks(finish: Callable[[Array], Array], scores: Array, parallel: ParallelMap) -> Array:
    """`finish(scores)`, for a function that treats each row alone, sharing it among threads."""
    if scores.size <= 2 * _BLOCK_CELLS or not isinstance(scores, np.ndarray):
        return finish(scores)
    like = finish(scores[:2])
    if np.may_share_memory(like, scores):  # A view takes no work.
        return finish(scores)
    result = np.empty_like(like, shape=(len(scores), *like.shape[1:]))

    def fill(rows: slice) -> None:
        result[rows] = finish(scores[rows])

    parallel(fill, row_slices(len(scores), scores.shape[1], _BLOCK_CELLS))
    return result
