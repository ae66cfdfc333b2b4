"""What the additive fit asks of the hardware.

Every array of rows has the shape (outputs, rows, bags). Gradients and hessians are whole numbers,
and their sums stay below 2^53. So float64 adds them exactly, in any order.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpustump.inputs.arrays import Array, Floats, Integers
from gpustump.model.link import Link

NEVER_HELD_OUT = 255
"""In place of a bag, for a row that every bag trains on."""


class Derivable(Protocol):
    """What the loops need of a loss. `additive/losses.py` describes each part."""

    link: ClassVar[Link]
    cuda_number: ClassVar[int]

    @property
    def parameter(self) -> float: ...

    @staticmethod
    def derivatives(target: Any, score: Any, parameter: float) -> tuple[Any, Any]: ...


class Cells(NamedTuple):
    """Which cell of a term each row is in: the sum, over its features, of `maps[axis][bin]`."""

    features: tuple[int, ...]
    maps: NDArray[np.uint16]  # (features, MAX_BINS)
    n_cells: int


class Step(NamedTuple):
    """A change to the scores of some outputs."""

    cells: Cells
    outputs: Integers
    values: NDArray[np.float32]  # (outputs, cells, bags)


class Pass(NamedTuple):
    """One pass over the rows: add a step to the changes, then add up some outputs by cell."""

    step: Step | None
    cells: Cells | None = None
    outputs: Integers = np.empty(0, np.int64)

    def shape_of_sums(self, n_bags: int) -> tuple[int, ...]:
        """(outputs, 2, cells, bags): first the gradients, and then the hessians."""
        return len(self.outputs), 2, 0 if self.cells is None else self.cells.n_cells, n_bags


@dataclass(frozen=True, eq=False)
class Derivatives:
    """The rows' loss as a parabola around their scores at the last refresh."""

    gradients: Array  # float32; of the loss's negative, so they point the way to go
    hessians: Array  # float32
    changes: Array  # float32; what the steps since then have added to the scores


@dataclass(frozen=True, eq=False)
class Targets:
    """What stays the same for a whole fit. Each array has a value for every row."""

    loss: Derivable
    values: Array  # float64; a class's number, or a scaled number
    weights: Array  # float64
    held_out_by: Array  # uint8; the bag that does not train on the row


class RowLoops(Protocol):
    """The passes over one shard's rows."""

    def upload(self, array: NDArray[Any]) -> Array:
        """The array, where these loops can use it."""

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """A new array, where these loops can use it."""

    def refresh(self, targets: Targets, scores: Array, derivatives: Derivatives) -> None:
        """Move the changes into the float64 scores, and take the derivatives there."""

    def add_and_sum(self, derivatives: Derivatives, passes: Sequence[Pass]) -> list[Floats]:
        """Make the passes in order, and return the sums of each, on the host.

        A row's gradient is taken as it is after the changes, and rounded to a whole number.
        """


class Regions(NamedTuple):
    """The stumps to choose from. Each parts a rectangle of a term's cells from the other cells."""

    bounds: Integers  # (regions, 4): the first row, the row after the last, and so for columns
    priorities: Floats  # (regions, bags), which multiply the gains


class StumpRule(NamedTuple):
    """When a stump is taken, and what its branches output."""

    least_gain: float
    learning_rate: float
    smoothing: float  # added to each branch's hessian
    largest_output: float
    most_stumps: int


class Stumps(NamedTuple):
    """The result of boosting on one term's sums, for one output."""

    values: Floats  # (cells, bags): all the stumps, added up
    n_rounds: int
    next_gain: float  # the best gain in any bag, in the last round that was looked at


FitStumps: TypeAlias = Callable[[Floats, tuple[int, int], Regions, StumpRule], Stumps]
"""Takes stumps on (2, cells, bags) sums, which it may overwrite, whose cells have this shape.

Each round, every bag takes its region of highest gain, the first of any that tie, if that gain is
above the least. The rounds end when no bag does.
"""
