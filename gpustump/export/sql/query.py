"""The SELECT that scores a table: its columns, and the stages that compute them.

Its stages add up the terms, find the reasons, and apply the link.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from gpustump.export.sql.lookup import lookup
from gpustump.export.sql.syntax import (
    Stages,
    as_double,
    batches,
    case,
    chain,
    check_result_names,
    digits,
    feature_columns,
    number,
    read_names,
    table_column,
    table_name,
    text,
)
from gpustump.inputs.arrays import Floats
from gpustump.inputs.columns import factorize
from gpustump.model.additive import AdditiveModel
from gpustump.model.term import Term
from gpustump.scorecard.points import Points, check_whole, find_good, in_points, require_good
from gpustump.scorecard.reasons import check_against, reason_groups, shortfalls

MAX_REASONS = 1000

_LARGEST_POWER = 690  # EXP of it is finite, even times the number of classes.
_SAFE_POWER = _LARGEST_POWER / 2  # So is the quotient of two EXPs up to this.
_LOG_OF_SMALLEST, _LOG_OF_LARGEST = -708.39, 709.78  # of the normal doubles
_COMPARED_AT_ONCE = 16

_SMALLEST_HEAT = 16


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


def to_sql(
    model: AdditiveModel,
    table: str | Sequence[str],
    keep: str | Iterable[str],
    points: Any,
    good: Any,
    whole: bool,
    reasons: int,
    groups: Any,
    against: str,
) -> str:
    """One SELECT of the `keep` columns, the scores and what they mean, points and reasons."""
    stages, kept = Stages(table_name(table)), read_names(keep, "keep")
    favoured, grouped = find_good(model, good), reason_groups(model, groups)
    _check_reasons(reasons)
    check_against(against)
    point_sums, point_results = _points(model, points, good, whole)
    if reasons or points is not None:
        require_good(model, good, "reasons" if points is None else "points")

    sums = {f"score_{output}": Sum.of(model, output) for output in range(model.n_outputs)}
    sums |= point_sums
    if reasons:
        sums |= _reason_sums(model, grouped, good, against)
    kept_columns = {f"kept_{place}": table_column(name) for place, name in enumerate(kept)}
    _add_sums(stages, model, kept_columns, sums)
    worst = []
    if reasons:
        worst = _add_reasons(stages, list(grouped), reasons, f"s.score_{favoured.output}")
    linked = _add_link(stages, model)
    if model.fitted_with.exposure is not None:
        linked = [f"s.exposure * {rate}" for rate in linked]

    results = []
    kind = "prediction" if model.classes is None else "probability"
    for output, suffix in enumerate(_suffixes(model)):
        results += [(f"score{suffix}", f"s.score_{output}"), (f"{kind}{suffix}", linked[output])]
    results += point_results
    results += [(f"reason_{place}", reason) for place, reason in enumerate(worst, 1)]
    check_result_names(kept, [name for name, _ in results])
    copied = [(name, f"s.kept_{place}") for place, name in enumerate(kept)]
    return stages.query(copied + results, _comment(model))


def _suffixes(model: AdditiveModel) -> list[str]:
    """What tells each output's columns from the others'."""
    return [""] if model.n_outputs == 1 else [f"_{label}" for label in model.output_labels]


def _points(
    model: AdditiveModel, points: Any, good: Any, whole: bool
) -> tuple[dict[str, Sum], list[tuple[str, str]]]:
    """The sums that points need, and the name and value of each result."""
    check_whole(points, whole)
    if points is None:
        return {}, []
    card, favoured = in_points(model, points, good, whole), find_good(model, good)
    if favoured.output is None:
        names = {output: f"points{suffix}" for output, suffix in enumerate(_suffixes(model))}
    else:
        names = {favoured.output: "points"}
    if whole:
        sums = {f"points_{output}": Sum.of(card, output) for output in names}
        return sums, [(name, f"CAST(s.points_{at} AS BIGINT)") for at, name in names.items()]
    # Unrounded points follow from the score, which spares the query a second copy of the terms.
    scale = Points.read(points)
    line = f"{number(scale.at_zero)} + {number(scale.per_score(model, favoured.sign))}"
    return {}, [(name, f"{line} * s.score_{output}") for output, name in names.items()]


def _check_reasons(reasons: Any) -> None:
    if isinstance(reasons, bool) or not isinstance(reasons, Integral):
        raise TypeError(f"reasons must be how many to give, such as 4, not {reasons!r}")
    if not 0 <= int(reasons) <= MAX_REASONS:
        raise ValueError(f"reasons must be from 0 to {MAX_REASONS}, not {reasons}")


def _comment(model: AdditiveModel) -> str:
    left_out = " The model was fitted with an offset, which is left out."
    return _meaning(model) + (left_out if model.fitted_with.offset else "")


def _meaning(model: AdditiveModel) -> str:
    if model.exposure_name is not None:
        return f"The prediction is EXP(score) times column {model.exposure_name!r}."
    if model.classes is None:
        return f"The prediction is {'EXP(score)' if model.link.name == 'log' else 'the score'}."
    if model.n_outputs > 1:
        return "A high score means the class in its name, and the highest is the prediction."
    [label] = model.output_labels
    return f"A high score means {label!r}, and probability is that of {label!r}."


@dataclass(frozen=True)
class _Axis:
    """One side of a pair's table. Bins that score alike share a place along it."""

    name: str  # of the column that holds each row's place
    bins: list[int]  # one for each place


