"""A binned table on the device."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import cupy
import numpy as np
from numpy.typing import NDArray

from gpustump.backends.cupy.device import to_device
from gpustump.backends.cupy.weights import CupyWeights, Updater
from gpustump.backends.dense import sum_dense_rows
from gpustump.backends.seam import Span
from gpustump.inputs.arrays import Array, Bytes, Floats, Integers

if TYPE_CHECKING:
    from gpustump.backends.cupy.backend import CupyBackend


class CupyBins:
    """Bins on the device, (rows, features padded to whole tiles)."""

    def __init__(self, backend: "CupyBackend", by_row: Array, offsets: Integers) -> None:
        self._backend = backend
        self.by_row = by_row
        self._offsets = offsets
        backend.holders.add(self)

    def take(self, rows: Integers) -> "CupyBins":
        # Moving sixteen bytes at a time, as one complex number, is several times quicker.
        taken = self.by_row.view(np.complex128).take(to_device(rows), axis=0)
        cupy.cuda.get_current_stream().synchronize()
        return CupyBins(self._backend, taken.view(np.uint8), self._offsets)

    def column(self, feature: int) -> Bytes:
        return self.by_row[:, feature].get()

    def device_column(self, feature: int) -> Array:
        """Every row's bin of one feature, on the device."""
        return cupy.ascontiguousarray(self.by_row[:, feature])

    def sum_by_row(self, values: NDArray[np.uint64]) -> NDArray[np.uint64]:
        by_row = self.by_row.get()[:, : len(self._offsets) - 1]
        return sum_dense_rows(by_row, self._offsets, values)

    def weigh(self, spans: Sequence[Span], weights: Floats | None, units: Floats) -> CupyWeights:
        self._backend.need_boosters(2 * self.by_row.nbytes, self._offsets, spans)
        updater = Updater.dense(self.by_row, self._offsets, spans)
        return CupyWeights(updater, self._offsets, spans, weights, units, self._backend.holders)
