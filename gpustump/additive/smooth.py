"""The smooth half: every term is fitted with all its stumps at once, shrunk by the evidence.

It has one bag and holds no rows out. A sweep visits each term in turn, and moves its scores to
their posterior mean, given the other terms. Terms of one family then pool what they have learned of
how large such terms are. So many weak ones support each other, and noise is shrunk to nothing.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations

import numpy as np

from gpustump.additive.columns import SparseScreen, TermMaker
from gpustump.additive.finish import Half
from gpustump.additive.losses import Loss
from gpustump.additive.many_categories import ManyCategories
from gpustump.additive.pairs import NEGLIGIBLE_SHARE, Pair, shortlist
from gpustump.additive.priors import shrink
from gpustump.additive.rows import TrainingRows
from gpustump.additive.shapes import Side, independent, leading_products, products, walk_or_curve
from gpustump.additive.smooth_terms import Family, SmoothTerm
from gpustump.additive.stumps import Grid, cells_of
from gpustump.backends.additive import Cells, Step
from gpustump.binning.edges import MAX_BINS
from gpustump.inputs.arrays import Flags, Floats
from gpustump.inputs.categories import FEW_CATEGORIES

_SWEEPS = 3  # of each stage
_LAST_SWEEPS = 6
_OVERSHOOT = 1.5  # Columns that are alike settle sooner if each visit goes this far.
_LARGEST_LOG_STEP = 2.0  # The parabola stands in for a loss on a log scale only so far.
_LARGE_LOG_STEP = 0.5  # After one, the derivatives are taken anew.
_INTERCEPT_STEPS = 6
_LEAST_NOISE = 1e-6  # as a share of the first

_LOSSES_OF_AMOUNTS = "squared_error", "gamma", "tweedie"
_FARTHEST = 3.5  # in standard errors, that a small cell counts for at one visit
_SMALL_CELL = 10  # rows

_VARIANCE_RATIO = 3.0  # between neighbours on the grid
_LARGEST_VARIANCE = 100.0

_CLEAR_EVIDENCE = 5.0  # which a column of many categories needs, as it could be IDs or noise
_EVIDENCE_FOR_PAIRS = 1.0  # which all the candidates need together
_SETTLED_STEP = 0.02  # as a signal. After a smaller one, a term rests until the next stage.
_FAINT_SIGNAL = 0.05  # A term with less is not worth its lines.
_DESIGN_GROUPS = 8  # so few that each has rows of several of the user's groups
_RANKING_STEPS = 20


class SmoothHalf:
    """Fits all the outputs together. `n_observations` is what the rows' weight stands for."""

    def __init__(
        self,
        rows: TrainingRows,
        maker: TermMaker,
        many: ManyCategories,
        loss: Loss,
        n_observations: float,
    ) -> None:
        self._rows, self._maker, self._many, self._loss = rows, maker, many, loss
        self._n_observations = n_observations
        self._outputs = np.arange(maker.n_outputs)
        smallest = 0.1 / n_observations
        n_variances = math.ceil(math.log(_LARGEST_VARIANCE / smallest, _VARIANCE_RATIO))
        variances = smallest * _VARIANCE_RATIO ** np.arange(n_variances)
        self._curves = Family(2, variances)
        self._pairs = Family(1, variances)
        # Many categories leave little doubt of their variance, so the grid must have it closely.
        self._categories = Family(1, np.geomspace(smallest, variances[-1], 2 * n_variances - 1))

        self._intercept = maker.constant(n_bags=1)
        self._terms: list[SmoothTerm] = []
        self._columns: dict[int, SmoothTerm] = {}  # all that were made, in use or not
        self._doubted: list[SmoothTerm] = []  # columns that are waiting for clear evidence
        self._counts: dict[Grid, Floats] = {}  # of the rows in each cell
        self._design_effects: dict[int, float] = {}
        self._first_noise = self._noise = 0.0

    def fit(self, pairs: int | Sequence[Pair], has_groups: bool) -> Iterator[None]:
        """Fit the columns, and then the pairs with them. Yields after each sweep."""
        self._refresh()
        features = self._likely_columns()
        if has_groups:
            self._measure_design_effects(features)
        self._settle_intercept()
        for _ in range(2):
            self._add_columns(features)
            yield from self._sweeps(_SWEEPS)
            self._admit_doubted_columns()
            features = self._likely_columns()

        if isinstance(pairs, int):
            yield from self._find_pairs(pairs)
            pairs = []
        self._add_pairs(pair for pair in pairs if self._can_pair(pair))
        yield from self._sweeps(_LAST_SWEEPS)
        for term in list(filter(self._is_faint, self._terms)):
            if {*term.grid.cells.features} not in map(set, pairs):
                self._remove(term)
        yield from self._sweeps(2)

    def result(self) -> Half:
        """The terms so far, with the variances of those that were dropped too."""
        terms = dict.fromkeys([*self._columns.values(), *self._terms])
        variances = {term.grid: term.variances() for term in terms}
        curves = [term for term in terms if term.family is self._curves]
        information = {term.grid: term.hessians / self._noise for term in curves}
        return Half(self._intercept, [term.grid for term in self._terms], variances, information)

    def unproven_columns(self) -> set[int]:
        """The columns of many categories that have shown no clear evidence."""
        return {feature for feature, term in self._columns.items() if term in self._doubted}

    def used_share(self) -> float:
        """The terms' degrees of freedom, for each observation."""
        return sum(term.freedom for term in self._terms) / self._n_observations

    def _sweeps(self, n_sweeps: int) -> Iterator[None]:
        n_sweeps *= self._loss.damping
        for sweep in range(n_sweeps):
            self._refresh()
            overshoot = _OVERSHOOT if 0 < sweep < n_sweeps - 1 else 1.0
            moving = [term for term in self._terms if term.last_step >= self._small_step(term)]
            self._visit_in_turn(moving if sweep else self._terms, overshoot)
            for family in (self._curves, self._categories, self._pairs):
                if chances := [term.chances for term in self._terms if term.family is family]:
                    family.learn(np.vstack(chances))
            yield

    def _visit_in_turn(self, terms: list[SmoothTerm], overshoot: float) -> None:
        """Sums stay true until a term moves. So while none does, ever more are taken together."""
        batch_size = 1
        while terms:
            batch, moved = terms[:batch_size], 0.0
            batch_size *= 2
            all_sums = self._sums_of_each([term.grid.cells for term in batch])
            for term, sums in zip(batch, all_sums, strict=True):
                self._take(term.grid, overshoot * self._visit(term, *sums))
                terms, moved = terms[1:], moved + term.last_step
                if moved >= self._small_step(term):
                    batch_size = 1
                    break

    def _refresh(self) -> None:
        """Take the exact derivatives, and the noise: a gradient's variance over its hessian.

        That of classes follows from the weights alone. That of numbers is what the terms leave.
        """
        self._rows.refresh()
        if self._noise and self._loss.link.name in ("sigmoid", "softmax"):
            return
        noise = float(self._rows.dispersions()[0].mean()) * self._loss.damping
        self._first_noise = self._first_noise or noise or 1.0
        self._noise = max(noise / max(1 - self.used_share(), 0.1), _LEAST_NOISE * self._first_noise)

    def _visit(self, term: SmoothTerm, gradients: Floats, hessians: Floats) -> Floats:
        if self._loss.name in _LOSSES_OF_AMOUNTS:
            counts = self._counts[term.grid]
            gradients, hessians = self._without_outliers(gradients, hessians, counts)
        return term.visit(gradients, hessians, self._noise_at(term.design_effect))

    def _negligible(self, term: SmoothTerm) -> float:
        """A signal too small to matter. With rare events, there are in effect few observations."""
        return NEGLIGIBLE_SHARE * min(self._n_observations, term.hessians.sum() / self._noise)

    def _small_step(self, term: SmoothTerm) -> float:
        return max(_SETTLED_STEP, self._negligible(term))

    def _is_faint(self, term: SmoothTerm) -> bool:
        is_pair = term.family is self._pairs
        return term.signal < max(_FAINT_SIGNAL, self._negligible(term) if is_pair else 0.0)

    def _noise_at(self, design_effect: float) -> float:
        """What the rows of a group share stays noise, even when a term has learned it by heart."""
        return self._noise + (design_effect - 1) * self._first_noise

    def _sums(self, cells: Cells) -> tuple[Floats, Floats]:
        """The gradients and the true hessians, (outputs, cells) both."""
        return next(self._sums_of_each([cells]))

    def _sums_of_each(self, all_cells: Iterable[Cells]) -> Iterator[tuple[Floats, Floats]]:
        for sums in self._rows.sum_each((cells, self._outputs) for cells in all_cells):
            yield sums[:, 0, :, 0], sums[:, 1, :, 0] / self._loss.damping

    def _without_outliers(
        self, gradients: Floats, hessians: Floats, sizes: Floats
    ) -> tuple[Floats, Floats]:
        """The evidence assumes light tails, so one far row in a small cell would seem a signal."""
        shares = sizes / sizes.sum()
        usual, counts = shares * hessians.sum(), shares * self._n_observations
        most = _FARTHEST * (1 + np.square(counts / _SMALL_CELL)) * np.sqrt(self._noise * usual)
        # With a log link, a far row's hessian is as large as its gradient.
        is_far = np.abs(gradients) > most
        return gradients.clip(-most, most), np.where(is_far, np.minimum(hessians, usual), hessians)

    def _take(self, grid: Grid, step: Floats) -> None:
        is_curved = self._loss.link.name != "identity"
        if is_curved:
            step = step.clip(-_LARGEST_LOG_STEP, _LARGEST_LOG_STEP)
        self._change(grid, step[..., None] / self._loss.damping)
        # Otherwise the next terms would push the same rows again, and the fit could diverge.
        if is_curved and np.abs(step).max() > _LARGE_LOG_STEP * self._loss.damping:
            self._rows.refresh()

    def _change(self, grid: Grid, values: Floats) -> None:
        rounded = values.astype(np.float32)
        grid.scores += rounded
        self._rows.add(Step(grid.cells, self._outputs, rounded))

    def _remove(self, term: SmoothTerm) -> None:
        """The intercept takes over the term's constant."""
        scores = term.grid.scores
        constant = np.average(scores, axis=1, weights=term.hessians[..., None] + 1, keepdims=True)
        self._change(term.grid, constant - scores)
        self._intercept.scores += constant
        self._terms.remove(term)

    def _settle_intercept(self) -> None:
        for _ in range(_INTERCEPT_STEPS):
            gradients, hessians = self._sums(self._intercept.cells)
            step = gradients / (hessians + 1)
            if np.abs(step).max() < 0.01:
                return
            self._take(self._intercept, step)
            self._noise = self._first_noise = 0.0
            self._refresh()

    def _likely_columns(self) -> list[int]:
        """All of a dense table's columns. Of a sparse one's, those that stand out from so many."""
        n_features = self._maker.features.schema.n_features
        if not self._rows.is_sparse:
            return list(range(n_features))
        best, gains = SparseScreen(self._maker, self._rows).best(self._noise, n_bags=1)
        by_chance = 2 * np.log(n_features / np.arange(1, len(best) + 1)) * self._noise
        n_clear = np.flatnonzero(gains * self._loss.damping > by_chance).max(initial=-1) + 1
        return sorted(best[:n_clear].tolist())

    def _column_grid(self, feature: int, most: int = MAX_BINS) -> Grid:
        """`most` limits the groups of a column with an order."""
        if feature in self._many.features:
            return self._many.grid(feature, self._maker.n_outputs)
        most = MAX_BINS if self._maker.is_nominal(feature) else most
        return Grid([self._maker.axis(feature, most)], self._maker.n_outputs, n_bags=1)

    def _add_columns(self, features: Iterable[int]) -> None:
        maker, usual_effect = self._maker, np.median([*self._design_effects.values()] or [1.0])
        for feature in features:
            if feature in self._columns or (grid := self._column_grid(feature)).cells.n_cells < 2:
                continue
            axis, has_order = grid.axes[0], not maker.is_nominal(feature)
            if feature in self._many.features:
                self._count([grid])
            else:
                self._counts[grid] = maker.group_counts(axis)
            if has_order and axis.n_ordered > 2:
                shapes, family = walk_or_curve(axis, maker.shares(axis)), self._curves
            else:
                shapes, family = independent(grid.cells.n_cells), self._categories
            effect = self._design_effects.get(feature, float(usual_effect))
            ends = maker.undivided_ends(axis) if has_order else []
            is_doubted = not has_order and grid.cells.n_cells > FEW_CATEGORIES
            is_heard = (
                self._heard_categories(feature, grid) if is_doubted else maker.may_have_scores(axis)
            )
            if not np.any(is_heard):
                continue
            direction = maker.directions.get(feature, 0)
            term = SmoothTerm(grid, shapes, family, direction, effect, ends, is_heard)
            self._columns[feature] = term
            (self._doubted if is_doubted else self._terms).append(term)
        self._admit_doubted_columns()

    def _count(self, grids: Sequence[Grid]) -> None:
        counted = self._rows.count([grid.cells for grid in grids])
        for grid, own in zip(grids, counted, strict=True):
            self._counts[grid] = own.n_observations

    def _heard_categories(self, feature: int, grid: Grid) -> Flags:
        """Those that `min_frequency` kept, and the pool or missing values if they have the rows."""
        categories = self._maker.features.schema.categories[feature]
        n_kept = categories.n_bins - (categories.pool is not None)
        counts = self._counts[grid]
        return (np.arange(len(counts)) < n_kept) | (counts >= self._maker.min_leaf)

    def _admit_doubted_columns(self) -> None:
        if self._doubted:
            self._refresh()
        for term in list(self._doubted):
            step = self._visit(term, *self._sums(term.grid.cells))
            if term.evidence > _CLEAR_EVIDENCE:
                self._take(term.grid, step)
                self._doubted.remove(term)
                self._terms.append(term)

    def _measure_design_effects(self, features: list[int]) -> None:
        """How many times noisier each column's sums are than those of independent rows.

        The bags hold out whole groups, so that shows in how much their sums differ.
        """
        terms = [(self._column_grid(f, _DESIGN_GROUPS).cells, self._outputs) for f in features]
        whole = list(self._rows.sum_each(terms))
        self._rows.restart(in_bags=True)
        self._rows.refresh()
        for feature, sums, in_bags in zip(features, whole, self._rows.sum_each(terms), strict=True):
            held_out = sums - in_bags
            never_held_out = sums - held_out.sum(axis=-1, keepdims=True)
            folds = np.concatenate([held_out, never_held_out], axis=-1)
            noise = self._noise / self._loss.damping
            self._design_effects[feature] = _design_effect(folds[:, 0], folds[:, 1], noise)
        self._rows.restart(in_bags=False)
        self._rows.refresh()

    def _can_pair(self, features: Iterable[int]) -> bool:
        return all(self._maker.axis(feature).n_groups > 1 for feature in features)

    def _find_pairs(self, most: int) -> Iterator[None]:
        """Pairs join in two batches, since the first may explain what others seemed to."""
        grids = {f: term.grid for f, term in self._columns.items() if f not in self._many.features}
        sides = {f: Side.of(self._maker, f) for f in shortlist(self._maker, grids) if most}
        self._admit_columns_that_interact(sides)
        candidates = list(combinations(sorted(sides.keys() - self.unproven_columns()), 2))
        for batch_size in (most - most // 2, most // 2):
            if not candidates or batch_size == 0:
                return
            evidence = self._evidence_for_pairs([(sides[a], sides[b]) for a, b in candidates])
            if evidence.sum() < _EVIDENCE_FOR_PAIRS:
                return
            ranked = [candidates[place] for place in np.argsort(-evidence, kind="stable")]
            self._add_pairs(ranked[:batch_size], sides)
            candidates = ranked[batch_size : batch_size + 3 * most]
            yield from self._sweeps(_SWEEPS)

    def _admit_columns_that_interact(self, sides: dict[int, Side]) -> None:
        """A column of many categories may show its clear evidence only in a pair."""
        for feature in sorted(sides.keys() & self.unproven_columns()):
            pairs = [(sides[feature], side) for other, side in sides.items() if other != feature]
            by_chance = 2 * math.log(len(sides))
            if pairs and self._evidence_for_pairs(pairs).max() > _CLEAR_EVIDENCE + by_chance:
                self._doubted.remove(self._columns[feature])
                self._terms.append(self._columns[feature])

    def _add_pairs(self, pairs: Iterable[Pair], sides: dict[int, Side] | None = None) -> None:
        for pair in pairs:
            down, across = (sides[f] if sides else Side.of(self._maker, f) for f in pair)
            grid = Grid([down.axis, across.axis], self._maker.n_outputs, n_bags=1)
            effect = self._design_effect_of(pair)
            self._terms.append(SmoothTerm(grid, products(down, across), self._pairs, 0, effect))
        if self._loss.name in _LOSSES_OF_AMOUNTS:
            self._count([term.grid for term in self._terms if term.grid not in self._counts])

    def _design_effect_of(self, pair: Iterable[int]) -> float:
        """A pair is the same throughout a group only if both its columns are."""
        return min(self._design_effects.get(feature, 1.0) for feature in pair)

    def _evidence_for_pairs(self, pairs: list[tuple[Side, Side]]) -> Floats:
        """For each, that of its columns' leading shapes, under the prior that suits them all."""
        self._refresh()
        pulls, information = [], []
        all_cells = [cells_of([down.axis, across.axis]) for down, across in pairs]
        all_sums = self._sums_of_each(all_cells)
        for (down, across), cells, sums in zip(pairs, all_cells, all_sums, strict=True):
            noise = self._noise_at(self._design_effect_of(cells.features))
            gradients, hessians = sums
            if self._loss.name in _LOSSES_OF_AMOUNTS:
                gradients, hessians = self._without_outliers(gradients, hessians, sizes=hessians)
            own = leading_products(down, across, gradients / noise, hessians / noise)
            pulls.append(own[0])
            information.append(own[1])

        # One row can lie behind many products, so they are turned to be independent.
        sizes, turns = np.linalg.eigh(np.array(information))
        turned = np.einsum("...pq,...p->...q", turns, np.array(pulls))
        family = Family(1, self._pairs.variances)
        _, evidence = shrink(turned, np.maximum(sizes, 0), family.variances)
        evidence = evidence.sum(axis=1)
        for _ in range(_RANKING_STEPS):
            family.learn(family.weigh(evidence))
        logs = np.insert(evidence, 0, 0.0, axis=1) + np.log(family.chances)
        return np.logaddexp.reduce(logs, axis=1)


def _design_effect(gradients: Floats, hessians: Floats, noise: float) -> float:
    """From (outputs, cells, folds) sums: how much the folds differ, over what noise would give."""
    hessians = np.maximum(hessians, 0)
    by_cell = hessians.sum(axis=2, keepdims=True) + 1
    residuals = gradients - hessians * gradients.sum(axis=2, keepdims=True) / by_cell
    by_fold = hessians.sum(axis=1, keepdims=True) + 1
    by_chance = hessians * (1 - hessians / by_cell) / by_cell
    # What a whole fold shares is no noise to this column, unless each fold lies in one cell.
    if (expected := (by_chance * (1 - hessians / by_fold)).sum()) >= 0.01:
        residuals -= hessians * residuals.sum(axis=1, keepdims=True) / by_fold
    else:
        expected = by_chance.sum()
    # If each cell lies in one fold, the column only names the groups, and says nothing of new ones.
    if expected < 0.01:
        return 1e12
    return max(1.0, float((np.square(residuals) / by_cell).sum() / (noise * expected)))
