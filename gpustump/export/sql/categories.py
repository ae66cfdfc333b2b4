"""Matching a column with a model's labels, as nearly by the model's rule as portable SQL can."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from gpustump.data.categories import Categories
from gpustump.data.columns import EXACT_INTEGERS, Label
from gpustump.data.schema import Schema
from gpustump.data.vocabulary import meaning, tidy, to_float32
from gpustump.export.sql.expressions import Case
from gpustump.export.sql.literals import as_double, as_text, as_trimmed_text, number, text


def check_categories(schema: Schema, feature: int) -> None:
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


def category_cases(column: str, categories: Categories, results: Sequence[str]) -> list[Case]:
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
