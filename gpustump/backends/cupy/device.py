"""What lives on the current device: compiled kernels, arrays, and binned tables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from queue import SimpleQueue
from typing import Any
from weakref import WeakSet

import cupy
import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy import sparse

from gpustump.backends.adaboost import Span, Weights
from gpustump.backends.bins import Entries, SparseBins, Weigh, sum_dense_rows, zero_bins_of
from gpustump.backends.cupy.kernels import (
    OPTIONS,
    SCORE_GROUPS,
    KernelSource,
    locate_source,
    sort_keys,
)
from gpustump.backends.threads import Threads
from gpustump.backends.trees import Runs
from gpustump.binning.edges import Edges
from gpustump.inputs.arrays import Array, Bytes, Floats, Integers, moved, starts_of
from gpustump.inputs.table import SparseTable, Table, row_slices

_HOST_BLOCK_BYTES = 4 << 20
_DEVICE_BLOCK_BYTES = 512 << 20
_MOST_PINNED_BYTES = 32 << 20


BYTES_PER_ENTRY = 40
"""Roughly the most that a fit holds, which is while it reorders the entries. The rounds need 9."""

_THREADS = 128  # ROWS in locate.cu
_BLOCK_ENTRIES = 1 << 22


def kernel(source: KernelSource, name: str) -> Any:
    """One of a source's kernels, compiled for the current device on first use."""
    return _kernel(source, name, cupy.cuda.Device().id)


@cache
def _kernel(source: KernelSource, name: str, device_id: int) -> Any:
    return cupy.RawModule(code=source.code(), options=OPTIONS).get_function(name)


def device_attribute(name: str) -> int:
    """A limit of the current device, such as "MultiProcessorCount"."""
    return _attributes(cupy.cuda.Device().id)[name]


@cache
def _attributes(device_id: int) -> dict[str, int]:
    return cupy.cuda.Device(device_id).attributes


def resident_blocks(compiled: Any, threads: int) -> int:
    """How many blocks of a kernel the current device can run at once."""
    ask = cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor
    return ask(compiled.kernel.ptr, threads, 0) * device_attribute("MultiProcessorCount")


def pinned(count: int, dtype: DTypeLike) -> NDArray[Any]:
    """A host array that the device can copy from, or write to, on its own."""
    memory = cupy.cuda.alloc_pinned_memory(count * np.dtype(dtype).itemsize)
    return np.frombuffer(memory, dtype, count)


def to_device(array: Array) -> Array:
    """The array in C order on the device, copied only if it is not there."""
    return moved(array, cupy)


def upload_together(*arrays: NDArray[Any]) -> list[Array]:
    """Flat copies on the device, made in one transfer. All items must be of the same size."""
    word = f"i{arrays[0].itemsize}"
    words = to_device(np.concatenate([array.ravel().view(word) for array in arrays]))
    copies, start = [], 0
    for array in arrays:
        copies.append(words[start : start + array.size].view(array.dtype))
        start += array.size
    return copies


def address(array: NDArray[Any]) -> np.uint64:
    """A pinned array as a kernel argument."""
    return np.uint64(array.ctypes.data)


class _Lane:
    """A stream with a buffer at each end of the bus."""

    def __init__(self, n_bytes: int) -> None:
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self._host = pinned(n_bytes, np.uint8)
        self._device = cupy.empty(n_bytes, np.uint8)

    def upload(self, block: Array) -> Array:
        """Start copying the block to the device, keeping its row or column order."""
        if abs(block.strides[0]) < abs(block.strides[1]):
            return self.upload(block.T).T
        self._host[: block.nbytes].view(block.dtype).reshape(block.shape)[...] = block
        self._device.data.copy_from_host_async(self._host.ctypes.data, block.nbytes, self.stream)
        return self._device[: block.nbytes].view(block.dtype).reshape(block.shape)


