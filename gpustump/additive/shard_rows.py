"""The rows of one shard during a fit: their scores in every bag, and their sums."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpustump.additive.losses import Loss
from gpustump.additive.quantiles import weigh_next_byte
from gpustump.backends import formulas
from gpustump.backends.additive import NEVER_HELD_OUT, Cells, Derivatives, Pass, Step, Targets
from gpustump.backends.backend import Backend, Bins
from gpustump.backends.bins import SparseBins
from gpustump.inputs.arrays import Array, Bytes, Floats, Integers, namespace, to_host
from gpustump.inputs.labels import exact_sum

ExactSums: TypeAlias = NDArray[np.object_]
"""Of `exact_sum`. Those of several shards add up without rounding."""

_LARGEST_LOSS = 1e38  # of one row, which must fit in a float32


@dataclass(frozen=True, eq=False)
class RowValues:
    """What is known of each row. A row that is a count may be in several pieces."""

    targets: Floats
    weights: Floats  # in a unit so small that whole numbers of it are precise enough
    held_out_by: Bytes
    first_scores: Floats  # (outputs, rows)
    counts: Floats  # of observations
    outcomes: NDArray[np.float32]  # from `Outcomes.of_rows`, and 0 in all but a row's first piece

    @staticmethod
    def end_to_end(parts: Sequence["RowValues"]) -> "RowValues":
        """The rows of several partitions."""
        if len(parts) == 1:
            return parts[0]
        by_field = zip(*(vars(part).values() for part in parts), strict=True)
        return RowValues(*(np.concatenate(own, axis=-1) for own in by_field))


class ShardRows:
    """Its arrays are where the backend works. Steps wait, to be added along with the next sums."""

    def __init__(
        self, backend: Backend, bins: Bins, values: RowValues, loss: Loss, n_bags: int
    ) -> None:
        self._loops = backend.row_loops(bins)
        self._bins, self._loss, self._n_bags = bins, loss, n_bags
        self._values = RowValues(*map(self._loops.upload, vars(values).values()))
        self._xp = namespace(self._values.targets)

    def restart(self, in_bags: bool) -> None:
        """Start from the first scores: in all the bags, or in one that holds no row out."""
        loops, values, n_bags = self._loops, self._values, self._n_bags if in_bags else 1
        held_out_by = values.held_out_by
        if not in_bags:
            held_out_by = self._xp.full_like(held_out_by, NEVER_HELD_OUT)
        self._targets = Targets(self._loss, values.targets, values.weights, held_out_by)
        self._scores = loops.zeros((*values.first_scores.shape, n_bags), np.float64)
        self._scores[...] = values.first_scores[:, :, None]
        arrays = (loops.zeros(self._scores.shape, np.float32) for _ in range(3))
        self._derivatives = Derivatives(*arrays)
        self._waiting: list[Pass] = []

        held_out = self._xp.flatnonzero(held_out_by != NEVER_HELD_OUT)
        self._held_out_places = held_out * n_bags + held_out_by[held_out]
        self._held_out_targets = values.targets[held_out]
        self._held_out_weights = values.weights[held_out]

    def add(self, step: Step) -> None:
        """Change the scores."""
        self._waiting.append(Pass(step))

    def refresh(self) -> None:
        """Take the exact derivatives at the present scores."""
        if self._waiting:
            self._loops.add_and_sum(self._derivatives, self._waiting)
            self._waiting = []
        self._loops.refresh(self._targets, self._scores, self._derivatives)

    def sum_derivatives(self, terms: Sequence[tuple[Cells, Integers]]) -> list[Floats]:
        """For each term's cells and outputs, the (outputs, 2, cells, bags) sums."""
        steps, self._waiting = self._waiting, []
        passes = [Pass(None, cells, outputs) for cells, outputs in terms]
        if steps:  # One pass can add the last step and take the first sums.
            passes[0] = passes[0]._replace(step=steps.pop().step)
        return self._loops.add_and_sum(self._derivatives, steps + passes)[len(steps) :]

    def sum_sparse_derivatives(self) -> Floats:
        """(2, outputs, bins of all features) for a sparse table, with the bags added together."""
        assert isinstance(self._bins, SparseBins)
        arrays = self._derivatives.gradients, self._derivatives.hessians
        by_row = np.vstack([to_host(array).sum(axis=2, dtype=np.float64) for array in arrays])
        return self._bins.sum_by_bin(by_row).reshape(2, len(self._scores), -1)

    def held_out_loss(self) -> int:
        """The exact sum of each held-out row's weighted loss in its bag, at the last refresh."""
        by_output = self._scores.reshape(len(self._scores), -1)
        scores = by_output.take(self._held_out_places, axis=1)
        return self._total_loss(self._held_out_targets, scores, self._held_out_weights)

    def count_held_out(self) -> int:
        """How many rows some bag holds out."""
        return len(self._held_out_targets)

    def loss_in_all_bags(self) -> int:
        """The same for every row in every bag."""
        targets, weights = self._values.targets, self._values.weights
        bags = range(self._scores.shape[2])
        return sum(self._total_loss(targets, self._scores[..., bag], weights) for bag in bags)

    def amounts(self) -> ExactSums:
        """For a log link, weighted sums: of the targets, the predictions, and their squares."""
        targets, weights = self._values.targets, self._values.weights
        predicted = weights * formulas.exp(self._scores[0, :, 0])
        summed = weights * targets, predicted, np.square(predicted) / self._values.counts
        return np.array([exact_sum(values) for values in summed], object)

    def weigh_residuals(self, prefix: bytes, held_out: bool) -> Floats:
        """`weigh_next_byte` for the residuals: of the held-out rows, or of all in the first bag."""
        if held_out:
            scores = self._scores.reshape(-1).take(self._held_out_places)
            return weigh_next_byte(self._held_out_targets - scores, self._held_out_weights, prefix)
        residuals = self._values.targets - self._scores[0, :, 0]
        return weigh_next_byte(residuals, self._values.weights, prefix)

    def noise(self) -> ExactSums:
        """The sums of the first bag's squared gradients and of its hessians, (2, outputs)."""
        gradients, hessians = self._derivatives.gradients, self._derivatives.hessians
        squares = [exact_sum(np.square(_first_bag(own)) / self._values.counts) for own in gradients]
        return np.array([squares, [exact_sum(_first_bag(own)) for own in hessians]], object)

    def count(self, terms: Sequence[Cells]) -> Floats:
        """The observations and then the outcomes in the terms' cells, (1 + outcomes, cells)."""
        # The kernels add up any whole numbers: here half of them as gradients, half as hessians.
        addends = self._addends()
        n_addends, n_rows = addends.shape
        n_pairs = (n_addends + 1) // 2
        padded = self._loops.zeros((3 * n_pairs, n_rows, 1), np.float32)
        padded[:n_addends, :, 0] = addends
        summed = Derivatives(*padded.reshape(3, n_pairs, n_rows, 1))
        passes = [Pass(None, cells, np.arange(n_pairs)) for cells in terms]
        by_term = self._loops.add_and_sum(summed, passes)
        by_half = np.concatenate(by_term, axis=2)[..., 0].swapaxes(0, 1)
        return np.vstack(list(by_half))[:n_addends]

    def count_sparse_bins(self) -> Floats:
        """`count` for the bins of all the features of a sparse table at once."""
        assert isinstance(self._bins, SparseBins)
        return self._bins.sum_by_bin(to_host(self._addends()).astype(np.float64))

    def _addends(self) -> Array:
        counts = np.ceil(self._values.counts).astype(np.float32)
        return self._xp.vstack([counts, self._values.outcomes])

    def _total_loss(self, targets: Array, scores: Array, weights: Array) -> int:
        """Logarithms differ between processors in their last digit, which float32 leaves out."""
        losses = self._loss.of_rows(targets, scores).clip(-_LARGEST_LOSS, _LARGEST_LOSS)
        return exact_sum(losses.astype(np.float32) * weights)


def _first_bag(array: Array) -> Array:
    return array[:, 0].astype(np.float64)
