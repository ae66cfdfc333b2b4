"""What a model remembers of its training table, and the rule for bins that it left empty.

An empty range of values scores as the nearest range that has rows. Any other empty bin scores the
feature's mean over the training rows, which in a finished term is zero.
"""

from collections.abc import Container, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpustump.binning.edges import Edges
from gpustump.binning.special import outside_order
from gpustump.inputs.arrays import Flags, Floats, Integers, starts_of
from gpustump.inputs.labels import scored_classes
from gpustump.inputs.schema import Schema
from gpustump.model.term import Term


@dataclass(frozen=True, eq=False)
class Features:
    """The columns, their bins, and how the training rows fell into them.

    A bin can be empty if it is for missing values, unseen categories or a special value, lies
    beside a special value, or was given in the parameter `bins`.
    """

    schema: Schema
    edges: Edges
    counts: Floats  # (classes, bins); a row counts as many times as its sample weight
    target_sums: Floats | None = None  # (bins,), for a target of numbers, which has one class
    exposures: Floats | None = None  # (bins,), for a model of rates: weight times exposure

    @cached_property
    def sizes(self) -> Floats:
        """The counts of all classes together, (bins,)."""
        return self.counts.sum(axis=0)

    @cached_property
    def class_sizes(self) -> Floats:
        """The counts of all rows of each class, (classes,)."""
        return self.counts[:, self.edges.bins(0)].sum(axis=1)

    def bins_outside_order(self, feature: int) -> Flags:
        """Which of a feature's bins have no place among its values: missing and special ones."""
        return outside_order(self.special_values(feature), self.edges[feature])

    def special_values(self, feature: int) -> tuple[float, ...]:
        """A numeric feature's codes that stand outside its order, such as -999, rising."""
        return self.schema.special_values(feature)

    def stand_ins(self, feature: int) -> Integers:
        """The bin whose score each of a feature's bins takes: its own, unless it is empty."""
        if feature not in self._known_stand_ins:
            sizes = self.sizes[self.edges.bins(feature)]
            edges = self.edges[feature]
            self._known_stand_ins[feature] = _stand_ins(self.schema, feature, edges, sizes)
        return self._known_stand_ins[feature]

    @cached_property
    def _known_stand_ins(self) -> dict[int, Integers]:
        return {}

    def fill_empty_bins(self, feature: int, scores: Floats) -> Floats:
        """Scores for one feature's bins, (bins,), with those of the empty bins replaced."""
        sizes = self.sizes[self.edges.bins(feature)]
        mean = (scores * (sizes / sizes.sum())).sum()
        return np.where(sizes > 0, scores, mean)[self.stand_ins(feature)]

    def with_empty_bins_filled(self, term: Term) -> Term:
        """`fill_empty_bins` for a finished term, whose empty bins already score the mean."""
        scores, errors = term.scores, term.standard_errors
        for axis, (feature, edges) in enumerate(zip(term.features, term.edges, strict=True)):
            sizes = term.sizes.sum(axis=1 - axis) if term.is_pair else term.sizes
            bins = _stand_ins(self.schema, feature, edges, sizes)
            scores = scores.take(bins, axis)
            errors = None if errors is None else errors.take(bins, axis)
        return replace(term, scores=scores, standard_errors=errors)

    def totals(self, feature: int) -> Floats:
        """One feature's weight times the mean outcome, (bins, outputs), as a term holds it."""
        bins = self.edges.bins(feature)
        if self.target_sums is not None:
            return self.target_sums[bins, None]
        return self.counts[scored_classes(len(self.counts)), bins].T

    def term(self, feature: int, scores: Floats, errors: Floats | None = None) -> Term:
        """The term that gives one feature's bins these scores, (bins, outputs)."""
        bins = self.edges.bins(feature)
        sizes, totals = self.sizes[bins], self.totals(feature)
        exposures = None if self.exposures is None else self.exposures[bins]
        return Term((feature,), (self.edges[feature],), scores, sizes, totals, errors, exposures)

    def all_rows(self, scores: Floats) -> Term:
        """The term of no feature, whose one bin has every row and these scores, (outputs,)."""
        term = self.term(0, scores).with_sums(lambda sums: np.array(sums.sum(axis=0)))
        return replace(term, features=(), edges=())

    def with_labels_only_for(self, used_features: Container[int]) -> "Features":
        """The same bins and counts, without the category labels of any other column."""
        categories = {
            feature: found if feature in used_features else found.without_labels()
            for feature, found in self.schema.categories.items()
        }
        return replace(self, schema=replace(self.schema, categories=categories))

    def with_names(self, names: Iterable[object] | None) -> "Features":
        """The same columns under these names, or under none."""
        texts = None if names is None else tuple(map(str, names))
        n_features = self.schema.n_features
        if texts is not None and not len(texts) == len(set(texts)) == n_features:
            raise ValueError(
                f"feature_names_in_ must be None or {n_features} different names, "
                f"not {list(texts[:20])}"
            )
        return replace(self, schema=replace(self.schema, names=texts))


def _bins_in_order(schema: Schema, feature: int, edges: Floats) -> Flags:
    """Which bins are ranges of numbers, or ordered categories."""
    if (categories := schema.categories.get(feature)) is None:
        return ~outside_order(schema.special_values(feature), edges)
    return np.arange(len(edges) + 2) < (categories.n_bins if categories.ordered else 0)


def _stand_ins(schema: Schema, feature: int, edges: Floats, sizes: Floats) -> Integers:
    """For each bin: itself, or if it is an empty range, the nearest range that has rows.

    Two ranges that only a special value divides are nearer than any with a cut between them.
    Of two that are equally near, the lower is taken.
    """
    in_order = _bins_in_order(schema, feature, edges)
    bins = np.arange(len(sizes))
    occupied, empty = bins[in_order & (sizes > 0)], bins[in_order & (sizes == 0)]
    if len(occupied) and len(empty):
        is_cut = in_order[:-1] & in_order[1:]
        positions = starts_of(np.where(is_cut, len(bins), 1))
        halfway = (positions[occupied[:-1]] + positions[occupied[1:]]) / 2
        bins[empty] = occupied[halfway.searchsorted(positions[empty])]
    return bins
