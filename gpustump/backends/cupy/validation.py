"""The validation rows on the device. A batch of rounds is one upload, one launch and one wait."""

from typing import Any

import cupy
import numpy as np

from gpustump.backends.cupy.bins import CupyBins
from gpustump.backends.cupy.device import kernel, to_device, upload_together
from gpustump.backends.cupy.kernels import VALIDATION, VALIDATION_SPARSE
from gpustump.backends.cupy.sparse import CupySparseBins
from gpustump.backends.validation import LabelledRows, loss_tables
from gpustump.inputs.arrays import Floats, Integers

_THREADS = 128  # THREADS in validation.cu


class CupyValidationRows:
    def __init__(self, rows: LabelledRows) -> None:
        n_rows = len(rows.codes)
        self._kernel, bins = _kernel_and_bins(rows)
        self._grid = (-(-n_rows // _THREADS),)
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
        self._kernel(self._grid, (_THREADS,), (*self._arguments, np.int32(n_rounds), *stumps, sums))
        return sums.get()


def _kernel_and_bins(rows: LabelledRows) -> tuple[Any, tuple[Any, ...]]:
    """The kernel for this kind of table, and the arguments that it starts with."""
    bins = rows.bins
    if isinstance(bins, CupyBins):
        return kernel(VALIDATION, "add_rounds"), (bins.by_row, np.int64(bins.by_row.shape[1]))
    assert isinstance(bins, CupySparseBins)
    entries = to_device(bins.row_starts), bins.device_cells()
    arguments = *entries, to_device(bins.offsets), to_device(bins.zero_bins)
    return kernel(VALIDATION_SPARSE, "add_rounds"), arguments
