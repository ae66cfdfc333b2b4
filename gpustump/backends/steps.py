"""An additive model in the form that is scored: one step function per feature."""

from dataclasses import dataclass

from gpustump.data.arrays import Floats, Integers
from gpustump.data.edges import Edges


@dataclass(frozen=True, eq=False)
class Steps:
    """A row's score is `intercept` plus, for each of `features` in order, its bin's value."""

    features: Integers  # (used,), rising
    edges: Edges  # of the used features, and only where a score changes
    values: Floats  # (bins of `edges`, boosters)
    intercept: Floats  # (boosters,)
