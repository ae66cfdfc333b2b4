"""What each term adds to each row's score, and the terms that count most against it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.binning.special import outside_order
from gpustump.inputs.arrays import Array, Flags, Floats, Integers, to_host
from gpustump.inputs.source import open_source
from gpustump.inputs.table import ArrayTable, row_slices
from gpustump.model.additive import AdditiveModel, Steps
from gpustump.model.term import FEWEST_ROWS, Term
from gpustump.model.words import feature_name
from gpustump.scorecard.points import find_good
from gpustump.scoring import Scorer, warn_of_new_gaps

MAX_CONTRIBUTIONS = 2**30
"""Rows times terms times outputs, which is 8 GiB of them."""

_BLOCK_CELLS = 1 << 20

_ROUNDING = 1e-9  # An average this small beside the scores is 0.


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


def find_terms(model: AdditiveModel, features: Any, argument: str = "features") -> list[int] | None:
    """The numbers of the terms that a user lists. None stays None.

    A feature is given by name or by index, and a pair as a tuple of two within the list.
    """
    if features is None:
        return None
    columns = [features] if np.isscalar(features) else list(features)
    if any(isinstance(column, bool | np.bool_) for column in columns):
        raise TypeError(f"{argument} takes names or indices; pass np.flatnonzero(mask) for a mask")
    found = [_find_term(model, column, argument) for column in columns]
    if len(set(found)) < len(found):
        raise ValueError(f"{argument} has a column twice; list each one once")
    return found


def _find_term(model: AdditiveModel, given: Any, argument: str) -> int:
    schema = model.features.schema
    columns = given if isinstance(given, tuple | list) else [given]
    features = sorted(schema.find(column, argument) for column in columns)
    if len(features) == 1:
        return features[0]
    for number, pair in enumerate(model.pairs, schema.n_features):
        if sorted(pair.features) == features:
            return number
    raise ValueError(f"{argument} has {given!r}, which is not one of the model's pairs; see terms_")


def _check_size(n_rows: int, per_row: int) -> None:
    if n_rows * per_row > MAX_CONTRIBUTIONS:
        raise ValueError(
            f"the contributions of {n_rows:,} rows would take {n_rows * per_row / 2**27:,.1f} GiB, "
            f"and the limit is {MAX_CONTRIBUTIONS // 2**27} GiB; pass at most "
            f"{MAX_CONTRIBUTIONS // per_row:,} rows at a time, or only the features in use: "
            "features=model.feature_importances_.nonzero()[0]"
        )


def reasons(
    model: AdditiveModel, scorer: Scorer, X: Any, n: int, good: Any, groups: Any, against: str
) -> tuple[NDArray[np.object_], Floats]:
    """The names of each row's n worst reasons, and their sizes; None and 0 where it has fewer."""
    if isinstance(n, bool) or not isinstance(n, Integral) or n < 1:
        raise ValueError(f"n must be a whole number of reasons, at least 1; got {n!r}")
    model = shortfalls(model, good, against)
    grouped = reason_groups(model, groups)
    numbers = [number for own in grouped.values() for number in own]
    starts = np.cumsum([0, *map(len, grouped.values())])[:-1]
    names = np.array([*grouped, None], object)

    n_rows = open_source(X).n_rows
    worst_names, worst_sizes = np.full((n_rows, n), None, object), np.zeros((n_rows, n))
    for rows, by_term in contributions_in_blocks(model, scorer, X, numbers):
        sizes = by_term[..., 0]
        if len(starts) < len(numbers):
            sizes = _add_up_groups(sizes, starts)
        each_row = np.arange(len(sizes))
        for place in range(min(n, len(grouped))):
            worst = sizes.argmax(axis=1)  # Of reasons that tie, the first.
            size = sizes[each_row, worst]
            worst_names[rows, place] = names[np.where(size > 0, worst, -1)]
            worst_sizes[rows, place] = np.where(size > 0, size, 0.0)
            sizes[each_row, worst] = 0.0
    return worst_names, worst_sizes


