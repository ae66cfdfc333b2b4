"""An additive model in the form that is scored: step functions of one feature, and of two."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpustump.data.arrays import Floats, Integers
from gpustump.data.edges import Edges


@dataclass(frozen=True, eq=False)
class PairSteps:
    """Each pair has two axes, and a table with a value for each bin of both."""

    features: Integers  # (axes,)
    edges: Edges  # of each axis
    values: Floats  # (cells of each table in turn, row by row, outputs)
    slots: Integers  # (pairs,): where each one goes among the contributions


@dataclass(frozen=True, eq=False)
class Steps:
    """A row's score is `intercept`, plus each feature's value in order, plus each pair's."""

    features: Integers  # (used,); for `Backend.contribute`, where each goes among the contributions
    edges: Edges  # of the used features, and only where a score changes
    values: Floats  # (bins of `edges`, outputs)
    intercept: Floats  # (outputs,)
    pairs: PairSteps | None = None

    @cached_property
    def all_features(self) -> Integers:
        """`features`, and then the feature of each of the pairs' axes."""
        return (
            self.features if self.pairs is None else np.append(self.features, self.pairs.features)
        )
