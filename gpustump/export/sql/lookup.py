"""Choosing a result by the bin of one column, as a CASE expression."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from gpustump.data.arrays import Floats
from gpustump.data.categories import Categories
from gpustump.data.columns import EXACT_INTEGERS
from gpustump.export.sql.categories import category_cases, check_categories
from gpustump.export.sql.expressions import Case, case, in_two_levels
from gpustump.export.sql.literals import as_double, as_trimmed_text, number, text
from gpustump.export.sql.times import date_cases, duration_cases, text_date_cases
from gpustump.model.features import Features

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
        check_categories(schema, feature)
        by_category = [results[at] for at in edges.searchsorted(range(categories.n_bins + 1))]
        return _by_category(column, categories, [*by_category, results[-1]])

    highest, missing = results[-2:]
    steps = [(edge, results[at]) for at, edge in enumerate(edges.tolist())]
    steps = [step for at, step in enumerate(steps) if results[at] != results[at + 1]]
    unit = schema.units.get(feature, "number")
    if unit == "duration":
        cases = duration_cases(column, steps)
    elif feature in schema.text_dates:
        cases = text_date_cases(column, steps, highest, missing)
    elif unit == "date":
        cases = date_cases(column, steps, highest)
    elif {*features.edges[feature], *edges} <= {0.0, 0.5}:
        cases = _boolean_cases(column, lambda value: results[bisect_left(edges, value)], missing)
        cases += _threshold_cases(as_trimmed_text(column), steps)
    else:
        return case(_no_number_cases(column, missing) + _threshold_cases(column, steps), highest)
    return case([(f"{column} IS NULL", missing), *cases], highest)


def _by_category(column: str, categories: Categories, results: list[str]) -> str:
    missing = results[-1]
    cases = [(f"{column} IS NULL", missing)]
    if categories.holds_text:
        cases += category_cases(column, categories, results)
    elif set(categories.labels) <= {0, 1}:

        def result_of(value: float) -> str:
            found = categories.bin_of(value)
            return missing if found is None else results[found]

        cases += _boolean_cases(column, result_of, missing)
        cases += category_cases(as_trimmed_text(column), categories, results)
    else:
        cases = _no_number_cases(column, missing) + category_cases(column, categories, results)
    return case(cases, results[categories.unseen_bin])


def _threshold_cases(column: str, steps: list[tuple[float, str]]) -> list[Case]:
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
