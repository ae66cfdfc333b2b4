"""What `--increasing` and `--decreasing` refer to: a predicted number, or one class's chance."""

from __future__ import annotations

from dataclasses import dataclass

from gpustump.cli.names import find_class
from gpustump.cli.tables.training import TrainingTable
from gpustump.cli.terminal import print_section
from gpustump.inputs.labels import read_labels


@dataclass(frozen=True)
class Constraints:
    """The monotonic columns, and what they constrain."""

    directions: dict[str, int]  # +1 where a rise never lowers the subject, else -1
    subject: str = "the prediction"
    sign: int = 1  # -1 if the subject falls as the model's score rises

    @classmethod
    def of(cls, table: TrainingTable, positive: str | None) -> Constraints:
        """Without `--positive`, the class is the one that sorts last."""
        if positive is not None and not table.directions:
            raise ValueError("--positive names the class for --increasing or --decreasing")
        if not table.directions or not table.has_classes:
            return cls(table.directions)
        target = f"the target {table.target_name!r}"
        classes = read_labels(table.rows.target, len(table.rows), target).classes.tolist()
        if len(classes) != 2:
            raise ValueError(
                f"--increasing and --decreasing need two classes, and {target} has {len(classes)}"
            )
        place = 1 if positive is None else find_class(positive, classes, "--positive")
        subject = f"the chance of {classes[place]!r} (--positive chooses the class)"
        return cls(table.directions, subject, sign=1 if place == 1 else -1)

    def monotonic_cst(self) -> dict[str, int] | None:
        """The estimator's parameter, which always refers to the score."""
        return {name: self.sign * direction for name, direction in self.directions.items()} or None

    def print(self) -> None:
        """Print what each constraint means, if there are any."""
        lines = [
            [name, f"a rise never {'lowers' if direction > 0 else 'raises'} it"]
            for name, direction in self.directions.items()
        ]
        if lines:
            print_section(f"Constraints on {self.subject}", lines)
