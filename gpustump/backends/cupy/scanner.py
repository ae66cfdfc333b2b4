"""A round on the device: one graph of two kernels, and one wait."""

from collections.abc import Sequence
from typing import Any, Protocol

import cupy
import numpy as np
from numpy.typing import NDArray

from gpustump.backends.choice import compiles_gpu_rounds
from gpustump.backends.cupy.device import address, kernel, pinned, to_device
from gpustump.backends.cupy.kernels import SCAN, WARP
from gpustump.backends.plans import REPORT, Plans
from gpustump.backends.rows import WeightedRows
from gpustump.backends.seam import Candidates, Profile, StumpCriterion, is_exponential
from gpustump.backends.threads import no_fork
from gpustump.inputs.arrays import Array, Floats, Integers


class DeviceWeights(Protocol):
    """What a scanner needs of the weights that it follows."""

    plans: Plans
    host_plans: NDArray[Any]  # the memory of `plans`
    device_plans: Array
    sums: Array  # (boosters, 2, bins + 1)
    zero_bins: Array | None

    def enqueue_update(self) -> None:
        """Put the plans' upload and the update on the current stream."""


class CupyScanner:
    """Applies all boosters' waiting updates and scans their histograms."""

    def __init__(
        self, weights: DeviceWeights, candidates: Candidates, criterion: StumpCriterion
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

    def teams(self, rows: WeightedRows, n_rounds: int) -> list[WeightedRows]:
        """As `CompilingScanner.teams`. One launch serves all the boosters, so they are one team."""
        if not compiles_gpu_rounds(n_rounds * len(rows.boosters)):
            return [rows]
        with no_fork:
            from gpustump.backends.numba.device_rows import DeviceRows
        return [DeviceRows(rows, self)]

    def constrain(self, bin: int, direction: int) -> None:
        self._directions[bin : bin + 1].set(np.array([direction], np.int64))

    def close(self) -> None:
        self._fetched.clear()
