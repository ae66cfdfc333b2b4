"""Row weights and histograms on the device."""

from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakSet

import cupy
import numpy as np

from gpustump.backends.cupy.device import device_attribute, kernel, pinned, to_device
from gpustump.backends.cupy.kernels import UPDATE_SPARSE, update_shape
from gpustump.backends.cupy.scanner import CupyScanner
from gpustump.backends.cupy.sparse import CupySparseBins
from gpustump.backends.plans import PLAN, Plans, lay_out_weights
from gpustump.backends.seam import Candidates, Span, StumpCriterion
from gpustump.backends.sparse import with_zero_bins
from gpustump.inputs.arrays import Array, Floats, Integers

_FEWEST_SLICE_ROWS = 2048  # A shorter slice would not repay clearing and flushing its histogram.
_MOST_SLICE_ROWS = 1 << 23  # A queue entry has 24 bits for a row.
_SPARSE_THREADS = 256  # THREADS in update_sparse.cu


class Updater(NamedTuple):
    """An update kernel, ready to launch on one table's bins."""

    kernel: Any
    grid: tuple[int, ...]
    threads: int
    shared_bytes: int
    bins: tuple[Any, ...]  # its arguments between the spans and the weights
    zero_bins: Array | None = None

    @classmethod
    def dense(cls, by_row: Array, offsets: Integers, spans: Sequence[Span]) -> "Updater":
        """For (rows, padded features) bins, in tiles that fit this device's shared memory."""
        n_features = len(offsets) - 1
        shape = update_shape(device_attribute("MaxSharedMemoryPerBlockOptin"), n_features)
        update = kernel(shape.source, "update")
        update.max_dynamic_shared_size_bytes = shape.shared_bytes
        by_feature = cupy.ascontiguousarray(by_row[:, :n_features].T)
        sizes = np.int64(len(by_row)), np.int32(n_features)
        bins = by_row, np.uint32(by_row.shape[1]), by_feature, *sizes, to_device(offsets)
        return cls(
            update, _grid(_longest(spans), len(spans)), shape.threads, shape.shared_bytes, bins
        )

    @classmethod
    def sparse(cls, bins: CupySparseBins, spans: Sequence[Span]) -> "Updater":
        """For the stored entries of a sparse table."""
        entries = bins.device_entries()
        grid = (-(-_longest(spans) // _SPARSE_THREADS) or 1, len(spans))
        update, arguments = kernel(UPDATE_SPARSE, "update_sparse"), (*entries, bins.offsets[-1])
        return cls(update, grid, _SPARSE_THREADS, 0, arguments, entries.zero_bins)


class CupyWeights:
    """Everything is allocated here, so that a round allocates nothing."""

    def __init__(
        self,
        updater: Updater,
        offsets: Integers,
        spans: Sequence[Span],
        weights: Floats | None,
        units: Floats,
        holders: WeakSet[object],
    ) -> None:
        self._holders = holders
        holders.add(self)
        self._updater = updater
        self._offsets = offsets
        self.zero_bins = updater.zero_bins
        self.host_plans = records = pinned(len(spans), PLAN)
        self.plans = Plans(records["factors"], records["scales"], records["feature"], units)
        self.device_plans = cupy.empty(records.nbytes, np.uint8)
        self.sums = cupy.zeros((len(spans), 2, int(offsets[-1]) + 1), np.int64)
        given = None if weights is None else to_device(weights)
        row_weights, span_table = lay_out_weights(cupy, spans, given)
        head = self.device_plans, to_device(span_table)
        self._arguments = (*head, *updater.bins, row_weights, self.sums)

    def enqueue_update(self) -> None:
        """Put the plans' upload and the update on the current stream."""
        # CuPy's own copies refuse to be recorded in a graph.
        runtime, stream = cupy.cuda.runtime, cupy.cuda.get_current_stream().ptr
        plans, target = self.host_plans, self.device_plans.data.ptr
        runtime.memcpyAsync(
            target, plans.ctypes.data, plans.nbytes, runtime.memcpyHostToDevice, stream
        )
        update, grid, threads, shared_bytes, *_ = self._updater
        update(grid, (threads,), self._arguments, shared_mem=shared_bytes)

    def reweight(self, booster: int, feature: int, factors: Floats) -> None:
        if self.plans.is_waiting(booster):
            self.enqueue_update()
            cupy.cuda.get_current_stream().synchronize()  # The upload reads the plans until then.
            self.plans.clear()
        self.plans.reweight(booster, feature, factors)

    def histograms(self) -> Integers:
        self.enqueue_update()
        sums = self.sums.get()
        self.plans.clear()
        if self.zero_bins is None:
            return sums[:, :, :-1]
        return with_zero_bins(sums, self._offsets, self.zero_bins.get())

    def scanner(self, candidates: Candidates, criterion: StumpCriterion) -> CupyScanner:
        scanner = CupyScanner(self, candidates, criterion)
        self._holders.add(scanner)
        return scanner


def _longest(spans: Sequence[Span]) -> int:
    return max(span.stop - span.start for span in spans)


def _grid(n_rows: int, n_boosters: int) -> tuple[int, int, int]:
    """(slices, boosters, layers): a block for every multiprocessor, if the rows can fill them.

    While multiprocessors are to spare, each label gets its own layer of blocks. Otherwise a block
    takes both labels, which evens the load when a stump changes more rows of one.
    """
    room = max(1, device_attribute("MultiProcessorCount") // n_boosters)
    wanted = -(-n_rows // _FEWEST_SLICE_ROWS) or 1
    if wanted <= 4 * room and room > 1:
        return min(wanted, room // 2), n_boosters, 2
    return max(room, -(-n_rows // _MOST_SLICE_ROWS)), n_boosters, 1
