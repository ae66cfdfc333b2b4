"""The CuPy backend: binning and prediction, and the life of device memory."""

import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any
from weakref import WeakSet

import cupy
import numpy as np

from gpustump.backends.adaboost import Span, ValidationLoss
from gpustump.backends.additive import FitStumps, RowLoops
from gpustump.backends.backend import Bins, RowOrder, Scores, ValidationSet
from gpustump.backends.bins import SparseBins
from gpustump.backends.choice import host_backend_name, open_backend
from gpustump.backends.cupy.adaboost import CupyValidationLoss, CupyWeights, Updater
from gpustump.backends.cupy.additive import Loops
from gpustump.backends.cupy.device import (
    BYTES_PER_ENTRY,
    CupyBins,
    CupySparseBins,
    bin_entries,
    for_each_block,
    kernel,
    to_device,
)
from gpustump.backends.cupy.kernels import SCAN, SCORE_GROUPS, locate_source, sort_keys
from gpustump.backends.cupy.trees import DenseTreeRows, SparseTreeRows
from gpustump.backends.threads import Threads
from gpustump.backends.trees import ArrayDescent, Descent, Routes, TreeRows
from gpustump.binning.edges import Edges
from gpustump.inputs.arrays import Array, Floats, Integers
from gpustump.inputs.table import SparseTable, Table
from gpustump.model.additive import Steps

MOST_ROWS = 2**32 - 2**24  # update.cu counts rows in 32 bits.

_BLOCK_ROWS = 128  # ROWS in locate.cu
_TILE_BYTES = 32  # WIDTH in locate.cu
_MOST_GRID_ROWS = 65_535
_LABEL_AND_ORDER_BYTES = 9  # of each row


