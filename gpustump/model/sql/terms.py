"""One feature's contribution to a score, as a CASE expression."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from gpustump.data.arrays import Floats
from gpustump.data.categories import Categories
from gpustump.data.columns import Label
from gpustump.data.schema import Schema
from gpustump.model.features import Features
from gpustump.model.sql.literals import last_moment, last_tick, number, text

Case: TypeAlias = tuple[str, str]  # a test and its result

_EXACT_INTEGERS = 2**53
_HAS_DATES = "CAST('2000-01-01' AS DATE) = '2000-01-01'"  # SQLite makes the left side 2000.


def term(features: Features, feature: int, column: str, scores: Floats) -> str:
    """SQL that looks `column` up in the feature's `scores`, (bins,).

    It gives NULL for a value that SQLite, whose columns hold anything, would misread.
    """
    schema = features.schema
    # The bin before the missing values holds the highest values, or the unseen categories.
    last, missing = number(scores[-2]), number(scores[-1])
    if_null = [(f"{column} IS NULL", missing)]
    if_no_number = [(_is_null_or_nan(column), missing), (_is_not_a_number(column), "NULL")]

    if (categories := schema.categories.get(feature)) is not None:
        _check_categories(schema, feature)
        is_text = any(isinstance(label, str) for label in categories.labels)
        cases = _category_cases(column, categories, scores)
        return _case((if_null if is_text else if_no_number) + cases, last)

    changes = np.flatnonzero(scores[1:-1] != scores[:-2])
    steps = [(features.edges[feature][step], number(scores[step])) for step in changes]
    unit = schema.units.get(feature, "number")
    if unit == "number":
        cases = [(f"{_double(column)} <= {number(edge)}", score) for edge, score in steps]
        return _case(if_no_number + cases, last)
    if unit == "duration":
        return _case(if_null + [(_lasts_at_most(column, e), score) for e, score in steps], last)
    return _case(if_null + _date_cases(column, steps, last), last)


def _case(cases: list[Case], otherwise: str, indent: str = "") -> str:
    lines = [f"  WHEN {test} THEN {result}" for test, result in cases]
    return f"\n{indent}".join(["CASE", *lines, f"  ELSE {otherwise}", "END"])


def _double(column: str) -> str:
    """Booleans, integers, decimals and 32-bit floats all compare as they do in the model."""
    return f"CAST({column} AS DOUBLE PRECISION)"


def _is_null_or_nan(column: str) -> str:
    """Databases that store NaN sort it above every number, so it is positive even when negated."""
    return f"{column} IS NULL OR ({_double(column)} > 0 AND -{_double(column)} > 0)"


def _is_not_a_number(column: str) -> str:
    """SQLite casts '' and 'NA' to 0, and '1,5' to 1. Only a huge integer may differ as a double."""
    return f"{column} <> {_double(column)} AND ABS({_double(column)}) < {_EXACT_INTEGERS}"


def _lasts_at_most(column: str, edge: float) -> str:
    """Halfway between two microseconds, the database's own rounding cannot matter."""
    return f"EXTRACT(EPOCH FROM {column}) <= {number((last_tick(edge, 10**6) + 0.5) / 10**6)}"


def _date_cases(column: str, steps: list[tuple[float, str]], last: str) -> list[Case]:
    """Compare timestamps where the database has them, and else ISO 8601 text in UTC."""
    moments = [(last_moment(edge), score) for edge, score in steps]
    # COALESCE widens a column of whole seconds, to which the threshold would else be rounded.
    typed = f"COALESCE({column}, CAST(NULL AS TIMESTAMP))"
    by_type = [(f"{typed} <= '{moment}+00:00'", score) for moment, score in moments]

    written = f"REPLACE(CAST({column} AS VARCHAR), 'T', ' ')"
    written = f"REPLACE(REPLACE({written}, 'Z', ''), '+00:00', '')"
    forms = [f"{written} LIKE '____-__-__{time}'" for time in ("", " __:__", " __:__:__")]
    forms.append(f"RTRIM({written}, '0123456789') LIKE '____-__-__ __:__:__.'")
    return [
        (_HAS_DATES, _case(by_type, last, indent="  ") if steps else last),
        ("NOT ({})".format("\n    OR ".join(forms)), "NULL"),
        *((f"{written} <= '{moment}'", score) for moment, score in moments),
    ]


def _check_categories(schema: Schema, feature: int) -> None:
    if feature in schema.units:
        raise ValueError(
            f"column {schema.name(feature)!r} has {schema.units[feature]}s as categories, "
            "which each database spells in its own way; before fitting, convert it to text, "
            "or leave it uncategorised so that it splits at a threshold"
        )
    if len({isinstance(label, str) for label in schema.categories[feature].labels}) > 1:
        raise ValueError(
            f"column {schema.name(feature)!r} has both text and numbers as categories, and a "
            "SQL column has one type; convert it to text before fitting"
        )


def _category_cases(column: str, categories: Categories, scores: Floats) -> list[Case]:
    labels_by_score = defaultdict(list)
    for label, score in zip(categories.labels, scores.take(categories.bins).tolist(), strict=True):
        labels_by_score[score].append(label)
    groups = sorted(labels_by_score.items())
    return [(_is_among(column, labels), number(score)) for score, labels in groups]


def _is_among(column: str, labels: Sequence[Label]) -> str:
    if isinstance(labels[0], str):
        value, literals = f"CAST({column} AS VARCHAR)", [text(str(label)) for label in labels]
    elif any(isinstance(label, int) and abs(label) >= _EXACT_INTEGERS for label in labels):
        value, literals = column, [str(label) for label in labels]
    else:
        value, literals = _double(column), [number(float(label)) for label in labels]
    return f"{value} IN ({', '.join(literals)})"
