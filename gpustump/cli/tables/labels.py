"""Columns of categories: labels that look alike, and labels that the user has put in order."""

from __future__ import annotations

import unicodedata

from gpustump.cli.extras import pa, pc
from gpustump.cli.tables.cells import CellError, FileColumn, plain_label
from gpustump.inputs.categories import Vocabulary, is_blank, number_in
from gpustump.inputs.columns import Label

_MOST_LABELS_COMPARED = 1000


def label_or_missing(cell: str, known: Vocabulary) -> str | None:
    """A mark such as NA is a missing value, unless it is a known label."""
    return cell if known.find(cell) is not None else plain_label(cell)


def find_lookalikes(labels: pa.Array) -> list[str]:
    """Two words that differ only in letter case, letter width or a full stop, if there are any."""
    first_of: dict[str, str] = {}
    for label in labels.dictionary[:_MOST_LABELS_COMPARED].to_pylist():
        key = unicodedata.normalize("NFKC", label).casefold().strip().removesuffix(".")
        if len(key) > 1 and first_of.setdefault(key, label) != label:
            return [first_of[key], label]
    return []


def put_in_order(cells: FileColumn, labels: pa.Array, levels: list[str]) -> pa.Array:
    """The cells' labels as ordered categories. A level that occurs keeps the file's spelling."""
    are_text = pa.types.is_large_string(labels.dictionary.type)
    spellings: list[Label] = list(levels) if are_text else _as_numbers(cells.name, levels)
    vocabulary = Vocabulary(list(spellings))
    ranks, is_unlisted = [], []
    for label in labels.dictionary.to_pylist():
        rank = vocabulary.find(label)
        ranks.append(rank)
        is_unlisted.append(rank is None and not is_blank(label))
        if rank is not None:
            spellings[rank] = label
    cells.refuse(
        pc.take(pa.array(is_unlisted, pa.bool_()), labels.indices),
        "which --ordered does not list",
        "add it to the list in its place, or correct it",
    )
    indices = pa.array(ranks, pa.int32()).take(labels.indices)
    return pa.DictionaryArray.from_arrays(indices, pa.array(spellings), ordered=True)


def _as_numbers(column: str, levels: list[str]) -> list[Label]:
    numbers: list[Label] = []
    for level in levels:
        if (number := number_in(level)) is None:
            finding = f"--ordered lists {level!r} for column {column!r}, which holds numbers"
            raise CellError(finding, "list only numbers")
        numbers.append(number)
    return numbers