class CupyBackend:
    """Runs on the given device, or else the current one, and on its current stream."""

    name = "cupy"
    xp: Any = cupy

    def __init__(self, threads: Threads, device: Any = None) -> None:
        self.threads = threads
        self.needed_bytes = 0
        self.holders: WeakSet[object] = WeakSet()
        self._device = cupy.cuda.Device(None if device is None else device.id)
        self._exits = ExitStack()

    @staticmethod
    def probe() -> None:
        """Raise unless a kernel compiles, loads and runs: CuPy itself imports without a driver."""
        kernel(SCAN, "scan")
        with suppress(MemoryError):  # A card that is full now may not be for long.
            cupy.ones(1).get()

    def __enter__(self) -> "CupyBackend":
        self._exits.enter_context(self._device)
        # Leaving one of our own streams would otherwise forget a stream chosen by `use()`.
        stream = cupy.cuda.get_current_stream()
        self._exits.callback(stream.use)
        self._exits.enter_context(stream)
        return self

    def __exit__(self, *exception: Any) -> None:
        _, error, trace = exception
        with self._exits:
            self.threads.close()
            if isinstance(error, MemoryError | KeyboardInterrupt):
                traceback.clear_frames(trace)  # A notebook keeps them, and their arrays.
            if self.needed_bytes or error is not None:
                self._release()
            if isinstance(error, cupy.cuda.memory.OutOfMemoryError):
                raise MemoryError(self._shortage(error)) from None

    def _release(self) -> None:
        cupy.cuda.get_current_stream().synchronize()
        for holder in self.holders:
            _drop_arrays(holder)
        cupy.get_default_memory_pool().free_all_blocks()

    def _shortage(self, error: Exception) -> str:
        free, _ = self._device.mem_info
        need = f"it needs {self.needed_bytes / 2**20:,.1f} MiB" if self.needed_bytes else error
        return (
            f"the GPU is out of memory ({need}; {free / 2**20:,.1f} MiB are free). Free some, "
            "pass fewer rows or columns, or use backend='numba' with the table on the host"
        )

    def bin(self, table: Table, edges: Edges, order: RowOrder | None = None) -> Bins:
        if order is not None:
            return self.bin(table, edges).take(order.rows)
        if isinstance(table, SparseTable):
            self._need(BYTES_PER_ENTRY * table.matrix.nnz)
            return bin_entries(table, edges, self.threads, self._weigh_sparse, self.holders)
        if table.n_rows > MOST_ROWS:
            raise ValueError(f"a GPU takes up to {MOST_ROWS:,} rows; use Dask or backend='numba'")
        n_tiles = -(-table.n_features // _TILE_BYTES)
        self._need(table.n_rows * (2 * n_tiles * _TILE_BYTES + 8))
        by_row = cupy.empty((table.n_rows, n_tiles * _TILE_BYTES), np.uint8)
        launch = _Locator(table, np.arange(table.n_features), edges, "bin_rows", SCORE_GROUPS[0])
        height = min(n_tiles, _MOST_GRID_ROWS)
        for_each_block(table, self.threads, lambda rows, block: launch(block, height, by_row[rows]))
        cupy.cuda.get_current_stream().synchronize()
        return CupyBins(by_row, edges.offsets, self._weigh_dense, self.holders)

    def predict(self, table: Table, columns: Integers, steps: Steps) -> Scores:
        n_outputs, n_singles = len(steps.intercept), len(steps.features)
        group = SCORE_GROUPS[n_outputs > 1]
        launch = _Locator(table, columns[:n_singles], steps.edges, "score_rows", group)
        scores = cupy.empty((table.n_rows, n_outputs))
        saw_missing = cupy.zeros(len(columns), np.bool_)
        model = to_device(steps.values), to_device(steps.intercept), np.int64(n_outputs)
        add_pairs = _pair_adder(table, columns, steps, saw_missing, into_one_slot=True)

        def score(rows: slice, block: Array) -> None:
            launch(block, -(-n_outputs // group), *model, saw_missing, scores[rows])
            add_pairs(block, scores[rows])

        for_each_block(table, self.threads, score)
        return self._deliver(table, scores, saw_missing)

    def contribute(self, table: Table, columns: Integers, steps: Steps, n_features: int) -> Scores:
        n_outputs, n_singles = len(steps.intercept), len(steps.features)
        group = SCORE_GROUPS[0]
        launch = _Locator(table, columns[:n_singles], steps.edges, "contribute_rows", group)
        parts = cupy.zeros((table.n_rows, n_features, n_outputs))
        saw_missing = cupy.zeros(len(columns), np.bool_)
        model = to_device(steps.values), to_device(steps.features), np.int64(n_outputs)
        add_pairs = _pair_adder(table, columns, steps, saw_missing, into_one_slot=False)

        def write(rows: slice, block: Array) -> None:
            launch(block, 1, *model, saw_missing, parts[rows], np.int64(n_features * n_outputs))
            add_pairs(block, parts[rows])

        for_each_block(table, self.threads, write)
        return self._deliver(table, parts, saw_missing)

    def validation_loss(self, rows: ValidationSet) -> ValidationLoss:
        on_device = CupyValidationLoss(rows)
        self.holders.add(on_device)
        return on_device

    def row_loops(self, bins: Bins) -> RowLoops:
        return Loops(bins)

    def stump_fitter(self) -> FitStumps:
        with open_backend(host_backend_name(self.name), n_jobs=1) as host:
            return host.stump_fitter()

    def descent(self, routes: Routes, dtype: np.dtype[Any], columns: Integers) -> Descent:
        return ArrayDescent(routes, cupy, dtype, columns)

    def tree_rows(self, bins: Bins, offsets: Integers, weights: Integers) -> TreeRows:
        rows: TreeRows
        if isinstance(bins, CupySparseBins):
            self._need(BYTES_PER_ENTRY * len(bins.bins) + 96 * len(weights))
            rows = SparseTreeRows(bins, weights)
        else:
            assert isinstance(bins, CupyBins)
            self._need(bins.by_row.nbytes + 72 * len(weights))
            rows = DenseTreeRows(bins.by_row, offsets, weights)
        self.holders.add(rows)
        return rows

    def _deliver(self, table: Table, values: Array, saw_missing: Array) -> Scores:
        if table.device is not None:
            return Scores(values, saw_missing.get())
        self._need(values.nbytes)
        return Scores(values.get(), saw_missing.get())

    def _need(self, n_bytes: int) -> None:
        self.needed_bytes = max(self.needed_bytes, n_bytes)

    def _need_boosters(self, bin_bytes: int, offsets: Integers, spans: Sequence[Span]) -> None:
        """Note the memory that boosting takes, before asking for it."""
        n_weights = sum(span.stop - span.start for span in spans)
        self._need(bin_bytes + 8 * n_weights + 32 * len(spans) * int(offsets[-1]))

    def _weigh_dense(
        self, bins: CupyBins, spans: Sequence[Span], weights: Floats | None, units: Floats
    ) -> CupyWeights:
        row_bytes = 2 * bins.by_row.nbytes + _LABEL_AND_ORDER_BYTES * len(bins.by_row)
        self._need_boosters(row_bytes, bins.offsets, spans)
        updater = Updater.dense(bins.by_row, bins.offsets, spans)
        return CupyWeights(updater, bins.offsets, spans, weights, units, self.holders)

    def _weigh_sparse(
        self, bins: SparseBins, spans: Sequence[Span], weights: Floats | None, units: Floats
    ) -> CupyWeights:
        assert isinstance(bins, CupySparseBins)
        bin_bytes = BYTES_PER_ENTRY * len(bins.bins) + bins.row_starts.nbytes
        self._need_boosters(bin_bytes, bins.offsets, spans)
        updater = Updater.sparse(bins, spans)
        return CupyWeights(updater, bins.offsets, spans, weights, units, self.holders)


def _drop_arrays(holder: object) -> None:
    """Delete an object's attributes, so that its device memory is freed though the object lives.

    The caller of a fit may still refer to it, for instance from a traceback.
    """
    for name in list(vars(holder)):
        object.__delattr__(holder, name)


class _Locator:
    """Launches a kernel of locate.cu, supplying the arguments that they all start with."""

    def __init__(
        self, table: Table, columns: Integers, edges: Edges, name: str, group: int
    ) -> None:
        self._kernel = kernel(locate_source(table.dtype.itemsize, group), name)
        self._features = (
            to_device(columns.astype(np.int64)),
            np.int64(len(columns)),
            to_device(sort_keys(edges, table.dtype)),
            to_device(edges.starts),
        )

    def __call__(self, block: Array, grid_height: int, *outputs: object) -> None:
        n_rows = block.shape[0]
        strides = (np.int64(stride // block.itemsize) for stride in block.strides)
        table = (np.uint64(block.data.ptr), np.int64(n_rows), *strides)
        grid = (-(-n_rows // _BLOCK_ROWS), grid_height)
        self._kernel(grid, (_BLOCK_ROWS,), (*table, *self._features, *outputs))


def _pair_adder(
    table: Table, columns: Integers, steps: Steps, saw_missing: Array, into_one_slot: bool
) -> Callable[[Array, Array], None]:
    """A function that adds the pairs' scores for a block of the table to that block's results."""
    if (pairs := steps.pairs) is None:
        return lambda block, out: None
    n_singles = len(steps.features)
    launch = _Locator(table, columns[n_singles:], pairs.edges, "add_pairs", SCORE_GROUPS[0])
    slots = np.zeros_like(pairs.slots) if into_one_slot else pairs.slots
    model = to_device(pairs.values), to_device(slots), np.int64(len(steps.intercept))

    def add_pairs(block: Array, out: Array) -> None:
        launch(block, 1, *model, saw_missing[n_singles:], out, np.int64(out.size // len(out)))

    return add_pairs
