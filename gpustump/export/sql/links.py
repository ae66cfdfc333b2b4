"""From the columns `score_0`, `score_1` and so on to predictions or probabilities.

Where EXP or a quotient would become infinite or zero, PostgreSQL raises an error instead.
"""

import math
from collections.abc import Sequence

import numpy as np

from gpustump.export.sql.expressions import batches, case, chain
from gpustump.export.sql.literals import number
from gpustump.export.sql.stages import Stages
from gpustump.model.additive import AdditiveModel

_LARGEST_POWER = 690  # EXP of it is finite, even times the number of classes.
_SAFE_POWER = _LARGEST_POWER / 2  # So is the quotient of two EXPs up to this.
_LOG_OF_SMALLEST, _LOG_OF_LARGEST = -708.39, 709.78  # of the normal doubles
_COMPARED_AT_ONCE = 16


def add_link(stages: Stages, model: AdditiveModel) -> list[str]:
    """Add any stages that the link needs, and return each output's prediction or probability."""
    scores = [f"s.score_{output}" for output in range(model.n_outputs)]
    link, guarded = model.link, _may_overflow(model)
    if link.name == "identity":
        return scores
    if link.name == "log":
        return [_exp_or_limit(scores[0]) if guarded else f"EXP({scores[0]})"]

    def exp(score: str) -> str:
        power = f"{number(link.scale)} * {score}"
        return f"EXP({_clamped(power) if guarded else power})"

    if len(scores) == 1:
        return [f"1 / (1 + {exp(f'-{scores[0]}')})"]
    if guarded:
        # Every class's share may be too small for a double, so all are divided by the largest.
        _add_top(stages, scores, at_most_zero=link.name == "sigmoid")
    if link.name == "softmax":
        shares = [exp(f"({score} - s.top)" if guarded else score) for score in scores]
    elif guarded:
        shares = [f"1 / ({exp('s.top')} + {exp(f'(s.top - {score})')})" for score in scores]
    else:
        shares = [f"1 / (1 + {exp(f'-{score}')})" for score in scores]
    stages.add({"total": chain(shares, "\n+ ")})
    return [f"{share} / s.total" for share in shares]


def _may_overflow(model: AdditiveModel) -> bool:
    """Whether any row at all could have a score too large for EXP."""
    reach = sum(
        np.abs(term.scores).reshape(-1, model.n_outputs).max(axis=0) for term in model.terms
    )
    largest = (reach + np.abs(model.intercept)).max()
    return bool(model.link.scale * largest > _SAFE_POWER)


def _clamped(power: str) -> str:
    limit = number(_LARGEST_POWER)
    return f"CASE WHEN ABS({power}) > {limit} THEN SIGN({power}) * {limit} ELSE {power} END"


def _exp_or_limit(score: str) -> str:
    too_small = (f"{score} < {number(_LOG_OF_SMALLEST)}", number(0))
    too_large = (f"{score} > {number(_LOG_OF_LARGEST)}", number(math.inf))
    return case([too_small, too_large], f"EXP({score})")


def _add_top(stages: Stages, scores: list[str], at_most_zero: bool) -> None:
    """Add the column `top`, which is the highest score."""
    while len(scores) > _COMPARED_AT_ONCE:
        highest = map(_highest, batches(scores, _COMPARED_AT_ONCE))
        columns = {f"top_{place}": value for place, value in enumerate(highest)}
        stages.add(columns)
        scores = [f"s.{name}" for name in columns]
    top = _highest(scores)
    if at_most_zero:
        top = case([(" OR ".join(f"{score} > 0" for score in scores), "0")], top)
    stages.add({"top": top})


def _highest(values: Sequence[str]) -> str:
    """SQLite has no GREATEST, and the others have no MAX of several values."""
    cases = []
    for place, value in enumerate(values[:-1]):
        beats_the_rest = " AND ".join(f"{value} >= {other}" for other in values[place + 1 :])
        cases.append((beats_the_rest, value))
    return case(cases, values[-1])
