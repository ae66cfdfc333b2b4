"""The terms that count most against each row."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.data.arrays import Floats
from gpustump.data.source import open_source
from gpustump.data.special import outside_order
from gpustump.explain.contributions import contributions_in_blocks
from gpustump.explain.points import find_good
from gpustump.explain.words import feature_name
from gpustump.model.additive import AdditiveModel
from gpustump.model.scoring import Scorer
from gpustump.model.term import Term

_ROUNDING = 1e-9  # An average this small beside the scores is 0.


def reasons(
    model: AdditiveModel, scorer: Scorer, X: Any, n: int, good: Any, groups: Any
) -> tuple[NDArray[np.object_], Floats]:
    """The names of each row's n worst reasons, and their sizes; None and 0 where it has fewer."""
    if isinstance(n, bool) or not isinstance(n, Integral) or n < 1:
        raise ValueError(f"n must be a whole number of reasons, at least 1; got {n!r}")
    model = shortfalls(model, good)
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


def shortfalls(model: AdditiveModel, good: Any) -> AdditiveModel:
    """A model of one output, whose terms say how far a row is on the bad side of their average."""
    output, sign = find_good(model, good)
    if output is None:
        raise ValueError(
            f"reasons count against one class, and the model has {model.n_outputs}; pass good, "
            f"one of {model.labels[:30]}"
        )
    terms = [term.for_outputs([output]) for term in model.terms]
    terms = [replace(term, scores=_shortfall(model, term, sign)) for term in terms]
    return replace(model, terms=terms, intercept=np.zeros(1), history=None)


def _shortfall(model: AdditiveModel, term: Term, sign: float) -> Floats:
    """How far each cell is on the bad side of the term's average.

    Missing or special values can lift the average above every ordinary value. The best of those
    is still nothing to hold against a row, and nor is any cell that scores as well.
    """
    sizes = sign * (_average(term) - term.scores)
    is_ordinary = term.sizes > 0
    for axis, (feature, edges) in enumerate(zip(term.features, term.edges, strict=True)):
        apart = outside_order(model.features.special_values(feature), edges)
        np.moveaxis(is_ordinary, axis, 0)[apart] = False
    if not is_ordinary.any():
        return sizes
    return np.where(sizes <= sizes[is_ordinary].min(), np.minimum(sizes, 0.0), sizes)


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
