"""The CuPy backend: binning and prediction, and the life of device memory."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any
from weakref import WeakSet

import cupy
import numpy as np

from gpustump.backends.cupy.device import kernel
from gpustump.backends.cupy.kernels import SCAN, SCORE_GROUPS, locate_source
from gpustump.backends.cupy.upload import for_each_block
from gpustump.backends.cupy.weights import CupyWeights
from gpustump.backends.interface import Scores, Span
from gpustump.backends.threads import Threads
from gpustump.data.arrays import Array, Bytes, Floats, Integers
from gpustump.data.edges import Edges
from gpustump.data.table import Table
from gpustump.model.steps import Steps

_BLOCK_ROWS = 128  # ROWS in locate.cu
_TILE_BYTES = 32  # WIDTH in locate.cu
_MOST_GRID_ROWS = 65_535


def probe() -> None:
    """Raise unless a kernel compiles, loads and runs: CuPy itself imports without a driver."""
    kernel(SCAN, "scan")
    cupy.ones(1).get()


class CupyBackend:
    """Runs on the given device, or else the current one, and on its current stream."""

    name = "cupy"

    def __init__(self, threads: Threads, device: Any = None) -> None:
        self.threads = threads
        self.needed_bytes = 0
        self.holders: WeakSet[object] = WeakSet()
        self._device = cupy.cuda.Device(None if device is None else device.id)
        self._exits = ExitStack()

    def __enter__(self) -> "CupyBackend":
        self._exits.enter_context(self._device)
        return self

    def __exit__(self, *exception: object) -> None:
        with self._exits:
            self.threads.close()
            if self.holders or self.needed_bytes:
                self._release()
            if isinstance(error := exception[1], cupy.cuda.memory.OutOfMemoryError):
                raise MemoryError(self._shortage(error)) from None

    def _release(self) -> None:
        cupy.cuda.get_current_stream().synchronize()
        # A traceback keeps these objects alive, as a notebook's does after Ctrl-C.
        for holder in self.holders:
            vars(holder).clear()
        cupy.get_default_memory_pool().free_all_blocks()

    def _shortage(self, error: Exception) -> str:
        free, _ = self._device.mem_info
        need = (
            f"needs at least {self.needed_bytes / 2**20:,.0f} MiB" if self.needed_bytes else error
        )
        return (
            f"the GPU is out of memory ({need}; {free / 2**20:,.0f} MiB are free). Free some, "
            "pass fewer rows or columns, or use backend='numba' with the table on the host"
        )

    def bin(self, table: Table, edges: Edges) -> "CupyBins":
        n_tiles = -(-table.n_features // _TILE_BYTES)
        self.needed_bytes = table.n_rows * (2 * n_tiles * _TILE_BYTES + 8)
        by_row = cupy.empty((table.n_rows, n_tiles * _TILE_BYTES), np.uint8)
        launch = _Locator(table, np.arange(table.n_features), edges, "bin_rows", SCORE_GROUPS[0])
        height = min(n_tiles, _MOST_GRID_ROWS)
        for_each_block(table, self.threads, lambda rows, block: launch(block, height, by_row[rows]))
        cupy.cuda.get_current_stream().synchronize()
        return CupyBins(self, by_row, edges.offsets)

    def predict(self, table: Table, columns: Integers, steps: Steps) -> Scores:
        n_boosters = len(steps.intercept)
        group = SCORE_GROUPS[n_boosters > 1]
        launch = _Locator(table, columns, steps.edges, "score_rows", group)
        scores = cupy.empty((table.n_rows, n_boosters))
        saw_missing = cupy.zeros(len(columns), np.bool_)
        model = (cupy.asarray(steps.values), cupy.asarray(steps.intercept), np.int64(n_boosters))

        def score(rows: slice, block: Array) -> None:
            launch(block, -(-n_boosters // group), *model, saw_missing, scores[rows])

        for_each_block(table, self.threads, score)
        return Scores(scores.get() if table.device is None else scores, saw_missing.get())


class _Locator:
    """Launches a kernel of locate.cu, supplying the arguments that they all start with."""

    def __init__(
        self, table: Table, columns: Integers, edges: Edges, name: str, group: int
    ) -> None:
        self._kernel = kernel(locate_source(table.dtype.itemsize, group), name)
        # Read as sign and magnitude, a float's bits sort as the float does.
        bits = edges.comparable_to(table.dtype).view(f"i{table.dtype.itemsize}")
        keys = np.where(bits < 0, -(bits & np.iinfo(bits.dtype).max), bits)
        self._features = (
            cupy.asarray(columns, np.int64),
            np.int64(len(columns)),
            cupy.asarray(keys),
            cupy.asarray(edges.starts),
        )

    def __call__(self, block: Array, grid_height: int, *outputs: object) -> None:
        n_rows = block.shape[0]
        strides = (np.int64(stride // block.itemsize) for stride in block.strides)
        table = (np.uint64(block.data.ptr), np.int64(n_rows), *strides)
        grid = (-(-n_rows // _BLOCK_ROWS), grid_height)
        self._kernel(grid, (_BLOCK_ROWS,), (*table, *self._features, *outputs))


class CupyBins:
    """Bins on the device, (rows, features padded to whole tiles)."""

    def __init__(self, backend: CupyBackend, by_row: Array, offsets: Integers) -> None:
        self._backend = backend
        self._by_row = by_row
        self._offsets = offsets
        backend.holders.add(self)

    def take(self, rows: Integers) -> "CupyBins":
        # Moving sixteen bytes at a time, as one complex number, is several times quicker.
        taken = self._by_row.view(np.complex128).take(cupy.asarray(rows), axis=0)
        return CupyBins(self._backend, taken.view(np.uint8), self._offsets)

    def column(self, feature: int) -> Bytes:
        return self._by_row[:, feature].get()

    def weigh(self, spans: Sequence[Span], weights: Floats | None, units: Floats) -> CupyWeights:
        n_weights = sum(span.stop - span.start for span in spans)
        n_sums = 4 * len(spans) * int(self._offsets[-1])
        self._backend.needed_bytes = 2 * self._by_row.nbytes + 8 * (n_weights + n_sums)
        return CupyWeights(
            self._by_row, self._offsets, spans, weights, units, self._backend.holders
        )
