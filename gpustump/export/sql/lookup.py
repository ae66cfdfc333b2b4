"""Choosing a result by the bin of one column, as a CASE expression."""

import unicodedata
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from gpustump.export.sql.syntax import (
    Case,
    as_double,
    as_text,
    as_trimmed_text,
    case,
    in_two_levels,
    last_tick,
    moment,
    number,
    text,
)
from gpustump.inputs.arrays import Floats
from gpustump.inputs.categories import Categories, meaning, tidy, to_float32
from gpustump.inputs.columns import EXACT_INTEGERS, MISSING_MARKS, Label
from gpustump.inputs.schema import Schema
from gpustump.model.features import Features

Steps: TypeAlias = list[tuple[float, str]]  # each threshold, and the result for values up to it

_HAS_DATES = "CAST('2000-01-01' AS DATE) = '2000-01-01'"  # SQLite makes the left side 2000.
_YEAR_1, _YEAR_10000 = -62_135_596_800, 253_402_300_800
_LONGEST_DURATION = 1e18

_WORDS_FOR_NUMBERS = {
    0.0: ("0", "0.0", "false"),
    1.0: ("1", "1.0", "true"),
    np.nan: ("nan", "-nan"),
    np.inf: ("inf", "infinity"),
    -np.inf: ("-inf", "-infinity"),
}


def lookup(
    features: Features, feature: int, column: str, edges: Floats, results: Sequence[str]
) -> str:
    """SQL for the result of `column`'s bin among `edges`. The last result is for missing values.

    It gives NULL for a value that SQLite, whose columns hold anything, would misread.
    """
    schema = features.schema
    if (categories := schema.categories.get(feature)) is not None:
        _check_categories(schema, feature)
        by_category = [results[at] for at in edges.searchsorted(range(categories.n_bins + 1))]
        return _by_category(column, categories, [*by_category, results[-1]])

    highest, missing = results[-2:]
    steps = [(edge, results[at]) for at, edge in enumerate(edges.tolist())]
    steps = [step for at, step in enumerate(steps) if results[at] != results[at + 1]]
    unit = schema.units.get(feature, "number")
    if unit == "duration":
        cases = _duration_cases(column, steps)
    elif feature in schema.text_dates:
        cases = _text_date_cases(column, steps, highest, missing)
    elif unit == "date":
        cases = _date_cases(column, steps, highest)
    elif {*features.edges[feature], *edges} <= {0.0, 0.5}:
        cases = _boolean_cases(column, lambda value: results[bisect_left(edges, value)], missing)
        cases += _threshold_cases(as_trimmed_text(column), steps)
    else:
        return case(_no_number_cases(column, missing) + _threshold_cases(column, steps), highest)
    return case([(f"{column} IS NULL", missing), *cases], highest)


def _check_categories(schema: Schema, feature: int) -> None:
    """Raise if SQL cannot match this column's labels."""
    if feature in schema.units:
        raise ValueError(
            f"column {schema.name(feature)!r} has {schema.units[feature]}s as categories, "
            "which each database spells in its own way; before fitting, convert it to text, "
            "or leave it uncategorised so that it splits at a threshold"
        )
    categories = schema.categories[feature]
    if categories.holds_text and not all(isinstance(label, str) for label in categories.labels):
        raise ValueError(
            f"column {schema.name(feature)!r} has both text and numbers as categories, and a "
            "SQL column has one type; convert it to text before fitting"
        )


