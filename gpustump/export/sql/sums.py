"""The stages that add up terms: first those of one feature, and then the pairs."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gpustump.data.arrays import Floats
from gpustump.data.columns import factorize
from gpustump.export.sql.expressions import case, chain
from gpustump.export.sql.literals import as_double, digits, number
from gpustump.export.sql.lookup import lookup
from gpustump.export.sql.names import feature_columns
from gpustump.export.sql.stages import Stages
from gpustump.model.additive import AdditiveModel
from gpustump.model.term import Term


@dataclass(frozen=True, eq=False)
class Sum:
    """A constant plus one score from each of some terms."""

    constant: float
    tables: Mapping[int, Floats]  # by the term's number, (bins...)

    @classmethod
    def of(cls, model: AdditiveModel, output: int) -> "Sum":
        """One output's score."""
        tables = {n: term.scores[..., output] for n, term in model.numbered_terms.items()}
        return cls(model.intercept[output], {n: t for n, t in tables.items() if t.any()})


@dataclass(frozen=True)
class _Axis:
    """One side of a pair's table. Bins that score alike share a place along it."""

    name: str  # of the column that holds each row's place
    bins: list[int]  # one for each place


def add_sums(
    stages: Stages, model: AdditiveModel, kept: Mapping[str, str], sums: Mapping[str, Sum]
) -> None:
    """Begin the query with the kept columns, any `exposure`, and a column for each sum."""
    columns, terms = feature_columns(model), model.numbered_terms
    if (exposure := model.fitted_with.exposure) is not None:
        kept = {**kept, "exposure": as_double(columns[exposure])}

    def look_up(term: Term, axis: int, results: list[str]) -> str:
        feature = term.features[axis]
        return lookup(model.features, feature, columns[feature], term.edges[axis], results)

    singles = {}
    for name, total in sums.items():
        parts = [as_double(number(total.constant))]  # PostgreSQL would else add decimals.
        for n, table in total.tables.items():
            if not terms[n].is_pair:
                parts.append(look_up(terms[n], 0, list(map(number, table))))
        singles[name] = chain(parts, "\n+ ")

    axis_names: dict[str, str] = {}  # by their SQL, so that pairs share an axis where they can

    def find_axis(pair: Term, axis: int) -> _Axis:
        places = factorize([scores.tobytes() for scores in np.moveaxis(pair.scores, axis, 0)]).codes
        place = look_up(pair, axis, list(map(str, places.tolist())))
        name = axis_names.setdefault(place, f"axis_{len(axis_names)}")
        return _Axis(name, np.unique(places, return_index=True)[1].tolist())

    axes = {n: (find_axis(t, 0), find_axis(t, 1)) for n, t in terms.items() if t.is_pair}
    stages.add({**kept, **singles, **{name: place for place, name in axis_names.items()}})
    if not axes:
        return
    with_pairs = {}
    for name, total in sums.items():
        cells = [_cell(table, *axes[n]) for n, table in total.tables.items() if n in axes]
        with_pairs[name] = chain([f"s.{name}", *cells], "\n+ ")
    stages.add(with_pairs, drop=axis_names.values())


def _cell(table: Floats, down: _Axis, across: _Axis) -> str:
    """A pair's score. Each line of its table is a string of numbers, all of the same width.

    A database would take far longer to plan a CASE with a test for each of thousands of cells.
    """
    if len(across.bins) > len(down.bins):  # SUBSTR is quicker on short strings.
        return _cell(table.T, across, down)
    lines = table[np.ix_(down.bins, across.bins)].tolist()
    written = [[digits(score).removesuffix(".0") for score in line] for line in lines]
    width = 1 + max(len(score) for line in written for score in line)
    strings = ["'" + "".join(score.rjust(width) for score in line) + "'" for line in written]
    line = case([(str(at), string) for at, string in enumerate(strings)], "NULL", f"s.{down.name}")
    return as_double(f"SUBSTR({line}, 1 + {width} * s.{across.name}, {width})")
