"""Row weights and histograms on the device."""

from collections.abc import Sequence
from weakref import WeakSet

import cupy
import numpy as np

from gpustump.backends.cupy.device import device_attribute, kernel, pinned
from gpustump.backends.cupy.kernels import update_shape
from gpustump.backends.cupy.scanner import CupyScanner
from gpustump.backends.interface import Candidates, Criterion, Span
from gpustump.backends.plans import PLAN, Plans, lay_out_weights
from gpustump.data.arrays import Array, Floats, Integers

_FEWEST_SLICE_ROWS = 2048  # A shorter slice would not repay clearing and flushing its histogram.
_MOST_SLICE_ROWS = 1 << 23  # A queue entry has 24 bits for a row.


class CupyWeights:
    """Everything is allocated here, so that a round allocates nothing."""

    def __init__(
        self,
        by_row: Array,
        offsets: Integers,
        spans: Sequence[Span],
        weights: Floats | None,
        units: Floats,
        holders: WeakSet[object],
    ) -> None:
        self._holders = holders
        holders.add(self)
        n_rows, n_features = len(by_row), len(offsets) - 1
        self.plans = Plans(pinned(len(spans), PLAN), units)
        self.reweight = self.plans.reweight
        self.device_plans = cupy.empty(self.plans.records.nbytes, np.uint8)
        self.offsets = cupy.asarray(offsets)
        self.sums = cupy.zeros((len(spans), 2, int(offsets[-1])), np.int64)
        row_weights, span_table = lay_out_weights(cupy, spans, weights)
        self._arguments = (
            self.device_plans,
            cupy.asarray(span_table),
            by_row,
            np.int64(by_row.shape[1]),
            cupy.ascontiguousarray(by_row[:, :n_features].T),
            np.int64(n_rows),
            np.int64(n_features),
            self.offsets,
            row_weights,
            self.sums,
        )
        self._shape = update_shape(device_attribute("MaxSharedMemoryPerBlockOptin"), n_features)
        self._kernel = kernel(self._shape.source, "update")
        self._kernel.max_dynamic_shared_size_bytes = self._shape.shared_bytes
        self._grid = _grid(max(span.stop - span.start for span in spans), len(spans))

    def enqueue_update(self) -> None:
        """Put the plans' upload and the update on the current stream."""
        records = self.plans.records
        runtime, stream = cupy.cuda.runtime, cupy.cuda.get_current_stream().ptr
        target, source = self.device_plans.data.ptr, records.ctypes.data
        runtime.memcpyAsync(target, source, records.nbytes, runtime.memcpyHostToDevice, stream)
        block = (self._shape.threads,)
        self._kernel(self._grid, block, self._arguments, shared_mem=self._shape.shared_bytes)

    def histograms(self) -> Integers:
        self.enqueue_update()
        histograms = self.sums.get()
        self.plans.clear()
        return histograms

    def scanner(self, candidates: Candidates, criterion: Criterion) -> CupyScanner:
        scanner = CupyScanner(self, candidates, criterion)
        self._holders.add(scanner)
        return scanner


def _grid(n_rows: int, n_boosters: int) -> tuple[int, int, int]:
    """(slices, boosters, layers): a block for every multiprocessor, if the rows can fill them.

    While multiprocessors are to spare, each label gets its own layer of blocks. Otherwise a block
    takes both labels, which evens the load when a stump changes more rows of one.
    """
    room = max(1, device_attribute("MultiProcessorCount") // n_boosters)
    wanted = -(-n_rows // _FEWEST_SLICE_ROWS)
    if wanted <= 4 * room and room > 1:
        return min(wanted, room // 2), n_boosters, 2
    return max(room, -(-n_rows // _MOST_SLICE_ROWS)), n_boosters, 1
