"""The counts and outcomes of the training rows, which a model keeps for its scorecard."""

import numpy as np

from gpustump.backends.gradient import Cells
from gpustump.boosting.gradient.grids import Axis, cells_of
from gpustump.boosting.gradient.scaling import Scaling
from gpustump.boosting.gradient.shards import TrainingRows
from gpustump.data.arrays import Floats
from gpustump.data.dataset import Dataset
from gpustump.model.features import Features
from gpustump.model.small_cells import pool_small_cells


def count_bins(rows: TrainingRows, dataset: Dataset, scaling: Scaling) -> tuple[Features, Floats]:
    """What the model keeps of every feature's bins, and their counts of rows."""
    n_classes = len(dataset.totals.classes)
    if dataset.summaries[0].is_sparse:
        sums = rows.total("sum_sparse_outcomes", n_classes)
    else:
        parts = []
        for feature, n_bins in enumerate(np.diff(dataset.edges.offsets).tolist()):
            every_bin = Axis(feature, np.arange(n_bins), n_bins, n_bins)
            parts.append(rows.total("sum_outcomes", cells_of([every_bin]), n_classes))
        sums = np.hstack(parts)
        rows.tell("forget_outcomes")
    counts, target_sums = _in_users_units(sums / rows.unit, dataset, scaling)
    if target_sums is not None:
        [target_sums] = pool_small_cells(
            target_sums[None], counts[0], sums[0], dataset.edges.offsets
        )
    return Features(dataset.schema, dataset.edges, counts, target_sums), sums[0]


def count_cells(
    rows: TrainingRows, dataset: Dataset, scaling: Scaling, cells: Cells
) -> tuple[Floats, Floats]:
    """A pair's sizes, (cells,), and its totals, (outputs, cells)."""
    sums = rows.total("sum_outcomes", cells, len(dataset.totals.classes))
    counts, target_sums = _in_users_units(sums / rows.unit, dataset, scaling)
    sizes = counts.sum(axis=0)
    totals = counts[dataset.totals.scored_classes] if target_sums is None else target_sums[None]
    return sizes, pool_small_cells(totals, sizes, sums[0], np.array([0, cells.n_cells]))


def _in_users_units(
    sums: Floats, dataset: Dataset, scaling: Scaling
) -> tuple[Floats, Floats | None]:
    """The weight of each class, and the weighted sum of y, from what `sum_outcomes` gives."""
    if dataset.has_classes:
        return sums[1:], None
    _, weights, scaled = sums
    return weights[None], scaled * scaling.scale + weights * scaling.centre
