"""One feature's contribution to a score, as a CASE expression."""

from gpustump.data.columns import EXACT_INTEGERS
from gpustump.data.dates import GAP_MARKS
from gpustump.data.schema import Schema
from gpustump.export.sql.categories import category_cases, check_categories
from gpustump.export.sql.literals import (
    Case,
    as_double,
    as_trimmed_text,
    last_moment,
    last_tick,
    number,
    text,
)
from gpustump.model.term import Term

_HAS_DATES = "CAST('2000-01-01' AS DATE) = '2000-01-01'"  # SQLite makes the left side 2000.


def term_sql(schema: Schema, term: Term, column: str) -> str:
    """SQL that looks `column` up in a term of one feature and one output.

    It gives NULL for a value that SQLite, whose columns hold anything, would misread.
    """
    [feature], scores = term.features, term.scores[:, 0]
    # The bin before the missing values holds the highest values.
    last, missing = number(scores[-2]), number(scores[-1])
    if_null = [(f"{column} IS NULL", missing)]
    if_no_number = [(_is_null_or_nan(column), missing), (_is_not_a_number(column), "NULL")]

    if (categories := schema.categories.get(feature)) is not None:
        check_categories(schema, feature)
        cases = if_null if categories.holds_text else if_no_number
        cases = cases + category_cases(column, categories, scores)
        return _case(cases, number(scores[categories.unseen_bin]))

    joined = term.joined()
    steps = list(zip(joined.edges[0], map(number, joined.scores[:-2, 0]), strict=True))
    unit = schema.units.get(feature, "number")
    if unit == "number":
        cases = [(f"{as_double(column)} <= {number(edge)}", score) for edge, score in steps]
        return _case(if_no_number + cases, last)
    if unit == "duration":
        return _case(if_null + [(_lasts_at_most(column, e), score) for e, score in steps], last)
    if feature in schema.text_dates:
        marks = ", ".join(map(text, sorted(GAP_MARKS)))
        if_gap = [(f"LOWER({as_trimmed_text(column)}) IN ({marks})", missing)]
        return _case(if_null + if_gap + _text_date_cases(column, steps, last), last)
    return _case(if_null + _date_cases(column, steps, last), last)


def _case(cases: list[Case], otherwise: str, indent: str = "") -> str:
    lines = [f"  WHEN {test} THEN {result}" for test, result in cases]
    return f"\n{indent}".join(["CASE", *lines, f"  ELSE {otherwise}", "END"])


def _is_null_or_nan(column: str) -> str:
    """Databases that store NaN sort it above every number, so it is positive even when negated."""
    return f"{column} IS NULL OR ({as_double(column)} > 0 AND -{as_double(column)} > 0)"


def _is_not_a_number(column: str) -> str:
    """SQLite casts '' and 'NA' to 0, and '1,5' to 1. Only a huge integer may differ as a double."""
    return f"{column} <> {as_double(column)} AND ABS({as_double(column)}) < {EXACT_INTEGERS}"


def _lasts_at_most(column: str, edge: float) -> str:
    """Halfway between two microseconds, the database's own rounding cannot matter."""
    return f"EXTRACT(EPOCH FROM {column}) <= {number((last_tick(edge, 10**6) + 0.5) / 10**6)}"


def _date_cases(column: str, steps: list[tuple[float, str]], last: str) -> list[Case]:
    """Compare timestamps where the database has them, and else ISO 8601 text in UTC."""
    # COALESCE widens a column of whole seconds, to which the threshold would else be rounded.
    typed = f"COALESCE({column}, CAST(NULL AS TIMESTAMP))"
    written = _without_utc_marks(f"CAST({column} AS VARCHAR)")
    return [
        (_HAS_DATES, _by_timestamp(typed, steps, last)),
        (_is_not_in_utc(written), "NULL"),
        *_by_text(written, steps),
    ]


def _text_date_cases(column: str, steps: list[tuple[float, str]], last: str) -> list[Case]:
    """Compare text, even where the database has timestamps: the column may well be text there.

    Only a time with an offset from UTC needs the database to parse it.
    """
    trimmed = as_trimmed_text(column)
    written = _without_utc_marks(trimmed)
    has_offset = f"({written} LIKE '____-__-__ __:%+%' OR {written} LIKE '____-__-__ __:%-%')"
    parsed = f"CAST({trimmed} AS TIMESTAMP WITH TIME ZONE)"
    return [
        (f"{_HAS_DATES} AND {has_offset}", _by_timestamp(parsed, steps, last)),
        (f"{written} NOT LIKE '____-__' AND {_is_not_in_utc(written)}", "NULL"),
        *_by_text(written, steps),
    ]


def _by_timestamp(value: str, steps: list[tuple[float, str]], last: str) -> str:
    cases = [(f"{value} <= '{last_moment(edge)}+00:00'", score) for edge, score in steps]
    return _case(cases, last, indent="  ") if cases else last


def _by_text(written: str, steps: list[tuple[float, str]]) -> list[Case]:
    return [(f"{written} <= '{last_moment(edge)}'", score) for edge, score in steps]


def _without_utc_marks(value: str) -> str:
    return f"REPLACE(REPLACE(REPLACE({value}, 'T', ' '), 'Z', ''), '+00:00', '')"


def _is_not_in_utc(written: str) -> str:
    """Whether the text is anything but a date, or a date and a time with no offset."""
    forms = [f"{written} LIKE '____-__-__{time}'" for time in ("", " __:__", " __:__:__")]
    forms.append(f"RTRIM({written}, '0123456789') LIKE '____-__-__ __:__:__.'")
    return "NOT ({})".format("\n    OR ".join(forms))