def _category_cases(column: str, categories: Categories, results: Sequence[str]) -> list[Case]:
    """The cases for the model's labels and their likely other spellings. `results` is by bin."""

    def cases(value: str, spellings: Iterable[Label], literal: Callable[[Any], str]) -> list[Case]:
        """The model bins each spelling itself, so SQL matches none that the model would not."""
        by_result = defaultdict(list)
        for spelling in dict.fromkeys(spellings):
            found = categories.bin_of(spelling)
            if found != categories.unseen_bin:
                by_result[results[-1 if found is None else found]].append(literal(spelling))
        return [(f"{value} IN ({', '.join(own)})", result) for result, own in by_result.items()]

    if not categories.holds_text:
        huge = [x for x in categories.labels if isinstance(x, int) and abs(x) >= EXACT_INTEGERS]
        ordinary = [float(label) for label in categories.labels if label not in huge]
        floats = [spelling for label in ordinary for spelling in _float_spellings(label)]
        return cases(column, huge, str) + cases(as_double(column), floats, number)

    labels, trimmed = list(map(str, categories.labels)), as_trimmed_text(column)
    untidy = [label for label in labels if label != tidy(label)]
    spellings = [unicodedata.normalize(form, tidy(x)) for x in labels for form in ("NFC", "NFD")]
    # Labels that mean the same, such as "7" and "07", match only their own spelling.
    meanings = [value for value, count in Counter(map(meaning, labels)).items() if count == 1]
    truths = [value for value in meanings if value in ("true", "false")]
    wholes = [value for value in meanings if isinstance(value, int)]
    padded = ["0" + str(value).lstrip("0") for value in wholes if value >= 0]
    padded_points = [f"0{value}." for value in wholes if value > 0]
    up_to_point = f"RTRIM({trimmed}, '0')"  # makes "7." of "7.0" and "7.00"
    return [
        *cases(as_text(column), untidy, text),
        *cases(trimmed, ["", *spellings, *map(str, wholes)], text),
        *cases(f"LOWER({trimmed})", truths, text),
        *cases(up_to_point, [f"{value}." for value in wholes if value <= 0], text),
        *cases(f"'0' || LTRIM({trimmed}, '0')", padded, text),
        *cases(f"'0' || LTRIM({up_to_point}, '0')", padded_points, text),
    ]


def _float_spellings(label: float) -> list[float]:
    """The label, what a float32 column holds for it, and what a file writes for that."""
    rounded = to_float32(label)
    if rounded != label or label % 1 == 0:
        return [label, rounded]
    return [label, float(str(np.float32(label)))]


def _duration_cases(column: str, steps: Steps) -> list[Case]:
    """Compare an INTERVAL."""
    cases = []
    for edge, result in steps:
        if abs(edge) < _LONGEST_DURATION:
            # Halfway between two microseconds, the database's own rounding cannot matter.
            edge = (last_tick(edge, 10**6) + 0.5) / 10**6
        cases.append((f"EXTRACT(EPOCH FROM {column}) <= {number(edge)}", result))
    return in_two_levels(cases)


def _date_cases(column: str, steps: Steps, latest: str) -> list[Case]:
    """Compare timestamps where the database has them, and else ISO 8601 text in UTC."""
    # COALESCE widens a column of whole seconds, to which the threshold would else be rounded.
    typed = f"COALESCE({column}, CAST(NULL AS TIMESTAMP))"
    written = _without_utc_marks(f"CAST({column} AS VARCHAR)")
    return [
        (_HAS_DATES, _by_timestamp(typed, steps, latest)),
        (_is_not_in_utc(written), "NULL"),
        *_by_text(written, steps),
    ]


def _text_date_cases(column: str, steps: Steps, latest: str, missing: str) -> list[Case]:
    """Compare text, even where the database has timestamps: the column may well be text there.

    Only a time with an offset from UTC needs the database to parse it. A column of dates is
    compared as it is if its text would not be ISO 8601.
    """
    trimmed = as_trimmed_text(column)
    written = _without_utc_marks(trimmed)
    marks = ", ".join(map(text, sorted(MISSING_MARKS)))
    has_offset = f"({written} LIKE '____-__-__ __:%+%' OR {written} LIKE '____-__-__ __:%-%')"
    parsed = f"CAST({trimmed} AS TIMESTAMP WITH TIME ZONE)"
    return [
        (_has_another_datestyle(column), _by_microsecond(column, steps, latest)),
        (f"LOWER({trimmed}) IN ({marks})", missing),
        (f"{_HAS_DATES} AND {has_offset}", _by_timestamp(parsed, steps, latest)),
        (f"{written} NOT LIKE '____-__' AND {_is_not_in_utc(written)}", "NULL"),
        *_by_text(written, steps),
    ]


def _has_another_datestyle(column: str) -> str:
    """Whether the column has a type of date that PostgreSQL is set to write with the year last."""
    example = f"CASE WHEN 1 = 0 THEN {column} ELSE '2000-01-02' END"  # It takes the column's type.
    return f"SUBSTR(CAST({example} AS VARCHAR), 1, 4) <> '2000'"


