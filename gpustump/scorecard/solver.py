"""The scores of a card's lines that fit some rows best, and their standard errors.

A card is a generalised linear model with a parameter for each line, so this is Newton's method.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement, pairwise

import numpy as np

from gpustump.additive.losses import Pinball
from gpustump.inputs.arrays import Flags, Floats, Integers, starts_of
from gpustump.model.term import FEWEST_ROWS
from gpustump.scorecard.divisions import Division, sum_by_cell
from gpustump.scorecard.merging import TINY
from gpustump.scorecard.rows import RefitRows

_MOST_STEPS = 50
_MOST_HALVINGS = 30
_SETTLED = 1e-8  # a fall in the loss, for each row
_STALE_HESSIAN = 1e-2  # After such a fall for each row, the hessian is taken anew.
_LEAST_PENALTY = 1e-8  # as a share of all the rows' hessian; terms overlap in their means
_HELD = 1e12  # likewise, the penalty of a score that must not move
_SHORT_CARD = 300  # cells; inverting a longer card's hessian would take too long
_LARGEST_MATRIX = 1200  # cells times classes, where the classes' standard errors are joint
_WEAK_PENALTY = 0.01  # times the noise; it keeps the score of a line with no events finite
_RIDGE = 1e-3  # times the dispersion; far less than the information in one row


@dataclass(frozen=True, eq=False)
class Fitted:
    """A term of the card, or with no divisions its base. Each table is (outputs, cells)."""

    divisions: Sequence[Division]
    scores: Floats  # in the model's units
    owners: Integers  # the cell whose score each cell has; cells with one owner are one line
    is_fixed: Flags

    @classmethod
    def free(cls, divisions: Sequence[Division], scores: Floats) -> "Fitted":
        """A term in which each cell is a line, and no score is fixed."""
        return cls(divisions, scores, np.indices(scores.shape)[1], np.zeros(scores.shape, bool))


class Solver:
    """Fits cards that have the cells of the one that it is made with, whose first term is the base.

    Its tables are (outputs, cells of all the terms). A line's figures are at its owner.
    """

    def __init__(self, card: Sequence[Fitted], rows: RefitRows) -> None:
        self._rows = rows
        self.cells = [rows.cells(term.divisions) for term in card]
        self._lengths = [term.scores.shape[1] for term in card]
        self._places = [slice(*both) for both in pairwise(starts_of(self._lengths))]
        self._is_short = sum(self._lengths) <= _SHORT_CARD
        self._n_rows = self._sum_by_cell(rows.counts[None])
        self._whole_hessian = float(rows.derivatives(rows.first_scores)[1].sum())

    def scores_of(self, card: Sequence[Fitted]) -> Floats:
        """What the card adds to each row, (outputs, rows), on the scale that is fitted."""
        return self._add_up(np.hstack([term.scores for term in card]) / self._rows.unit)

    def solve(self, card: Sequence[Fitted], penalties: Floats) -> list[Fitted]:
        """The card with better scores. Each is drawn towards the card's own by its penalty.

        A line of so few rows that its score would be their outcome keeps its distance from its
        term's average. In a term with a fixed line it stays where it is.
        """
        rows, owners = self._rows, self._owners(card)
        prior = np.hstack([term.scores for term in card])
        is_fixed = np.hstack([term.is_fixed for term in card])
        n_rows = _fold(self._n_rows.repeat(len(owners), axis=0), owners)
        is_small = n_rows < FEWEST_ROWS
        penalties = np.maximum(penalties, _LEAST_PENALTY * self._whole_hessian)
        penalties[:, 0], is_small[:, 0] = 0, False  # The base is free.
        penalties[is_fixed | is_small] = _HELD * self._whole_hessian

        def evaluate(changes: Floats) -> tuple[Floats, float]:
            scores = rows.first_scores + self._add_up(_unfold(prior / rows.unit + changes, owners))
            return scores, rows.total_loss(scores) + float((penalties * changes**2).sum()) / 2

        changes = np.zeros(prior.shape)
        scores, loss = evaluate(changes)
        fall, inverse = math.inf, None
        for _ in range(_MOST_STEPS):
            gradients, hessians = rows.derivatives(scores)
            slopes = _fold(self._sum_by_cell(gradients), owners) - penalties * changes
            if self._is_short:
                if inverse is None or fall > _STALE_HESSIAN:
                    inverse = _inverted(_fold_both(self._hessian(hessians), owners), penalties)
                step = np.einsum("oij,oj->oi", inverse, slopes)
            else:
                step = self._step_by_turns(card, slopes, hessians, penalties)
            for _ in range(_MOST_HALVINGS):
                new_scores, new_loss = evaluate(changes + step)
                if new_loss <= loss:
                    break
                step /= 2
            else:
                break
            fall = (loss - new_loss) / float(hessians.sum() + TINY)
            changes, scores, loss = changes + step, new_scores, new_loss
            if fall < _SETTLED:
                break
        changes[is_fixed | is_small] = 0
        for place in self._places:  # The other lines may all have moved, so the small ones follow.
            own, sizes = changes[:, place], n_rows[:, place] * ~is_small[:, place]
            average = (own * sizes).sum(axis=1) / (sizes.sum(axis=1) + TINY)
            own += is_small[:, place] * (average * ~is_fixed[:, place].any(axis=1))[:, None]
        solved = _unfold(prior + changes * rows.unit, owners)
        return [
            replace(term, scores=solved[:, place])
            for term, place in zip(card, self._places, strict=True)
        ]

    def _step_by_turns(
        self, card: Sequence[Fitted], slopes: Floats, hessians: Floats, penalties: Floats
    ) -> Floats:
        """A step in which each term allows for those before it. It needs no matrix."""
        hessians = hessians * self._rows.loss.damping
        step, moved = np.zeros(slopes.shape), np.zeros(hessians.shape)
        for term, place, cells in zip(card, self._places, self.cells, strict=True):
            done, curvatures = (
                _fold(sum_by_cell(cells, by_row, term.scores.shape[1]), term.owners)
                for by_row in (moved * hessians, hessians)
            )
            step[:, place] = (slopes[:, place] - done) / (curvatures + penalties[:, place] + TINY)
            moved += _unfold(step[:, place], term.owners).take(cells, axis=1)
        return step

    def variances(
        self, card: Sequence[Fitted], scores: Floats, noise: float, least: Floats
    ) -> Floats:
        """The mean square by which each score may be off.

        It is its term's `least`, or more if the rows show that the term or the line is further off.
        """
        gradients, hessians = self._rows.derivatives(scores)
        of_terms = least + self._term_misfits(card, gradients, hessians, noise)
        of_lines = self._line_misfits(card, gradients, hessians, noise)
        return np.maximum(of_terms.repeat(self._lengths), of_lines)

    def _term_misfits(
        self, card: Sequence[Fitted], gradients: Floats, hessians: Floats, noise: float
    ) -> Floats:
        """For each term, the mean square by which its scores are off, beyond what chance gives."""
        gradients, hessians = self._sum_by_cell(gradients), self._sum_by_cell(hessians)
        is_free = (self._n_rows >= FEWEST_ROWS) & ~np.hstack([term.is_fixed for term in card])
        excess = is_free * (gradients * gradients / (hessians + noise + TINY) - noise)
        weights = is_free * hessians
        means = [excess[:, own].sum() / (weights[:, own].sum() + TINY) for own in self._places]
        return np.maximum(means, 0)

    def _line_misfits(
        self, card: Sequence[Fitted], gradients: Floats, hessians: Floats, noise: float
    ) -> Floats:
        """The square by which each line is off, less the most that chance gives so many lines.

        A line's own scatter is its noise where that is larger, so that outliers do not move it.
        """
        owners, squares = self._owners(card), gradients * gradients / self._rows.weights
        gradients, hessians, squares = (
            _fold(self._sum_by_cell(by_row), owners) for by_row in (gradients, hessians, squares)
        )
        hessians += noise + TINY
        by_chance = 2 * math.log(owners.size) * np.maximum(noise, squares / hessians)
        return (gradients * gradients / hessians - by_chance) / hessians

    def covariances(self, card: Sequence[Fitted], noise: float) -> list[Floats] | None:
        """Those of each term's scores, (outputs, cells, cells), on the scale that is fitted.

        They come from Fisher's information, and only contrasts within a term mean anything.
        None for a long card, and for a quantile, which has no likelihood.
        """
        rows, owners = self._rows, self._owners(card)
        is_joint = rows.loss.link.name == "softmax"
        is_too_large = not self._is_short or (is_joint and owners.size > _LARGEST_MATRIX)
        if is_too_large or isinstance(rows.loss, Pinball):
            return None
        # The information is that at the GLM's own scores, which are hardly drawn to a prior.
        penalties = np.full(owners.shape, _WEAK_PENALTY * noise)
        scores = rows.first_scores + self.scores_of(self.solve(card, penalties))
        means = rows.means(scores)
        _, information = replace(rows, targets=means).derivatives(scores)
        has_rows = _fold(self._sum_by_cell(information), owners) > 0
        is_fixed = np.hstack([term.is_fixed for term in card])
        n_levels = sum(not term.is_fixed.any() for term in card[1:])  # Each repeats the base.
        dispersion = rows.dispersion(scores, information, (has_rows & ~is_fixed).sum() - n_levels)
        if dispersion is None:
            return None
        ridge = max(dispersion * _RIDGE, _LEAST_PENALTY * self._whole_hessian)
        penalties = np.where(is_fixed, _HELD * self._whole_hessian, ridge)
        if is_joint:
            inverse = self._joint_inverse(means, owners, penalties)
        else:
            inverse = _pseudo_inverses(self._hessian(information), owners, penalties)
        return [dispersion * inverse[:, place, place] for place in self._places]

    def _joint_inverse(self, chances: Floats, owners: Integers, penalties: Floats) -> Floats:
        """With softmax, for each class's scores less the mean of all the classes'."""
        n_classes, n_cells = owners.shape
        matrix = np.empty((n_classes, n_cells, n_classes, n_cells))
        for first, own in enumerate(chances):
            others = -chances[first:]
            others[0] += 1
            blocks = self._hessian(self._rows.weights * own * others)
            matrix[first, :, first:], matrix[first:, :, first] = blocks.swapaxes(0, 1), blocks
        joint_owners = (owners + n_cells * np.arange(n_classes)[:, None]).reshape(1, -1)
        square = matrix.reshape(1, owners.size, owners.size)
        inverse = _pseudo_inverses(square, joint_owners, penalties.reshape(1, -1))
        inverse = inverse.reshape(matrix.shape)
        for axis in (0, 2):
            inverse = inverse - inverse.mean(axis=axis, keepdims=True)
        return np.einsum("oioj->oij", inverse)

    def _owners(self, card: Sequence[Fitted]) -> Integers:
        terms = zip(card, self._places, strict=True)
        return np.hstack([term.owners + place.start for term, place in terms])

    def _add_up(self, by_cell: Floats) -> Floats:
        by_row = np.zeros(self._rows.targets.shape)
        for place, cells in zip(self._places, self.cells, strict=True):
            by_row += by_cell[:, place].take(cells, axis=1)
        return by_row

    def _sum_by_cell(self, by_row: Floats) -> Floats:
        terms = zip(self.cells, self._lengths, strict=True)
        return np.hstack([sum_by_cell(cells, by_row, length) for cells, length in terms])

    def _hessian(self, hessians: Floats) -> Floats:
        """(outputs, cells, cells). Each output moves as if the others did not."""
        lengths = self._lengths
        matrix = np.zeros((len(hessians), sum(lengths), sum(lengths)))
        for a, b in combinations_with_replacement(range(len(lengths)), 2):
            both: Integers = self.cells[a] * lengths[b] + self.cells[b]
            block = sum_by_cell(both, hessians, lengths[a] * lengths[b])
            block = block.reshape(-1, lengths[a], lengths[b])
            of_a, of_b = self._places[a], self._places[b]
            matrix[:, of_a, of_b], matrix[:, of_b, of_a] = block, block.swapaxes(1, 2)
        return matrix


def _fold(by_cell: Floats, owners: Integers) -> Floats:
    """Each line's sum, at its owner."""
    by_output = zip(owners, by_cell, strict=True)
    return np.array([np.bincount(own, values, len(own)) for own, values in by_output])


