"""Sharing the lines among the terms.

The card is fitted to the model's scores, which are far less noisy than y, on a sample of the rows.
Each term in turn is fitted to what the others leave, so a column takes over from a similar one that
goes. A line has a price, which rises until few enough lines are worth it.
"""

import math
from collections.abc import Sequence

import numpy as np

from gpustump.boosting.simplify.divisions import Division, cells_of, shape_of, sum_by_cell
from gpustump.boosting.simplify.merging import (
    TINY,
    Merging,
    RunLimits,
    Sums,
    merge_only_empty,
    merge_pair,
    merge_single,
    order_by_likeness,
)
from gpustump.data.arrays import Floats, Integers

_PAIR_SURCHARGE = 1.5  # A pair is harder to read, so its cells must gain more than other lines.
_PRICE_RISES = 1.25, 4.0  # the least and the most, from one sweep to the next
_LAST_SWEEPS = 2
_TRACE = 1e-9


class Draft:
    """A term whose lines are being chosen. Its tables have a cell for each of its finest lines."""

    def __init__(
        self,
        divisions: Sequence[Division],
        direction: int,
        sizes: Floats,
        cells: Integers,
        scores: Floats,
        is_fixed: bool,
    ) -> None:
        """`sizes` counts all rows, `cells` places the sampled ones, and `scores` is the model's.

        A fixed term is on the card at any price, with all its lines.
        """
        self.is_fixed = is_fixed
        self.divisions, self.shape = divisions, shape_of(divisions)
        self.cells = cells
        self.scores = scores.reshape(len(scores), -1)  # (outputs, cells)
        self.merging: Merging | None = None  # None if the card lacks the term
        self._direction, self._sizes, self._model_scores = direction, sizes, self.scores
        self._orders = [_order(scores, axis, own) for axis, own in enumerate(divisions)]

    @property
    def n_lines(self) -> int:
        """The lines that the term takes at present."""
        return 0 if self.merging is None else self.merging.n_lines

    @property
    def surcharge(self) -> float:
        """What its lines cost, as a multiple of the price."""
        return _PAIR_SURCHARGE if len(self.divisions) == 2 else 1.0

    def fee(self, limits: RunLimits) -> float:
        """The gain that the term must bring, beyond the price of its lines."""
        n_categories = sum(own.n_ordinary for own in self.divisions if not own.is_ordered)
        return limits.term_fee + n_categories * limits.category_fee

    def mergings(self, gradients: Floats, hessians: Floats, limits: RunLimits) -> list[Merging]:
        """The ways to merge that are worth a look, given (outputs, cells) sums."""
        # A trace of the model's scores tells where a category belongs that the sample lacks.
        gradients, hessians = gradients + _TRACE * self._model_scores, hessians + _TRACE
        shape = -1, *self.shape
        sums = Sums(gradients.reshape(shape), hessians.reshape(shape), self._sizes)
        if self.is_fixed:
            return [merge_only_empty(sums, self.divisions[0])]
        limits = limits._replace(price=limits.price * self.surcharge)
        if len(self.divisions) == 2:
            return merge_pair(sums, self.divisions, self._orders, limits)
        return merge_single(sums, self.divisions[0], self._direction, limits)

    def merged_divisions(self) -> list[Division]:
        """The divisions that it has at present."""
        assert self.merging is not None
        return list(map(Division.merged, self.divisions, self.merging.groups))

    def merged_cells(self) -> Integers:
        """The cell that each of its finest cells is part of at present."""
        assert self.merging is not None
        by_axis = list(map(Division.renumbering, self.divisions, self.merging.groups))
        lines = [own.ravel() for own in np.meshgrid(*by_axis, indexing="ij")]
        return cells_of(lines, tuple(own[-1] + 1 for own in by_axis))


def _order(scores: Floats, axis: int, division: Division) -> Integers:
    if division.is_ordered or scores.ndim < 3 or division.n_ordinary == 0:
        return np.arange(division.n_ordinary)
    by_line = np.moveaxis(scores, axis + 1, 0)[: division.n_ordinary]
    return order_by_likeness(by_line.reshape(len(by_line), -1))


