"""Which class `--increasing` and `--decreasing` refer to."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from gpustump.cli.tables.training import TrainingFile
from gpustump.cli.terminal import listing, print_section
from gpustump.data.labels import read_labels


@dataclass(frozen=True)
class Constraints:
    """The monotonic columns, and the class whose chance they constrain."""

    directions: dict[str, int]  # +1 where a rise favours the positive class, else -1
    positive: object
    positive_sorts_last: bool

    @classmethod
    def of(cls, rows: TrainingFile, positive: str | None) -> Constraints:
        """Without `--positive`, the class is the one that sorts last."""
        if not rows.directions:
            if positive is not None:
                raise ValueError("--positive names the class for --increasing or --decreasing")
            return cls({}, None, positive_sorts_last=True)
        target = f"the target {rows.target!r}"
        classes = read_labels(rows.labels, len(rows.labels), target).classes.tolist()
        if len(classes) != 2:
            raise ValueError(
                f"--increasing and --decreasing need two classes, and {target} has {len(classes)}"
            )
        index = 1 if positive is None else _find_class(positive, classes, target)
        return cls(rows.directions, classes[index], positive_sorts_last=index == 1)

    def monotonic_cst(self) -> dict[str, int] | None:
        """The estimator's parameter, which always refers to the class that sorts last."""
        sign = 1 if self.positive_sorts_last else -1
        return {name: sign * direction for name, direction in self.directions.items()} or None

    def print(self) -> None:
        """Print what each constraint means, if there are any."""
        lines = [
            [name, f"a rise never {'lowers' if direction > 0 else 'raises'} it"]
            for name, direction in self.directions.items()
        ]
        if lines:
            title = f"Constraints on the chance of {self.positive!r} (--positive chooses the class)"
            print_section(title, lines)


def _find_class(label: str, classes: list[Any], target: str) -> int:
    """The class with this label, else the one with another spelling of it."""
    if label in classes:
        return classes.index(label)
    alike = [index for index, own in enumerate(classes) if _is_spelling_of(label, own)]
    if len(alike) != 1:
        raise ValueError(
            f"--positive {label!r} is not a class of {target}; give one of {listing(classes)}"
        )
    return alike[0]


def _is_spelling_of(text: str, label: object) -> bool:
    if text.strip().casefold() == str(label).strip().casefold():
        return True
    try:
        return float(text) == label
    except ValueError:
        return False