def _unfold(by_line: Floats, owners: Integers) -> Floats:
    """Each line's value, in all its cells."""
    return np.take_along_axis(by_line, owners, axis=1)


def _fold_both(matrices: Floats, owners: Integers) -> Floats:
    """`_fold` along both axes of (outputs, cells, cells)."""
    n_outputs, n_cells = owners.shape
    both = owners[:, :, None] * n_cells + owners[:, None, :]
    return _fold(matrices.reshape(n_outputs, -1), both.reshape(n_outputs, -1)).reshape(both.shape)


def _pseudo_inverses(matrices: Floats, owners: Integers, penalties: Floats) -> Floats:
    """Those of the lines' information, by cell.

    Lines may have the same rows, as a pair's do with its columns'. The fit does not move scores
    between such lines, so that adds nothing to their variance.
    """
    information = _fold_both(matrices, owners)
    inverses = _inverted(information, penalties)
    halfway = np.einsum("oij,ojk->oik", inverses, information)
    by_line = np.einsum("oij,ojk->oik", halfway, inverses)
    return by_line[np.arange(len(owners))[:, None, None], owners[:, :, None], owners[:, None, :]]


def _inverted(matrices: Floats, penalties: Floats) -> Floats:
    """The inverses of matrices with penalties on their diagonals, by Gauss-Jordan elimination.

    LAPACK would wake its threads for this, which takes long on a busy machine, and its roundings
    would depend on their number.
    """
    inverses = matrices + (penalties + TINY)[:, :, None] * np.eye(matrices.shape[1])
    for place in range(inverses.shape[1]):
        pivots = inverses[:, place, place, None].copy()
        factors = inverses[:, :, place].copy()
        factors[:, place] = 0
        inverses[:, :, place] = 0
        inverses[:, place, place] = 1
        inverses[:, place] /= pivots
        inverses -= factors[:, :, None] * inverses[:, None, place]
    return inverses
