"""Matching a column with a model's labels, as nearly by the model's rule as portable SQL can."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from gpustump.data.categories import Categories
from gpustump.data.columns import EXACT_INTEGERS, Label
from gpustump.data.schema import Schema
from gpustump.data.vocabulary import meaning, tidy, to_float32
from gpustump.export.sql.expressions import Case
from gpustump.export.sql.literals import as_double, as_trimmed_text, number, text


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
    spellings = [spelling for label in labels for spelling in _text_spellings(label)]
    wholes = [value for value in map(meaning, labels) if isinstance(value, int) and value > 0]
    padded = [spelling for value in wholes for spelling in (f"0{value}", f"0{value}.0")]
    return [
        *cases(f"CAST({column} AS VARCHAR)", untidy, text),
        *cases(trimmed, ["", *spellings], text),
        *cases(f"'0' || LTRIM({trimmed}, '0')", _unambiguous(padded, categories), text),
    ]


def _float_spellings(label: float) -> list[float]:
    """The label, what a float32 column holds for it, and what a file writes for that."""
    rounded = to_float32(label)
    if rounded != label or label % 1 == 0:
        return [label, rounded]
    return [label, float(str(np.float32(label)))]


def _text_spellings(label: str) -> list[str]:
    """The forms that a label may take in a database, once it is trimmed."""
    spellings = [tidy(label), unicodedata.normalize("NFD", tidy(label))]
    value = meaning(label)
    if isinstance(value, int):
        spellings += [str(value), f"{value}.0"]
    elif value in ("true", "false"):
        spellings += [str(value), str(value).title(), str(value).upper()]
    return spellings


def _unambiguous(padded: list[str], categories: Categories) -> list[str]:
    """The numbers that match a label however many zeros lead them, and not only as they stand."""
    find = categories.vocabulary.find
    return [spelling for spelling in padded if find(spelling) == find("0" * 20 + spelling)]
