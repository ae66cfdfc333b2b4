"""What a model remembers of its training table."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from gpustump.data.arrays import Floats
from gpustump.data.edges import Edges
from gpustump.data.schema import Schema


@dataclass(frozen=True, eq=False)
class Features:
    """The columns, their bins, and how the training rows fell into them.

    Only a bin for missing values or for unseen categories can be empty.
    """

    schema: Schema
    edges: Edges
    counts: Floats  # (classes, bins); a row counts as many times as its sample weight

    @cached_property
    def sizes(self) -> Floats:
        """The counts of all classes together, (bins,)."""
        return self.counts.sum(axis=0)

    @cached_property
    def class_sizes(self) -> Floats:
        """The counts of all rows of each class, (classes,)."""
        return self.counts[:, self.edges.bins(0)].sum(axis=1)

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