def for_each_block(table: Table, threads: Threads, launch: Callable[[slice, Array], None]) -> None:
    """Call `launch(rows, block)` with every block of the table on the device.

    Host rows travel down several lanes, so one block is copied to pinned memory while another
    crosses the bus and a third is in the kernel.
    """
    if table.device is not None:
        for rows in table.slices(_DEVICE_BLOCK_BYTES // table.dtype.itemsize):
            launch(rows, table.block(rows))
        return

    slices = table.slices(_HOST_BLOCK_BYTES // table.dtype.itemsize)
    lane_bytes = slices[0].stop * max(1, table.n_features) * table.dtype.itemsize
    n_lanes = max(1, min(_MOST_PINNED_BYTES // lane_bytes, threads.count, len(slices)))
    idle: SimpleQueue[_Lane] = SimpleQueue()
    for _ in range(n_lanes):
        idle.put(_Lane(lane_bytes))
    device_id = cupy.cuda.Device().id
    cupy.cuda.get_current_stream().synchronize()  # The lanes must see what it has prepared.

    def send(rows: slice) -> None:
        lane = idle.get()
        try:
            cupy.cuda.Device(device_id).use()  # Leaving a `with` would start device 0.
            with lane.stream:
                launch(rows, lane.upload(table.block(rows)))
        finally:
            lane.stream.synchronize()
            idle.put(lane)

    threads.map(send, slices, n_lanes)


@dataclass(frozen=True, eq=False)
class CupyBins:
    """A dense table's bins on the device."""

    by_row: Array  # (rows, features padded to whole tiles)
    offsets: Integers
    make_weights: Callable[["CupyBins", Sequence[Span], Floats | None, Floats], Weights]
    holders: WeakSet[object]  # whose memory the backend frees when it is left

    def __post_init__(self) -> None:
        self.holders.add(self)

    def take(self, rows: Integers) -> "CupyBins":
        # Moving sixteen bytes at a time, as one complex number, is several times quicker.
        taken = self.by_row.view(np.complex128).take(to_device(rows), axis=0)
        cupy.cuda.get_current_stream().synchronize()
        return replace(self, by_row=taken.view(np.uint8))

    def column(self, feature: int) -> Bytes:
        return self.by_row[:, feature].get()

    def device_column(self, feature: int) -> Array:
        """Every row's bin of one feature, on the device."""
        return cupy.ascontiguousarray(self.by_row[:, feature])

    def sum_by_row(self, values: NDArray[np.uint64]) -> NDArray[np.uint64]:
        by_row = self.by_row.get()[:, : len(self.offsets) - 1]
        return sum_dense_rows(by_row, self.offsets, values)

    def weigh(self, spans: Sequence[Span], weights: Floats | None, units: Floats) -> Weights:
        return self.make_weights(self, spans, weights, units)


@dataclass(frozen=True, eq=False)
class CupySparseBins(SparseBins):
    """The stored entries on the device, row by row. They come to the host only if it asks."""

    row_starts: Integers  # (rows + 1,), on the host
    features: Array  # int32, of each entry
    bins: Array  # uint8, of each entry
    holders: WeakSet[object]  # whose memory the backend frees when it is left

    def __post_init__(self) -> None:
        self.holders.add(self)

    @cached_property
    def by_row(self) -> Any:
        shape = len(self.row_starts) - 1, len(self.zero_bins)
        return sparse.csr_array((self.bins.get(), self.features.get(), self.row_starts), shape)

    def take(self, rows: Integers) -> "CupySparseBins":
        sizes = np.diff(self.row_starts)[rows]
        _, entries = Runs(self.row_starts[rows], sizes).places(cupy)
        features, bins = self.features.take(entries), self.bins.take(entries)
        return replace(self, row_starts=starts_of(sizes), features=features, bins=bins)

    def device_cells(self) -> Array:
        """`cells`, on the device."""
        return to_device(self.offsets.astype(np.uint32)).take(self.features) + self.bins

    def device_entries(self) -> Entries:
        """`entries`, on the device."""
        if len(self.bins) == 0:  # There is nothing to sort.
            return Entries(*(to_device(array) for array in self.entries()))
        row_starts = to_device(self.row_starts)
        by_feature = cupy.argsort(self.features, kind="stable")  # So each feature's rows rise.
        numbers = cupy.arange(len(self.offsets), dtype=np.int32)
        return Entries(
            row_starts=row_starts,
            cells=self.device_cells(),
            feature_starts=cupy.searchsorted(self.features.take(by_feature), numbers),
            rows=cupy.searchsorted(row_starts[1:], by_feature, side="right").astype(np.uint32),
            bins=self.bins.take(by_feature),
            zero_bins=to_device(self.zero_bins),
        )


def bin_entries(
    table: SparseTable, edges: Edges, threads: Threads, weigh: Weigh, holders: WeakSet[object]
) -> CupySparseBins:
    """Bin the table's stored entries. Their floats go to the device a block at a time."""
    matrix, width = table.matrix, table.dtype.itemsize
    launch = kernel(locate_source(width, SCORE_GROUPS[0]), "bin_entries")
    keys, starts = to_device(sort_keys(edges, table.dtype)), to_device(edges.starts)
    features = to_device(matrix.indices[: matrix.nnz].astype(np.int32, copy=False))
    bins = cupy.empty(matrix.nnz, np.uint8)
    for block in row_slices(matrix.nnz, 1, _BLOCK_ENTRIES):
        values = to_device(matrix.data[block].astype(table.dtype, copy=False).view(f"i{width}"))
        arguments = values, features[block], np.int64(len(values)), keys, starts, bins[block]
        launch((-(-len(values) // _THREADS),), (_THREADS,), arguments)
    cupy.cuda.get_current_stream().synchronize()
    row_starts = matrix.indptr.astype(np.int64)
    return CupySparseBins(
        zero_bins_of(edges), edges.offsets, threads, weigh, row_starts, features, bins, holders
    )
