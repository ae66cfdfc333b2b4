"""One feature's contribution to a score, as a CASE expression."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from gpustump.data.arrays import Floats
from gpustump.data.categories import Categories
from gpustump.data.columns import Label, Unit
from gpustump.model.features import Features
from gpustump.model.sql.literals import last_moment, last_tick, number, text

_EXACT_INTEGERS = 2**53


def term(features: Features, feature: int, column: str, scores: Floats) -> str:
    """SQL that looks `column` up in the feature's `scores`, (bins,)."""
    schema = features.schema
    if (categories := schema.categories.get(feature)) is not None:
        if feature in schema.units:
            raise ValueError(
                f"column {schema.name(feature)!r} has {schema.units[feature]}s as categories, "
                "which each database spells in its own way; before fitting, convert it to text, "
                "or leave it uncategorised so that it splits at a threshold"
            )
        kinds = {isinstance(label, str) for label in categories.labels}
        if len(kinds) > 1:
            raise ValueError(
                f"column {schema.name(feature)!r} has both text and numbers as categories, and a "
                "SQL column has one type; convert it to text before fitting"
            )
        missing = f"{column} IS NULL" if True in kinds else _is_null_or_nan(column)
        cases = _category_cases(column, categories, scores)
    else:
        unit = schema.units.get(feature, "number")
        missing = _is_null_or_nan(column) if unit == "number" else f"{column} IS NULL"
        steps = np.flatnonzero(scores[1:-1] != scores[:-2])
        edges = features.edges[feature]
        cases = [(_at_most(column, edges[step], unit), scores[step]) for step in steps]
    cases.insert(0, (missing, scores[-1]))
    lines = [f"  WHEN {test} THEN {number(score)}" for test, score in cases]
    # The bin before the missing values holds the highest values, or the unseen categories.
    return "\n".join(["CASE", *lines, f"  ELSE {number(scores[-2])}", "END"])


def _double(column: str) -> str:
    """Booleans, integers, decimals and 32-bit floats all compare as they do in the model."""
    return f"CAST({column} AS DOUBLE PRECISION)"


def _is_null_or_nan(column: str) -> str:
    """Databases that store NaN sort it above every number, so it is positive even when negated."""
    return f"{column} IS NULL OR ({_double(column)} > 0 AND -{_double(column)} > 0)"


def _at_most(column: str, edge: float, unit: Unit) -> str:
    if unit == "number":
        return f"{_double(column)} <= {number(edge)}"
    if unit == "duration":
        # Halfway between two microseconds, the database's own rounding cannot matter.
        return f"EXTRACT(EPOCH FROM {column}) <= {number((last_tick(edge, 10**6) + 0.5) / 10**6)}"
    date, time = last_moment(edge)
    # COALESCE widens a column of whole seconds, to which the threshold would else be rounded.
    moment = f"COALESCE({column}, CAST(NULL AS TIMESTAMP))"
    # SQLite keeps dates as text, with either a space or a T before the time.
    return f"{moment} <= '{date} {time}' OR {moment} BETWEEN '{date}T00:00' AND '{date}T{time}'"


def _category_cases(column: str, categories: Categories, scores: Floats) -> list[tuple[str, float]]:
    labels_by_score = defaultdict(list)
    for label, score in zip(categories.labels, scores.take(categories.bins).tolist(), strict=True):
        labels_by_score[score].append(label)
    return [(_is_among(column, own), score) for score, own in sorted(labels_by_score.items())]


def _is_among(column: str, labels: Sequence[Label]) -> str:
    if isinstance(labels[0], str):
        value, literals = f"CAST({column} AS VARCHAR)", [text(str(label)) for label in labels]
    elif any(isinstance(label, int) and abs(label) >= _EXACT_INTEGERS for label in labels):
        value, literals = column, [str(label) for label in labels]
    else:
        value, literals = _double(column), [number(float(label)) for label in labels]
    return f"{value} IN ({', '.join(literals)})"