def _add_up_groups(by_term: Floats, starts: NDArray[Any]) -> Floats:
    """Each group's terms are added from first to last, as SQL adds them."""
    sums = by_term.take(starts, axis=1)
    for group, slots in enumerate(np.split(np.arange(by_term.shape[1]), starts[1:])):
        for slot in slots[1:]:
            sums[:, group] += by_term[:, slot]
    return sums


def check_against(against: Any) -> None:
    """Raise unless it names what reasons are measured from."""
    if against not in ("average", "best"):
        raise ValueError(f"against must be 'average' or 'best', not {against!r}")


def shortfalls(model: AdditiveModel, good: Any, against: str) -> AdditiveModel:
    """A model of one output, whose terms say how far a row falls short of their average or best."""
    check_against(against)
    output, sign = find_good(model, good)
    if output is None:
        raise ValueError(
            f"reasons count against one class, and the model has {model.n_outputs}; pass good, "
            f"one of {model.labels[:30]}"
        )
    terms = [term.for_outputs([output]) for term in model.terms]
    shortfall = _from_best if against == "best" else _from_average
    terms = [replace(term, scores=shortfall(model, term, sign)) for term in terms]
    return replace(model, terms=terms, intercept=np.zeros(1), history=None)


def _from_best(model: AdditiveModel, term: Term, sign: float) -> Floats:
    """How far each cell is from the best that training rows had.

    A few rows of a category, or with a missing or special value, may score well by chance. So they
    set no standard.
    """
    merits = sign * term.scores
    is_candidate = term.sizes >= min(FEWEST_ROWS, term.sizes.max())
    if term.is_pair or term.features[0] not in model.features.schema.categories:
        is_candidate |= _ordinary_cells(model, term)
    return np.maximum(merits[is_candidate].max() - merits, 0.0)


def _from_average(model: AdditiveModel, term: Term, sign: float) -> Floats:
    """How far each cell is on the bad side of the term's average.

    Missing or special values can lift the average above every ordinary value. The best of those
    is still nothing to hold against a row, and nor is any cell that scores as well.
    """
    sizes = sign * (_average(term) - term.scores)
    is_ordinary = _ordinary_cells(model, term)
    if not is_ordinary.any():
        return sizes
    return np.where(sizes <= sizes[is_ordinary].min(), np.minimum(sizes, 0.0), sizes)


def _ordinary_cells(model: AdditiveModel, term: Term) -> Flags:
    """Which cells had training rows, and are for neither missing nor special values."""
    is_ordinary = term.sizes > 0
    for axis, (feature, edges) in enumerate(zip(term.features, term.edges, strict=True)):
        apart = outside_order(model.features.special_values(feature), edges)
        np.moveaxis(is_ordinary, axis, 0)[apart] = False
    return is_ordinary


def _average(term: Term) -> float:
    """The mean score of the training rows, which is 0 unless the scores were edited."""
    average = float(np.average(term.scores[..., 0], weights=term.sizes))
    return average if abs(average) > _ROUNDING * np.abs(term.scores).max() else 0.0


def reason_groups(model: AdditiveModel, groups: Any) -> dict[str, list[int]]:
    """Each possible reason's name, and the numbers of the used terms that it adds up, rising.

    `groups` is None, or a dict of lists of columns by the name of their shared reason. Of reasons
    that tie, the one listed first here comes first.
    """
    schema = model.features.schema
    if groups is not None and not isinstance(groups, Mapping):
        raise TypeError("groups must be a dict such as {'grade': ['grade', 'sub_grade']}")
    group_of: dict[int, str] = {}
    for name, columns in (groups or {}).items():
        for column in [columns] if isinstance(columns, str) else columns:
            if group_of.setdefault(schema.find(column, "groups"), str(name)) != str(name):
                raise ValueError(f"groups lists column {column!r} twice; give it one reason")
    reasons: dict[str, list[int]] = {}
    for number, term in model.numbered_terms.items():
        names = [group_of.get(f, feature_name(schema, f)) for f in term.features]
        reasons.setdefault(" & ".join(dict.fromkeys(names)), []).append(number)
    return reasons
