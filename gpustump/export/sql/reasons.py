"""Finding the groups of terms that count most against each row.

The groups are ranked in heats, and only each heat's worst few go on to the next round. Comparing
every group with every other would make the query grow as the square of their number.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gpustump.explain.reasons import shortfalls
from gpustump.export.sql.expressions import batches, case, chain
from gpustump.export.sql.literals import text
from gpustump.export.sql.stages import Stages
from gpustump.export.sql.sums import Sum
from gpustump.model.additive import AdditiveModel

_SMALLEST_HEAT = 16


class _Candidate(NamedTuple):
    name: str  # SQL for the reason's name
    size: str  # the column that holds its sum, which is negative if it counts against the row


def reason_sums(model: AdditiveModel, groups: Mapping[str, list[int]], good: Any) -> dict[str, Sum]:
    """The columns that `add_reasons` reads: what each group adds in favour of `good`."""
    terms = shortfalls(model, good).numbered_terms
    return {
        f"size_{place}": Sum(0.0, {number: -terms[number].scores[..., 0] for number in own})
        for place, own in enumerate(groups.values())
    }


def add_reasons(stages: Stages, names: Sequence[str], n: int, score: str) -> list[str]:
    """Add the stages that rank the groups, and return `n` reasons. A NULL `score` has none."""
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
