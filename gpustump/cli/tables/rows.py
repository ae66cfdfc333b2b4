"""Typed rows, as an estimator takes them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from gpustump.cli.extras import pa
from gpustump.cli.terminal import counted
from gpustump.inputs.arrays import Flags, Floats
from gpustump.messages import warn


@dataclass(frozen=True)
class Rows:
    """A table's features with any exposure, and whichever other columns the command reads."""

    features: pa.Table
    target: Any = None  # a pyarrow.ChunkedArray, if the rows have one
    weights: Floats | None = None
    offset: Floats | None = None
    segments: Any = None  # a pyarrow.Table, if a report is to compare some columns' groups

    def __len__(self) -> int:
        return len(self.features)

    def where(self, chosen: Flags) -> Rows:
        """Only the chosen rows."""
        return Rows(
            self.features.filter(chosen),
            None if self.target is None else self.target.filter(chosen),
            None if self.weights is None else self.weights[chosen],
            None if self.offset is None else self.offset[chosen],
            None if self.segments is None else self.segments.filter(chosen),
        )

    def without_missing_targets(self, target: str, advice: str = "") -> Rows:
        """Leave out the rows that have no target, with a warning. `target` describes it."""
        if self.target is None or self.target.null_count == 0:
            return self
        if self.target.null_count == len(self):
            raise ValueError(f"{target} has no values")
        warn(f"left out {counted(self.target.null_count, 'row')} where {target} is missing{advice}")
        return self.where(self.target.is_valid().to_numpy())
