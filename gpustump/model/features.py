"""What a model remembers of its training table."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpustump.data.arrays import Flags, Floats
from gpustump.data.edges import Edges
from gpustump.data.labels import scored_classes
from gpustump.data.schema import Schema
from gpustump.model.term import Term


@dataclass(frozen=True, eq=False)
class Features:
    """The columns, their bins, and how the training rows fell into them.

    Only a bin for missing values or for unseen categories can be empty.
    """

    schema: Schema
    edges: Edges
    counts: Floats  # (classes, bins); a row counts as many times as its sample weight
    target_sums: Floats | None = None  # (bins,), for a target of numbers, which has one class

    @cached_property
    def sizes(self) -> Floats:
        """The counts of all classes together, (bins,)."""
        return self.counts.sum(axis=0)

    @cached_property
    def class_sizes(self) -> Floats:
        """The counts of all rows of each class, (classes,)."""
        return self.counts[:, self.edges.bins(0)].sum(axis=1)

    def bins_outside_order(self, feature: int) -> Flags:
        """Which of a feature's bins have no place among its values: that of missing values."""
        return np.arange(len(self.edges[feature]) + 2) > len(self.edges[feature])

    def special_values(self, feature: int) -> tuple[float, ...]:
        """A numeric feature's codes that stand outside its order, such as -999, rising."""
        return ()

    def totals(self, feature: int) -> Floats:
        """One feature's weight times the mean outcome, (bins, outputs), as a term holds it."""
        bins = self.edges.bins(feature)
        if self.target_sums is not None:
            return self.target_sums[bins, None]
        return self.counts[scored_classes(len(self.counts)), bins].T

    def term(self, feature: int, scores: Floats, spread: Floats | None = None) -> Term:
        """The term that gives one feature's bins these scores, (bins, outputs)."""
        sizes = self.sizes[self.edges.bins(feature)]
        return Term((feature,), (self.edges[feature],), scores, sizes, self.totals(feature), spread)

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
