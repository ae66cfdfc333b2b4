"""What a model remembers of its training table."""

from dataclasses import dataclass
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