def _add_sums(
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


def _add_link(stages: Stages, model: AdditiveModel) -> list[str]:
    """Add any stages that the link needs, and return each output's prediction or probability.

    Where EXP or a quotient would become infinite or zero, PostgreSQL raises an error instead.
    """
    scores = [f"s.score_{output}" for output in range(model.n_outputs)]
    link, guarded = model.link, _may_overflow(model)
    if link.name == "identity":
        return scores
    if link.name == "log":
        return [_exp_or_limit(scores[0]) if guarded else f"EXP({scores[0]})"]

    def exp(score: str) -> str:
        power = f"{number(link.scale)} * {score}"
        return f"EXP({_clamped(power) if guarded else power})"

    if len(scores) == 1:
        return [f"1 / (1 + {exp(f'-{scores[0]}')})"]
    if guarded:
        # Every class's share may be too small for a double, so all are divided by the largest.
        _add_top(stages, scores, at_most_zero=link.name == "sigmoid")
    if link.name == "softmax":
        shares = [exp(f"({score} - s.top)" if guarded else score) for score in scores]
    elif guarded:
        shares = [f"1 / ({exp('s.top')} + {exp(f'(s.top - {score})')})" for score in scores]
    else:
        shares = [f"1 / (1 + {exp(f'-{score}')})" for score in scores]
    stages.add({"total": chain(shares, "\n+ ")})
    return [f"{share} / s.total" for share in shares]


def _may_overflow(model: AdditiveModel) -> bool:
    """Whether any row at all could have a score too large for EXP."""
    reach = sum(
        np.abs(term.scores).reshape(-1, model.n_outputs).max(axis=0) for term in model.terms
    )
    largest = (reach + np.abs(model.intercept)).max()
    return bool(model.link.scale * largest > _SAFE_POWER)


def _clamped(power: str) -> str:
    limit = number(_LARGEST_POWER)
    return f"CASE WHEN ABS({power}) > {limit} THEN SIGN({power}) * {limit} ELSE {power} END"


def _exp_or_limit(score: str) -> str:
    too_small = (f"{score} < {number(_LOG_OF_SMALLEST)}", number(0))
    too_large = (f"{score} > {number(_LOG_OF_LARGEST)}", number(math.inf))
    return case([too_small, too_large], f"EXP({score})")


def _add_top(stages: Stages, scores: list[str], at_most_zero: bool) -> None:
    """Add the column `top`, which is the highest score."""
    while len(scores) > _COMPARED_AT_ONCE:
        highest = map(_highest, batches(scores, _COMPARED_AT_ONCE))
        columns = {f"top_{place}": value for place, value in enumerate(highest)}
        stages.add(columns)
        scores = [f"s.{name}" for name in columns]
    top = _highest(scores)
    if at_most_zero:
        top = case([(" OR ".join(f"{score} > 0" for score in scores), "0")], top)
    stages.add({"top": top})


def _highest(values: Sequence[str]) -> str:
    """SQLite has no GREATEST, and the others have no MAX of several values."""
    cases = []
    for place, value in enumerate(values[:-1]):
        beats_the_rest = " AND ".join(f"{value} >= {other}" for other in values[place + 1 :])
        cases.append((beats_the_rest, value))
    return case(cases, values[-1])


class _Candidate(NamedTuple):
    name: str  # SQL for the reason's name
    size: str  # the column that holds its sum, which is negative if it counts against the row


def _reason_sums(
    model: AdditiveModel, groups: Mapping[str, list[int]], good: Any, against: str
) -> dict[str, Sum]:
    """The columns that `_add_reasons` reads: what each group adds in favour of `good`."""
    terms = shortfalls(model, good, against).numbered_terms
    return {
        f"size_{place}": Sum(0.0, {number: -terms[number].scores[..., 0] for number in own})
        for place, own in enumerate(groups.values())
    }


def _add_reasons(stages: Stages, names: Sequence[str], n: int, score: str) -> list[str]:
    """Add the stages that rank the groups, and return `n` reasons. A NULL `score` has none.

    The groups are ranked in heats, and only each heat's worst few go on to the next round.
    Comparing every group with every other would make the query grow as the square of their number.
    """
    candidates = [_Candidate(text(name), f"size_{place}") for place, name in enumerate(names)]
    while candidates:
        heats = batches(candidates, max(_SMALLEST_HEAT, 3 * n))
        candidates = _add_round(stages, heats, n)
        if len(heats) == 1:
            break
    reasons = [
        f"CASE WHEN s.{size} < 0 AND {score} IS NOT NULL THEN {name} END"
        for name, size in candidates
    ]
    return reasons + ["CAST(NULL AS VARCHAR)"] * (n - len(reasons))


def _add_round(stages: Stages, heats: list[Sequence[_Candidate]], n: int) -> list[_Candidate]:
    """Each heat's `n` worst in turn, worst first. Candidates that tie keep their order."""
    ranks = {f"rank_of_{own.size}": _rank(heat, own) for heat in heats for own in heat}
    stages.add(ranks)
    columns: dict[str, str] = {}
    worst: list[_Candidate] = []
    for heat in heats:
        names = [(f"s.rank_of_{size}", name) for name, size in heat]
        sizes = [(f"s.rank_of_{size}", f"s.{size}") for _, size in heat]
        for rank in range(min(n, len(heat))):
            place = len(worst)
            columns[f"name_{place}"] = case(names, "NULL", of=str(rank))
            columns[f"size_{place}"] = case(sizes, "NULL", of=str(rank))
            worst.append(_Candidate(f"s.name_{place}", f"size_{place}"))
    stages.add(columns, drop=[*ranks, *(own.size for heat in heats for own in heat)])
    return worst


def _rank(heat: Sequence[_Candidate], own: _Candidate) -> str:
    """How many of the heat come before this candidate."""
    place = heat.index(own)
    tests = [f"s.{other.size} <= s.{own.size}" for other in heat[:place]]
    tests += [f"s.{other.size} < s.{own.size}" for other in heat[place + 1 :]]
    return chain([f"CAST({test} AS INTEGER)" for test in tests], " + ") or "0"
