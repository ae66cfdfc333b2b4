"""The counts and outcomes of the training rows, which a model keeps for its scorecard."""

import numpy as np

from gpustump.backends.gradient import Cells
from gpustump.boosting.gradient.grids import Axis, cells_of
from gpustump.boosting.gradient.scaling import OutcomeUnits
from gpustump.boosting.gradient.shards import TrainingRows
from gpustump.data.arrays import Floats
from gpustump.data.dataset import Dataset
from gpustump.model.features import Features
from gpustump.model.small_cells import Sums


def count_bins(
    rows: TrainingRows, dataset: Dataset, units: OutcomeUnits
) -> tuple[Features, Floats]:
    """What the model keeps of every feature's bins, and their counts of rows."""
    n_classes = len(dataset.totals.classes)
    if dataset.summaries[0].is_sparse:
        by_bin = rows.total("sum_sparse_outcomes", n_classes)
    else:
        parts = []
        for feature, n_bins in enumerate(np.diff(dataset.edges.offsets).tolist()):
            every_bin = Axis(feature, np.arange(n_bins), n_bins, n_bins)
            parts.append(rows.total("sum_outcomes", cells_of([every_bin]), n_classes))
        by_bin = np.hstack(parts)
        rows.tell("forget_outcomes")
    sums = _in_users_units(by_bin, rows, dataset, units).pooled(dataset.edges.offsets)
    features = Features(
        dataset.schema, dataset.edges, sums.counts, sums.target_sums, sums.exposures
    )
    return features, sums.n_rows


def count_cells(rows: TrainingRows, dataset: Dataset, units: OutcomeUnits, cells: Cells) -> Sums:
    """The sums in each cell of a pair."""
    by_cell = rows.total("sum_outcomes", cells, len(dataset.totals.classes))
    return _in_users_units(by_cell, rows, dataset, units)


def _in_users_units(
    sums: Floats, rows: TrainingRows, dataset: Dataset, units: OutcomeUnits
) -> Sums:
    """From what `sum_outcomes` gives."""
    n_rows, weighted = sums[0], sums[1:] / rows.unit
    if dataset.has_classes:
        return Sums(n_rows, weighted, None, None)
    target_sums = weighted[1] * units.scale + weighted[0] * units.centre
    exposures = None if units.exposure is None else weighted[2] * units.exposure
    return Sums(n_rows, weighted[:1], target_sums, exposures)
