"""The names of the table and of its columns, and those that a database would confuse."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from gpustump.data.warning import warn
from gpustump.export.sql.literals import identifier
from gpustump.model.additive import AdditiveModel

_QUALIFIED_NAME = re.compile(r"\w+(\.\w+){1,2}")
_POSTGRES_NAME_BYTES = 63


def table_name(table: str | Sequence[str]) -> str:
    """The quoted name of the user's table."""
    if isinstance(table, str) and _QUALIFIED_NAME.fullmatch(table):
        table = table.split(".")
    if not (parts := read_names(table, "table")):
        raise ValueError("table is empty; give the name of the table to score")
    return ".".join(map(identifier, parts))


def read_names(given: str | Iterable[str], parameter: str) -> list[str]:
    """One name or several, as a list."""
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"{parameter} must be a name or a list of names, not {given!r}")
    return names


def table_column(name: str) -> str:
    """Without the table's alias, SQLite would read the name of an absent column as a string."""
    return f"t.{identifier(name)}"


def feature_columns(model: AdditiveModel) -> dict[int, str]:
    """The table's column for each feature that the model uses, and for its exposure."""
    names, features = model.features.schema.names, model.used_features.tolist()
    if model.fitted_with.exposure is not None:
        features.append(model.fitted_with.exposure)
    used = {f: f"x{f}" if names is None else names[f] for f in features}
    if clash := _clashes(used.values(), names or ()):
        raise ValueError(
            f"column {clash[0]!r} differs from another only in letter case, which SQLite and "
            "DuckDB ignore; rename one before fitting"
        )
    _warn_if_alike_when_cut(used.values(), names or ())
    return {feature: table_column(name) for feature, name in used.items()}


def check_result_names(kept: list[str], computed: list[str]) -> None:
    """Raise if a kept column would share its name with another column of the result."""
    names = kept + computed
    if clash := _clashes(kept, names):
        raise ValueError(
            f"keep would give the result two columns named {clash[0]!r}; keep it only once, or "
            "rename it in a view"
        )
    _warn_if_alike_when_cut(names, names)


def _clashes(names: Iterable[str], among: Iterable[str]) -> list[str]:
    """The names that occur twice once the case of ASCII letters is ignored."""
    counts = Counter(name.encode().lower() for name in among)
    return [name for name in names if counts[name.encode().lower()] > 1]


def _warn_if_alike_when_cut(names: Iterable[str], among: Iterable[str]) -> None:
    """This is no error, because SQLite and DuckDB keep long names whole."""

    def cut(name: str) -> str:
        return name.encode()[:_POSTGRES_NAME_BYTES].decode(errors="ignore")

    counts = Counter(map(cut, set(among)))
    if alike := [name for name in names if counts[cut(name)] > 1]:
        warn(
            f"PostgreSQL cuts names to {_POSTGRES_NAME_BYTES} bytes, and would confuse column "
            f"{alike[0]!r} with another; to run the query there, shorten the column's or the "
            "class's name before fitting"
        )
