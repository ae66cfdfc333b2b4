"""The model that a report is about, with its points and its good class."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpustump.additive.losses import Loss
from gpustump.inputs.arrays import Floats
from gpustump.model.additive import AdditiveModel
from gpustump.report.plots import find_outputs
from gpustump.scorecard.points import Points, find_good, in_points


@dataclass(frozen=True, eq=False)
class Subject:
    """The model, and the way in which a report speaks of it."""

    model: AdditiveModel
    loss: Loss | None  # None for classes
    points: Points | None
    good: Any  # as it was given, so that the card is the one that `scorecard` prints

    @classmethod
    def of(cls, model: AdditiveModel, loss: Loss | None, points: Any, good: Any) -> "Subject":
        """Check the user's `points` and `good`."""
        find_good(model, good)
        return cls(model, loss, None if points is None else Points.read(points), good)

    @property
    def has_two_classes(self) -> bool:
        """Whether rows can be approved and declined."""
        return len(self.model.labels) == 2

    @property
    def cut_off_points(self) -> Points | None:
        """The scale on which rows are ranked, unless they are ranked by their prediction."""
        return self.points if self.has_two_classes else None

    @cached_property
    def approved_class(self) -> Any:
        """Of two classes, the good one. Unless it has been named, that is the commoner."""
        model = self.model
        if self.good is None and model.good is None:
            first, second = model.features.class_sizes
            return model.labels[int(second >= first)]
        return model.labels[find_good(model, self.good).sign > 0]

    @property
    def points_per_score(self) -> float:
        """It is negative if the points fall as the score rises."""
        assert self.points is not None
        return self.points.per_score(self.model, find_good(self.model, self.good).sign)

    @property
    def approves_high(self) -> bool:
        """Whether a cut-off approves the rows from it up, and not those below it."""
        if self.points is None:
            return False
        return bool((self.points_per_score > 0) == (self.approved_class == self.model.labels[1]))

    @cached_property
    def labels(self) -> list[Any]:
        """The class that each output's outcomes are about. Of two, that is the bad one."""
        if self.has_two_classes:
            return [label for label in self.model.labels if label != self.approved_class]
        return self.model.output_labels

    @cached_property
    def outputs(self) -> list[int]:
        """Those that are shown: of many classes the largest, and the good one."""
        outputs, good = find_outputs(self.model, None), find_good(self.model, self.good).output
        return outputs if good is None or good in outputs else sorted([*outputs[:-1], good])

    @property
    def n_terms_shown(self) -> int:
        """A term of many classes takes several times the room."""
        return 20 if len(self.outputs) == 1 else 12

    @cached_property
    def shown(self) -> AdditiveModel:
        """The model, in points if those were asked for."""
        if self.points is None:
            return self.model
        return in_points(self.model, self.points, self.good, whole=False)

    @property
    def unit(self) -> str:
        """What a term's figures are called."""
        if self.points is not None:
            return "points"
        return "factor" if self.model.link.name == "log" else "score"

    def as_points(self, scores: Floats) -> Floats:
        """The points of some rows that have these scores."""
        assert self.points is not None
        return scores * self.points_per_score + self.points.at_zero

    def in_unit(self, scores: Floats) -> Floats:
        """Some scores of `shown`, as a card gives them."""
        return np.exp(scores) if self.unit == "factor" else scores
