"""The options for points and reasons, which `predict` and `explain` share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from gpustump.cli.options import Header, NamedList, Options, find_class, flag, numbered_names
from gpustump.cli.terminal import listing
from gpustump.estimators.base import Estimator
from gpustump.estimators.boosted import BoostedEstimator
from gpustump.inputs.schema import Schema

_CARD_OPTIONS = ("points", "whole", "good", "reasons", "group", "against")


@dataclass(frozen=True)
class CardOptions:
    """Each field is the argument of that name for the estimator's methods."""

    points: list[float] | None
    whole: bool
    good: Any
    reasons: int
    groups: dict[str, list[str | int]] | None
    against: str

    @classmethod
    def read(cls, options: Options, estimator: Any) -> CardOptions:
        """Check the options against the model's classes and columns."""
        require_boosted(estimator, options, _CARD_OPTIONS)
        options.require_one_of("whole", "points")
        options.require_one_of("group", "reasons")
        options.require_one_of("against", "reasons")
        model = estimator.model_
        good = read_good(options, model)
        groups = _find_groups(options.group, model.features.schema)
        against = options.against or "average"
        return cls(options.points, options.whole, good, options.reasons or 0, groups, against)

    def require_good(self, estimator: Any) -> None:
        """Raise if points or reasons would not show which outcome they take to be good."""
        model = estimator.model_
        if not (self.points or self.reasons) or self.good is not None or model.good is not None:
            return
        if self.reasons or model.n_outputs == 1:
            raise ValueError(
                f"{'--reasons' if self.reasons else '--points'} needs --good and one of "
                f"{listing(model.labels or ['low', 'high'])}, to say which outcome is the good one"
            )


def read_good(options: Options, model: Any) -> Any:
    """The outcome that --good names. Raise if --points has no classes to be about."""
    if options.points and model.classes is None:
        raise ValueError(
            f"--points stand for the odds of a class, and {options.model} predicts a number"
        )
    if options.good is None:
        return None
    outcomes = model.labels or ["low", "high"]
    return outcomes[find_class(options.good, outcomes, "--good")]


def require_boosted(estimator: Estimator, options: Options, names: tuple[str, ...]) -> None:
    """Refuse any of these options for a tree or a single stump, which have no scorecard."""
    given = list(options.given(names))
    if given and not isinstance(estimator, BoostedEstimator):
        raise ValueError(
            f"{flag(given[0])} needs boosted stumps, and {options.model} holds a "
            f"{type(estimator).__name__}; leave the option out"
        )


def _find_groups(listed: list[NamedList], schema: Schema) -> dict[str, list[str | int]] | None:
    header = Header(schema.names or numbered_names(schema.n_features))
    groups: dict[str, list[str | int]] = {}
    group_of: dict[int, str] = {}
    for name, columns in listed:
        for column in columns:
            # Only by name, since a number might count the table's columns or the model's.
            if (feature := header.position(column)) is None:
                hint = header.hint(column, "it")
                raise ValueError(f"--group {column!r} is not a column of the model; {hint}")
            if group_of.setdefault(feature, name) != name:
                raise ValueError(f"--group puts {column!r} in two groups; give it one")
            groups.setdefault(name, []).append(schema.name(feature))
    return groups or None