class LineSearch:
    """Fits drafts to `wanted`, the (outputs, rows) scores of the sample, weighted by `hessians`."""

    def __init__(self, drafts: Sequence[Draft], wanted: Floats, hessians: Floats) -> None:
        self.drafts, self.hessians = drafts, hessians
        self._cell_hessians = {
            draft: sum_by_cell(draft.cells, hessians, draft.scores.shape[1]) for draft in drafts
        }
        errors = _centred(wanted, hessians)
        self.whole_gain = float((errors * errors * hessians).sum())
        for draft in drafts:
            draft.scores = _centred(draft.scores, self._cell_hessians[draft])
            errors = errors - draft.scores.take(draft.cells, axis=1)
        self._first_scores = [draft.scores for draft in drafts]
        self._first_gradients = errors * hessians
        self.restart()

    def restart(self) -> None:
        """Give every draft the model's scores."""
        self.gradients = self._first_gradients.copy()  # what the drafts leave of each row
        for draft, scores in zip(self.drafts, self._first_scores, strict=True):
            draft.merging, draft.scores = None, scores

    def run(self, limits: RunLimits) -> list[Draft]:
        """The drafts that make the card. `limits.price` is the lowest price."""
        price, drafts = limits.price, list(self.drafts)
        while True:
            for draft in drafts:
                self._buy(draft, limits._replace(price=price))
            drafts = [draft for draft in drafts if draft.merging is not None]
            excess = sum(draft.n_lines for draft in drafts) / limits.max_lines
            if excess <= 1:
                break
            price *= float(np.clip(excess, *_PRICE_RISES))

        for _ in range(_LAST_SWEEPS):
            self._spend_spare_lines(limits)
            for draft in self.drafts:
                if draft.merging is not None:
                    self._buy(draft, limits._replace(max_lines=draft.n_lines))
        return [draft for draft in self.drafts if draft.merging is not None]

    def _buy(self, draft: Draft, limits: RunLimits) -> None:
        """Give a draft the lines that gain most beyond their price."""

        def profit(merging: Merging) -> float:
            return (
                merging.gain - draft.fee(limits) - merging.n_lines * limits.price * draft.surcharge
            )

        gradients = self._sum_gradients(draft)
        mergings = draft.mergings(gradients, self._cell_hessians[draft], limits)
        best = max(mergings, key=profit, default=None)
        is_bought = best is not None and (draft.is_fixed or profit(best) > 0)
        self._take(draft, best if is_bought else None, gradients)

    def _spend_spare_lines(self, limits: RunLimits) -> None:
        """The last rise of the price may have left lines over. Give each where it gains most."""
        if self.n_spare(limits) == 0:
            return
        offers = {draft: self._offers(draft, limits) for draft in self.drafts}
        while (n_spare := self.n_spare(limits)) > 0:
            best_rate, chosen = limits.price, None
            for draft, own in offers.items():
                for rate, merging in own:
                    if rate > best_rate and merging.n_lines - draft.n_lines <= n_spare:
                        best_rate, chosen = rate, (draft, merging)
            if chosen is None:
                return
            # Another draft may since have taken what this one was after, so ask it again.
            draft, merging = chosen
            offers[draft] = self._offers(draft, limits)
            for rate, fresh in offers[draft]:
                if fresh.n_lines == merging.n_lines and rate >= best_rate:
                    self._take(draft, fresh, self._sum_gradients(draft))
                    offers[draft] = self._offers(draft, limits)
                    break

    def n_spare(self, limits: RunLimits) -> int:
        """The lines that no draft takes."""
        return limits.max_lines - sum(draft.n_lines for draft in self.drafts)

    def _offers(self, draft: Draft, limits: RunLimits) -> list[tuple[float, Merging]]:
        """The longer mergings that the spare lines allow, after their gain for each added line."""
        limits = limits._replace(max_lines=draft.n_lines + self.n_spare(limits))
        gradients, hessians = self._sum_gradients(draft), self._cell_hessians[draft]
        gain = float((draft.scores * (2 * gradients - hessians * draft.scores)).sum())
        if draft.merging is None:
            gain += draft.fee(limits)
        return [
            ((merging.gain - gain) / (merging.n_lines - draft.n_lines) / draft.surcharge, merging)
            for merging in draft.mergings(gradients, hessians, limits)
            if merging.n_lines > draft.n_lines
        ]

    def _sum_gradients(self, draft: Draft) -> Floats:
        """What the other drafts leave, in each of this one's cells."""
        left = sum_by_cell(draft.cells, self.gradients, draft.scores.shape[1])
        return left + self._cell_hessians[draft] * draft.scores

    def _take(self, draft: Draft, merging: Merging | None, gradients: Floats) -> None:
        draft.merging, scores = merging, np.zeros(draft.scores.shape)
        if merging is not None:
            merged, n_cells = draft.merged_cells(), math.prod(draft.shape)
            hessians = sum_by_cell(merged, self._cell_hessians[draft], n_cells)
            scores = (sum_by_cell(merged, gradients, n_cells) / (hessians + TINY))[:, merged]
        self.gradients -= (scores - draft.scores).take(draft.cells, axis=1) * self.hessians
        draft.scores = scores


def _centred(values: Floats, weights: Floats) -> Floats:
    totals = weights.sum(axis=1, keepdims=True) + TINY
    return values - (values * weights).sum(axis=1, keepdims=True) / totals
