"""AdaBoost on the device: row weights, the cost of every split, and the validation loss.

A round is one graph of two kernels, and one wait. Validating a batch of rounds is one upload, one
launch and one wait.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakSet

import cupy
import numpy as np

from gpustump.backends.adaboost import (
    PLAN,
    REPORT,
    Plans,
    Profile,
    Span,
    StumpCriterion,
    WeightedRows,
    is_exponential,
    lay_out_weights,
    loss_tables,
)
from gpustump.backends.backend import ValidationSet
from gpustump.backends.bins import with_zero_bins
from gpustump.backends.choice import compiles_gpu_rounds
from gpustump.backends.cupy.device import (
    CupyBins,
    CupySparseBins,
    address,
    device_attribute,
    kernel,
    pinned,
    to_device,
    upload_together,
)
from gpustump.backends.cupy.kernels import (
    SCAN,
    UPDATE_SPARSE,
    VALIDATION,
    VALIDATION_SPARSE,
    WARP,
    update_shape,
)
from gpustump.backends.splits import Candidates
from gpustump.backends.threads import no_fork
from gpustump.inputs.arrays import Array, Floats, Integers

_FEWEST_SLICE_ROWS = 2048  # A shorter slice would not repay clearing and flushing its histogram.
_MOST_SLICE_ROWS = 1 << 23  # A queue entry has 24 bits for a row.
_SPARSE_THREADS = 256  # THREADS in update_sparse.cu

_VALIDATION_THREADS = 128  # THREADS in validation.cu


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

    def scanner(self, candidates: Candidates, criterion: StumpCriterion) -> "CupyScanner":
        scanner = CupyScanner(self, candidates, criterion)
        self._holders.add(scanner)
        return scanner


class CupyScanner:
    """Applies all boosters' waiting updates and scans their histograms."""

    def __init__(
        self, weights: CupyWeights, candidates: Candidates, criterion: StumpCriterion
    ) -> None:
        n_boosters, n_bins = len(weights.sums), int(candidates.offsets[-1])
        n_features = len(candidates.nominal)
        self._weights = weights
        self._plans, self.host_plans = weights.plans, weights.host_plans
        self._offsets = candidates.offsets.tolist()
        self._costs = cupy.empty((n_boosters, 2 * n_bins))
        self.feature_costs = pinned(n_boosters * n_features, np.float64).reshape(n_boosters, -1)
        self.reports = reports = pinned(n_boosters, REPORT)
        self._leaders = reports["leader"]
        self._leader_histograms = reports["histogram"]
        self._leader_costs = reports["costs"]
        self._fetched: dict[int, tuple[Integers, Floats]] = {}
        directions = candidates.directions
        self._directions: Array = np.uint64(0) if directions is None else to_device(directions)
        self._arguments = (
            weights.device_plans,
            weights.sums,
            to_device(candidates.offsets),
            np.uint64(0) if weights.zero_bins is None else weights.zero_bins,
            to_device(candidates.nominal),
            to_device(candidates.allowed),
            self._directions,
            np.float64(candidates.smoothing),
            np.int64(is_exponential(criterion)),
            self._costs,
            cupy.empty((n_boosters, n_features)),
            cupy.zeros(n_boosters, np.uint32),
            address(self.feature_costs),
            address(reports),
        )
        scan = kernel(SCAN, "scan")
        threads = -(-int(np.diff(candidates.offsets).max()) // WARP) * WARP
        # Replaying a graph costs the host a fraction of what CuPy's launches do.
        with cupy.cuda.Stream(non_blocking=True) as recorder:
            recorder.begin_capture()
            try:
                weights.enqueue_update()
                scan((n_features, n_boosters), (threads,), self._arguments)
            finally:
                self._round = recorder.end_capture()
        self._stream = cupy.cuda.get_current_stream()

    def scan(self, scales: Sequence[Sequence[float]]) -> Floats:
        self._plans.scales[:] = scales
        self._round.launch(self._stream)
        self._fetched.clear()
        self._stream.synchronize()
        self._plans.clear()
        return self.feature_costs

    def profile(self, booster: int, feature: int) -> Profile:
        if feature != self._leaders[booster]:
            self.report(booster, feature)
        n_bins = self._offsets[feature + 1] - self._offsets[feature]
        return Profile(
            self._leader_histograms[booster, :, :n_bins], self._leader_costs[booster, : 2 * n_bins]
        )

    def report(self, booster: int, feature: int) -> None:
        """Put another feature in a booster's report, as a tie with the leader calls for."""
        if booster not in self._fetched:
            self._fetched[booster] = self._weights.sums[booster].get(), self._costs[booster].get()
        histogram, costs = self._fetched[booster]
        start, stop = self._offsets[feature], self._offsets[feature + 1]
        self._leaders[booster] = feature
        self._leader_histograms[booster, :, : stop - start] = histogram[:, start:stop]
        self._leader_costs[booster, : 2 * (stop - start)] = costs[2 * start : 2 * stop]

    def groups(self, rows: WeightedRows, n_rounds: int) -> list[WeightedRows]:
        """As `CompilingScanner.groups`. One launch serves all the boosters, as one group."""
        if not compiles_gpu_rounds(n_rounds * len(rows.boosters)):
            return [rows]
        with no_fork:
            from gpustump.backends.numba.rounds import GpuRows
        return [GpuRows(rows, self)]

    def constrain(self, bin: int, direction: int) -> None:
        self._directions[bin : bin + 1].set(np.array([direction], np.int64))

    def close(self) -> None:
        self._fetched.clear()


class CupyValidationLoss:
    def __init__(self, rows: ValidationSet) -> None:
        n_rows = len(rows.codes)
        self._kernel, bins = _kernel_and_bins(rows)
        self._grid = (-(-n_rows // _VALIDATION_THREADS),)
        self._arguments = (
            *bins,
            to_device(rows.codes),
            to_device(rows.weights),
            np.int64(n_rows),
            np.int32(rows.n_boosters),
            *(to_device(table) for table in loss_tables()),
            cupy.zeros((rows.n_boosters, n_rows)),
        )

    def add_rounds(self, features: Integers, steps: Floats) -> Integers:
        n_rounds = len(features)
        *stumps, sums = upload_together(features, steps, np.zeros(n_rounds, np.int64))
        self._kernel(
            self._grid,
            (_VALIDATION_THREADS,),
            (*self._arguments, np.int32(n_rounds), *stumps, sums),
        )
        return sums.get()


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


def _kernel_and_bins(rows: ValidationSet) -> tuple[Any, tuple[Any, ...]]:
    """The kernel for this kind of table, and the arguments that it starts with."""
    bins = rows.bins
    if isinstance(bins, CupyBins):
        return kernel(VALIDATION, "add_rounds"), (bins.by_row, np.int64(bins.by_row.shape[1]))
    assert isinstance(bins, CupySparseBins)
    entries = to_device(bins.row_starts), bins.device_cells()
    arguments = *entries, to_device(bins.offsets), to_device(bins.zero_bins)
    return kernel(VALIDATION_SPARSE, "add_rounds"), arguments