def _by_microsecond(column: str, steps: Steps, latest: str) -> str:
    """PostgreSQL reads each threshold in the column's own type, so for a DATE it drops the time."""

    def is_at_most(nanoseconds: int) -> str:
        return f"{column} <= '{moment(nanoseconds // 1000 * 1000)}+00:00'"

    return case(in_two_levels(_cases(steps, is_at_most), depth=1), latest, depth=1)


def _by_timestamp(value: str, steps: Steps, latest: str) -> str:
    def is_at_most(nanoseconds: int) -> str:
        test = f"{value} <= '{moment(nanoseconds)}+00:00'"
        if nanoseconds % 1000 < 500:
            return test
        # PostgreSQL rounds such a threshold up to the next microsecond.
        return f"{test} AND {value} < '{moment((nanoseconds // 1000 + 1) * 1000)}+00:00'"

    return case(in_two_levels(_cases(steps, is_at_most), depth=1), latest, depth=1)


def _by_text(written: str, steps: Steps) -> list[Case]:
    return in_two_levels(_cases(steps, lambda nanoseconds: f"{written} <= '{moment(nanoseconds)}'"))


def _cases(steps: Steps, is_at_most: Callable[[int], str]) -> list[Case]:
    """A threshold whose year is not of four digits is before or after every date."""
    cases = []
    for edge, result in steps:
        if edge >= _YEAR_10000:
            cases.append(("1 = 1", result))
        elif edge >= _YEAR_1:
            cases.append((is_at_most(last_tick(edge, 10**9)), result))
    return cases


def _without_utc_marks(value: str) -> str:
    return f"REPLACE(REPLACE(REPLACE({value}, 'T', ' '), 'Z', ''), '+00:00', '')"


def _is_not_in_utc(written: str) -> str:
    """Whether the text is anything but a date, or a date and a time with no offset."""
    forms = [f"{written} LIKE '____-__-__{time}'" for time in ("", " __:__", " __:__:__")]
    forms.append(f"RTRIM({written}, '0123456789') LIKE '____-__-__ __:__:__.'")
    return "NOT ({})".format("\n    OR ".join(forms))


def _by_category(column: str, categories: Categories, results: list[str]) -> str:
    missing = results[-1]
    cases = [(f"{column} IS NULL", missing)]
    if categories.holds_text:
        cases += _category_cases(column, categories, results)
    elif set(categories.labels) <= {0, 1}:

        def result_of(value: float) -> str:
            found = categories.bin_of(value)
            return missing if found is None else results[found]

        cases += _boolean_cases(column, result_of, missing)
        cases += _category_cases(as_trimmed_text(column), categories, results)
    else:
        cases = _no_number_cases(column, missing) + _category_cases(column, categories, results)
    return case(cases, results[categories.unseen_bin])


def _threshold_cases(column: str, steps: Steps) -> list[Case]:
    value = as_double(column)
    return in_two_levels([(f"{value} <= {number(edge)}", result) for edge, result in steps])


def _no_number_cases(column: str, missing: str) -> list[Case]:
    value = as_double(column)
    # Databases that store NaN sort it above every number, so it is positive even when negated.
    is_missing = f"{column} IS NULL OR ({value} > 0 AND -{value} > 0)"
    # SQLite casts '' and 'NA' to 0, and '1,5' to 1. Only a huge integer may differ as a double.
    is_misread = f"{column} <> {value} AND ABS({value}) < {EXACT_INTEGERS}"
    return [(is_missing, missing), (is_misread, "NULL")]


def _boolean_cases(column: str, result_of: Callable[[float], str], missing: str) -> list[Case]:
    """For a column that may hold booleans, which PostgreSQL casts to text but not to a double.

    The text of any value that these cases leave is a finite number.
    """
    written = f"LOWER({as_trimmed_text(column)})"
    by_result: dict[str, list[str]] = defaultdict(list)
    for value, words in _WORDS_FOR_NUMBERS.items():
        by_result[missing if np.isnan(value) else result_of(value)] += map(text, words)
    cases = [(f"{written} IN ({', '.join(own)})", result) for result, own in by_result.items()]
    has_other_signs = f"RTRIM({written}, '0123456789.e+-') <> ''"
    lacks_last_digit = f"RTRIM({written}, '0123456789') = {written}"
    return [*cases, (f"{has_other_signs} OR {lacks_last_digit}", "NULL")]
