"""The SELECT that scores a table: sums of terms inside, probabilities outside."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gpustump.export.sql.literals import identifier, number
from gpustump.export.sql.terms import term_sql
from gpustump.model.additive import AdditiveModel
from gpustump.text import printable

_QUALIFIED_NAME = re.compile(r"\w+(\.\w+){1,2}")
_LONGEST_CHAIN = 50  # SQLite and DuckDB refuse expressions more than 1,000 levels deep.
_LARGEST_POWER = 690  # EXP of it is finite, even times the number of classes.


def to_sql(
    model: AdditiveModel,
    table: str | Sequence[str],
    keep: str | Iterable[str],
    points: Any,
    good: Any,
    whole: bool,
    reasons: int,
    groups: Any,
) -> str:
    """One SELECT of the `keep` columns, and a score and a probability for each output."""
    source, kept = _table_name(table), _names(keep, "keep")
    classes = model.output_labels
    suffixes = [""] if len(classes) == 1 else [f"_{label}" for label in classes]
    results = [f"{kind}{suffix}" for suffix in suffixes for kind in ("score", "probability")]
    if clash := _clashes(kept, [*kept, *results]):
        raise ValueError(
            f"keep would give the result two columns named {clash[0]!r}; keep it only once, or "
            "rename it in a view"
        )

    # Inner names are made up, so that no name of the user's can collide with one.
    inner = [f"{_column(name)} AS kept_{place}" for place, name in enumerate(kept)]
    inner += [f"{score} AS score_{output}" for output, score in enumerate(_scores(model))]
    values = [f"s.kept_{place}" for place in range(len(kept))]
    if len(classes) == 1:
        meaning = f"A high score means {classes[0]!r}, and probability is that of {classes[0]!r}."
        rows = _select(inner, f"{source} AS t")
        values += ["s.score_0", _sigmoid(model, 0, _may_overflow(model))]
    else:
        meaning = "A high score means the class in its name, and the highest is the prediction."
        rows = _with_sigmoids(model, inner, source)
        for output in range(len(classes)):
            values += [f"s.score_{output}", f"s.sigmoid_{output} / s.total"]
    items = [f"{v} AS {identifier(n)}" for v, n in zip(values, kept + results, strict=True)]
    return _select(items, _nested(rows)).replace("SELECT", f"SELECT -- {printable(meaning)}", 1)


def _scores(model: AdditiveModel) -> list[str]:
    schema = model.features.schema
    names = schema.names
    used = {f: f"x{f}" if names is None else names[f] for f in model.used_features.tolist()}
    if clash := _clashes(used.values(), names or ()):
        raise ValueError(
            f"column {clash[0]!r} differs from another only in letter case, which SQLite and "
            "DuckDB ignore; rename one before fitting"
        )
    sums = []
    for output, intercept in enumerate(model.intercept):
        terms = [
            term_sql(schema, term.for_outputs([output]), _column(used[term.features[0]]))
            for term in model.terms
            if term.scores[..., output].any()
        ]
        sums.append(_chain([number(intercept), *terms], "\n+ "))
    return sums


def _with_sigmoids(model: AdditiveModel, items: list[str], source: str) -> str:
    """The scores of many classes, numbers in proportion to their sigmoids, and those summed."""
    outputs = range(model.n_outputs)
    # A window function stops SQLite from computing a score afresh wherever it is mentioned.
    rows = _select([*items, "ROW_NUMBER() OVER () AS scored"], f"{source} AS t")
    if _may_overflow(model):
        # Every sigmoid may be too small for a float, so all are divided by the largest.
        rows = _select(["s.*", f"{_top_score(outputs)} AS top"], _nested(rows))
        scale = model.link.scale
        powers = (_exp(f"{number(scale)} * (s.top - s.score_{b})", True) for b in outputs)
        sigmoids = [f"1 / ({_exp(f'{number(scale)} * s.top', True)} + {x})" for x in powers]
    else:
        sigmoids = [_sigmoid(model, output, False) for output in outputs]
    named = [f"{sigmoid} AS sigmoid_{output}" for output, sigmoid in enumerate(sigmoids)]
    rows = _select(["s.*", *named], _nested(rows))
    total = _chain([f"s.sigmoid_{output}" for output in outputs], " + ")
    return _select(["s.*", f"{total} AS total", "ROW_NUMBER() OVER () AS summed"], _nested(rows))


def _may_overflow(model: AdditiveModel) -> bool:
    """Whether any row at all could have log odds too large for EXP."""
    reach = sum(
        np.abs(term.scores).reshape(-1, model.n_outputs).max(axis=0) for term in model.terms
    )
    largest = (reach + np.abs(model.intercept)).max()
    return bool(model.link.scale * largest > _LARGEST_POWER)


def _sigmoid(model: AdditiveModel, output: int, clamp: bool) -> str:
    power = f"{number(-model.link.scale)} * s.score_{output}"
    return f"1 / (1 + {_exp(power, clamp)})"


def _exp(power: str, clamp: bool) -> str:
    """Where a float would become infinite or zero, some databases raise an error instead."""
    if clamp:
        limit = number(_LARGEST_POWER)
        power = f"CASE WHEN ABS({power}) > {limit} THEN SIGN({power}) * {limit} ELSE {power} END"
    return f"EXP({power})"


def _top_score(outputs: range) -> str:
    """The highest score, but at most zero. SQLite has no GREATEST, and DuckDB no MAX of values."""
    scores = [f"s.score_{output}" for output in outputs]
    lines = [f"  WHEN {_chain([f'{score} > 0' for score in scores], ' OR ')} THEN 0"]
    for place, score in enumerate(scores[:-1]):
        beats = [f"{score} >= {other}" for other in scores[place + 1 :]]
        lines.append(f"  WHEN {_chain(beats, ' AND ')} THEN {score}")
    return "\n".join(["CASE", *lines, f"  ELSE {scores[-1]}", "END"])


def _chain(parts: list[str], operator: str) -> str:
    """The parts joined by an operator, in brackets that keep a long chain shallow."""
    while len(parts) > _LONGEST_CHAIN:
        starts = range(0, len(parts), _LONGEST_CHAIN)
        parts = [f"({operator.join(parts[i : i + _LONGEST_CHAIN])})" for i in starts]
    return operator.join(parts)


def _select(items: list[str], source: str) -> str:
    # Lines are never indented afterwards: a line break may be part of a name or a category.
    return "SELECT\n" + ",\n".join(items) + f"\nFROM {source}"


def _nested(query: str) -> str:
    return f"(\n{query}\n) AS s"


def _column(name: str) -> str:
    """Without the table's alias, SQLite would read the name of an absent column as a string."""
    return f"t.{identifier(name)}"


def _table_name(table: str | Sequence[str]) -> str:
    if isinstance(table, str) and _QUALIFIED_NAME.fullmatch(table):
        table = table.split(".")
    if not (parts := _names(table, "table")):
        raise ValueError("table is empty; give the name of the table to score")
    return ".".join(map(identifier, parts))


def _names(given: str | Iterable[str], parameter: str) -> list[str]:
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"{parameter} must be a name or a list of names, not {given!r}")
    return names


def _clashes(names: Iterable[str], among: Iterable[str]) -> list[str]:
    """The names that occur twice once the case of ASCII letters is ignored."""
    counts = Counter(name.encode().lower() for name in among)
    return [name for name in names if counts[name.encode().lower()] > 1]
