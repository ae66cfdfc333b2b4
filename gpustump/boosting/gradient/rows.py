"""The rows of one shard during a fit: their scores in every bag, and their sums."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.backends import formulas
from gpustump.backends.gradient import (
    NEVER_HELD_OUT,
    Cells,
    Derivatives,
    Step,
    Targets,
    open_row_loops,
)
from gpustump.backends.interface import Backend, Bins
from gpustump.backends.sparse import SparseBins
from gpustump.boosting.gradient.losses import Loss
from gpustump.data.arrays import Array, Bytes, Flags, Floats, Integers, to_host
from gpustump.data.totals import exact_sum

_NO_OUTPUTS = np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class RowValues:
    """What is known of each row, on the host."""

    targets: Floats
    weights: Floats  # in a unit so small that whole numbers of it are precise enough
    held_out_by: Bytes
    first_scores: Floats  # (outputs, rows)
    counts: Floats  # of observations
    # For `sum_outcomes`: the table's own rows, neither tamed nor divided.
    is_true_row: Flags  # A row that is in several pieces has its whole weight in the first.
    true_outcomes: Floats  # as `OutcomeUnits` gives them
    true_weights: Floats


class BaggedRows:
    """Steps wait, so that one pass can add a step and also take the next sums."""

    def __init__(
        self, backend: Backend, bins: Bins, values: RowValues, loss: Loss, n_bags: int
    ) -> None:
        self._loops = loops = open_row_loops(backend, bins)
        self._sparse_bins = bins if isinstance(bins, SparseBins) else None
        self._loss, self._values = loss, values
        by_row: tuple[Any, ...] = values.targets, values.weights, values.held_out_by
        self._targets = Targets(loss.family, loss.power, *map(loops.upload, by_row))
        first_scores = loops.upload(values.first_scores)
        self._scores = loops.zeros((*first_scores.shape, n_bags), np.float64)
        self._scores[...] = first_scores[:, :, None]
        arrays = (loops.zeros(self._scores.shape, np.float32) for _ in range(3))
        self._derivatives = Derivatives(*arrays)
        self._waiting: Step | None = None
        self._outcomes: Derivatives | None = None

        held_out = np.flatnonzero(values.held_out_by != NEVER_HELD_OUT)
        self._held_out_places = loops.upload(held_out * n_bags + values.held_out_by[held_out])
        self._held_out_targets = values.targets[held_out]
        self._held_out_weights = values.weights[held_out]

    def add(self, step: Step) -> None:
        """Change the scores."""
        self._add_waiting()
        self._waiting = step

    def refresh(self) -> None:
        """Take the exact derivatives at the present scores."""
        self._add_waiting()
        self._loops.refresh(self._targets, self._scores, self._derivatives)

    def sum_derivatives(self, cells: Cells, outputs: Integers) -> Floats:
        """The gradients and hessians in each cell, (outputs, 2, cells, bags)."""
        step, self._waiting = self._waiting, None
        return self._loops.add_and_sum(self._derivatives, step, cells, outputs)

    def held_out_loss(self) -> int:
        """The exact sum of each held-out row's weighted loss in its bag, at the last refresh."""
        by_output = self._scores.reshape(len(self._scores), -1)
        scores = to_host(by_output.take(self._held_out_places, axis=1))
        losses = self._loss.of_rows(self._held_out_targets, scores)
        return exact_sum(losses * self._held_out_weights)

    def loss_in_all_bags(self) -> int:
        """The same for every row in every bag."""
        targets, weights = to_host(self._targets.values), to_host(self._targets.weights)
        by_bag = np.moveaxis(to_host(self._scores), 2, 0)
        return sum(exact_sum(self._loss.of_rows(targets, scores) * weights) for scores in by_bag)

    def amounts(self) -> NDArray[Any]:
        """For a log link, exact weighted sums: of the targets, the predictions, and their squares.

        The predictions are those of the bags' mean score.
        """
        targets, weights = to_host(self._targets.values), to_host(self._targets.weights)
        by_bag = to_host(self._scores[0])
        # Unlike `mean`, this adds the bags in one order however many rows there are.
        predicted = weights * formulas.exp(by_bag.cumsum(axis=1)[:, -1] / by_bag.shape[1])
        summed = weights * targets, predicted, np.square(predicted) / self._values.counts
        return np.array([exact_sum(values) for values in summed], object)

    def noise(self) -> NDArray[Any]:
        """Exact sums of the first bag's squared gradients and of its hessians, (2, outputs)."""
        gradients, hessians = self._derivatives.gradients, self._derivatives.hessians
        counts = self._loops.upload(self._values.counts)
        squares = [exact_sum(np.square(_first_bag(own)) / counts) for own in gradients]
        return np.array([squares, [exact_sum(_first_bag(own)) for own in hessians]], object)

    def count_cells(self, cells: Cells) -> Floats:
        """Each cell's rows, (cells,). A row that is a count is that many."""
        counts = self._loops.upload(np.ceil(self._values.counts, dtype=np.float32)[None, :, None])
        summed = Derivatives(counts, counts, self._loops.zeros(counts.shape, np.float32))
        return self._loops.add_and_sum(summed, None, cells, np.arange(1))[0, 0, :, 0]

    def count_sparse_bins(self) -> Floats:
        """`count_cells` for the bins of all the features of a sparse table at once."""
        assert self._sparse_bins is not None
        return self._sparse_bins.sum_by_bin(np.ceil(self._values.counts)[None])[0]

    def sum_outcomes(self, cells: Cells, n_classes: int) -> Floats:
        """Each cell's count of rows, then its weight of each class, (1 + classes, cells).

        For a target of numbers, the one class is followed by the weighted sum of each outcome.
        """
        outcomes = self._outcomes = self._outcomes or self._lay_out_outcomes(n_classes)
        sums = self._loops.add_and_sum(outcomes, None, cells, np.arange(len(outcomes.changes)))
        return np.vstack([sums[0, 1, :, 0], sums[:, 0, :, 0]])

    def forget_outcomes(self) -> None:
        """Free the memory that `sum_outcomes` took."""
        self._outcomes = None

    def sum_sparse_outcomes(self, n_classes: int) -> Floats:
        """`sum_outcomes` for the bins of all the features of a sparse table at once."""
        assert self._sparse_bins is not None
        outcomes = to_host(self._outcome_values(n_classes))
        return self._sparse_bins.sum_by_bin(np.vstack([self._values.is_true_row, outcomes]))

    def sum_sparse_derivatives(self) -> Floats:
        """(2, outputs, bins of all features) for a sparse table, with the bags added together."""
        assert self._sparse_bins is not None
        arrays = self._derivatives.gradients, self._derivatives.hessians
        by_row = np.vstack([to_host(array).sum(axis=2, dtype=np.float64) for array in arrays])
        return self._sparse_bins.sum_by_bin(by_row).reshape(2, len(self._scores), -1)

    def _add_waiting(self) -> None:
        if self._waiting is not None:
            self._loops.add_and_sum(self._derivatives, self._waiting, None, _NO_OUTPUTS)
            self._waiting = None

    def _lay_out_outcomes(self, n_classes: int) -> Derivatives:
        """The kernels add up any whole numbers: here outcomes for gradients, and 1 for hessians."""
        outcomes = self._outcome_values(n_classes)[:, :, None]
        zeros = self._loops.zeros(outcomes.shape, np.float32)
        ones = self._loops.upload(self._values.is_true_row.astype(np.float32))
        return Derivatives(outcomes, zeros + ones[:, None], zeros)

    def _outcome_values(self, n_classes: int) -> Array:
        """(outcomes, rows) of float32, where the rows are."""
        true = self._loops.upload(self._values.true_outcomes)
        weights = self._loops.upload(np.ceil(self._values.true_weights))
        n_sums = 1 + len(true) if n_classes == 1 else n_classes
        outcomes = self._loops.zeros((n_sums, len(weights)), np.float32)
        if n_classes == 1:
            outcomes[0], outcomes[1:] = weights, np.rint(weights * true)
        else:
            for code in range(n_classes):
                outcomes[code] = (true[0] == code) * weights
        return outcomes


def _first_bag(array: Array) -> Array:
    return array[:, 0].astype(np.float64)
