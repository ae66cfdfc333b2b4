"""What a scorecard's numbers mean, in words."""

from dataclasses import dataclass
from typing import Any

from gpustump.explain.points import Points
from gpustump.text import printable


@dataclass(frozen=True)
class Scale:
    """What a scorecard's scores stand for."""

    classes: list[Any]  # empty for a model of numbers
    link: str
    log_odds_per_score: float
    points: Points | None
    good: Any = None  # of two classes, the one whose odds the points are about
    whole: bool = False
    exposure: str | int | None = None  # the column that multiplies each prediction
    has_offset: bool = False

    @property
    def unit(self) -> str:
        """The heading of the column of scores."""
        return "points" if self.points is not None else "factor" if self.link == "log" else "score"

    def meaning(self, label: Any) -> list[str]:
        """The lines that say what the score for this class means."""
        lines = self._prediction(label)
        if self.has_offset:
            lines.append("The model was fitted with an offset, which this card leaves out.")
        return lines

    def _prediction(self, label: Any) -> list[str]:
        if self.link == "identity":
            return ["The prediction is the score."]
        if self.link == "log":
            exposure = printable(f"column {self.exposure!r}")
            exposure = "any exposure" if self.exposure is None else exposure
            return [f"The prediction is the base times the factors, and times {exposure}."]
        label = label if self.good is None else self.good
        this, other = _class_name(label), "the other classes"
        if len(self.classes) == 2:
            other = _class_name(self.classes[1 - self.classes.index(label)])
        is_reversed = self.points is not None and self.points.doubling < 0
        high, low = (other, this) if is_reversed else (this, other)
        return [f"A high score means {high}, and a low one {low}.", self._odds(this)]

    def _odds(self, this: str) -> str:
        points = self.points
        if self.link == "softmax" and points is None:
            return f"The log odds of {this} against another class are the difference in score."
        if points is None and self.log_odds_per_score == 1:
            return f"The score is the log odds of {this}."
        if points is None:
            return f"The log odds of {this} are {self.log_odds_per_score:.4g} times the score."
        if self.link == "softmax":
            return (
                f"The odds of {this} against another class are even at equal points, and double "
                f"with every {points.doubling:+g}."
            )
        return (
            f"The odds of {this} are {points.odds:g} to 1 at {points.base:g} points, and "
            f"double with every {points.doubling:+g}."
        )

    def usage(self, has_pairs: bool, has_rare: bool, has_special: bool) -> list[str]:
        """The lines that say how to score a row by hand."""
        one_line = f"one line of each feature{' and pair' if has_pairs else ''}"
        text, nothing = f"Add {one_line} to the base.", "adds 0"
        if self.link == "log":
            text, nothing = f"Multiply the base by {one_line}.", "has the factor 1"
        if has_rare:
            text += " A category that is not listed is rare if its feature has that line."
        text += f" {'Anything else' if has_rare else 'What is not listed'} {nothing}."
        special = "A value that has a line of its own is in no range."
        return [text, special] if has_special else [text]


def _class_name(label: Any) -> str:
    """A bare number would read as a score."""
    return printable(repr(label) if isinstance(label, str) else f"class {label!r}")
