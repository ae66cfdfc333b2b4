"""What each term adds to each row's score."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpustump.backends.steps import Steps
from gpustump.data.arrays import Array, Floats, Integers, to_host
from gpustump.data.table import ArrayTable, row_slices
from gpustump.model.additive import AdditiveModel
from gpustump.model.scoring import Scorer, warn_of_new_gaps

MAX_CONTRIBUTIONS = 2**30
"""Rows times terms times outputs, which is 8 GiB of them."""

_BLOCK_CELLS = 1 << 20


def contributions(
    model: AdditiveModel, scorer: Scorer, X: Any, numbers: Sequence[int] | None = None
) -> Array:
    """(rows, terms, outputs), for the terms with these numbers, or else for all."""
    if numbers is None:
        steps, width = model.steps, model.n_terms
        placed = steps
    else:
        slots = {number: slot for slot, number in enumerate(numbers)}
        steps, width = model.steps_of([n for n in numbers if n in model.numbered_terms]), len(slots)
        placed = _in_slots(steps, slots)
    schema = model.features.schema
    table, columns = scorer.read(schema, X, steps.all_features)
    _check_size(table.n_rows, width * model.n_outputs)
    with scorer.open_backend(table, columns) as backend:
        values, saw_missing = backend.contribute(table, columns, placed, width)
    warn_of_new_gaps(schema, steps.all_features, saw_missing, model.features_without_gaps)
    return values


def contributions_in_blocks(
    model: AdditiveModel, scorer: Scorer, X: Any, numbers: Sequence[int]
) -> Iterator[tuple[slice, Floats]]:
    """The contributions of some used terms, for a few rows at a time, on the host."""
    steps, schema = model.steps_of(numbers), model.features.schema
    placed = _in_slots(steps, {number: slot for slot, number in enumerate(numbers)})
    table, columns = scorer.read(schema, X, steps.all_features)
    saw_missing = np.zeros(len(columns), bool)
    width = max(table.n_features, len(numbers) * model.n_outputs)
    with scorer.open_backend(table, columns) as backend:
        for rows in row_slices(table.n_rows, width, _BLOCK_CELLS):
            with table.on_device():
                block = ArrayTable(table.block(rows))
            values, has_gaps = backend.contribute(block, columns, placed, len(numbers))
            saw_missing |= has_gaps
            yield rows, to_host(values)
    warn_of_new_gaps(schema, steps.all_features, saw_missing, model.features_without_gaps)


def _in_slots(steps: Steps, slots: dict[int, int]) -> Steps:
    """The steps, with each term's contribution going to `slots[number of the term]`."""

    def moved(numbers: Integers) -> Integers:
        return np.array([slots[number] for number in numbers.tolist()], np.int64)

    pairs = steps.pairs and replace(steps.pairs, slots=moved(steps.pairs.slots))
    return replace(steps, features=moved(steps.features), pairs=pairs)


def find_terms(model: AdditiveModel, features: Any) -> list[int] | None:
    """The numbers of the terms that a user lists. None stays None.

    A feature is given by name or by index, and a pair as a tuple of two within the list.
    """
    if features is None:
        return None
    columns = [features] if np.isscalar(features) else list(features)
    if any(isinstance(column, bool | np.bool_) for column in columns):
        raise TypeError("features takes names or indices; pass np.flatnonzero(mask) for a mask")
    found = [_find_term(model, column) for column in columns]
    if len(set(found)) < len(found):
        raise ValueError("features has a column twice; list each one once")
    return found


def _find_term(model: AdditiveModel, given: Any) -> int:
    schema = model.features.schema
    columns = given if isinstance(given, tuple | list) else [given]
    features = sorted(schema.find(column, "features") for column in columns)
    if len(features) == 1:
        return features[0]
    for number, pair in enumerate(model.pairs, schema.n_features):
        if sorted(pair.features) == features:
            return number
    raise ValueError(f"features has {given!r}, which is not one of the model's pairs; see terms_")


def _check_size(n_rows: int, per_row: int) -> None:
    if n_rows * per_row > MAX_CONTRIBUTIONS:
        raise ValueError(
            f"the contributions of {n_rows:,} rows would take {n_rows * per_row / 2**27:,.1f} GiB, "
            f"and the limit is {MAX_CONTRIBUTIONS // 2**27} GiB; pass at most "
            f"{MAX_CONTRIBUTIONS // per_row:,} rows at a time, or only the features in use: "
            "features=model.feature_importances_.nonzero()[0]"
        )
