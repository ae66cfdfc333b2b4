"""Names, values, expressions and stages, written so that every database reads what was meant."""

import bisect
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import TypeAlias, TypeVar

import numpy as np

from gpustump.messages import printable, warn
from gpustump.model.additive import AdditiveModel

_TINY = 2.0**-900
# SQLite reads 'inf' as 0, and PostgreSQL refuses 1e999.
_INFINITY = "CASE WHEN CAST('inf' AS DOUBLE PRECISION) > 0 THEN 'inf' ELSE '1e999' END"
_BACKSLASH = r"SUBSTR('\\', 1, 1)"  # One backslash, whether or not backslashes escape.

Case: TypeAlias = tuple[str, str]  # a test and its result
T = TypeVar("T")

_LONGEST_CHAIN = 50  # SQLite and DuckDB refuse expressions more than 1,000 levels deep.
_LONGEST_SEARCH = 16  # A database tries the tests of a CASE one by one.

_QUALIFIED_NAME = re.compile(r"\w+(\.\w+){1,2}")
_POSTGRES_NAME_BYTES = 63

# A window function stops SQLite and PostgreSQL from computing a column afresh at every mention.
_COMPUTE_ONCE = "ROW_NUMBER() OVER () AS computed"


def identifier(name: str) -> str:
    """A quoted name."""
    if not name:
        raise ValueError("SQL has no empty name; give the table and its columns names")
    return _quoted(name, '"')


def text(value: str) -> str:
    """A quoted string. PostgreSQL has a setting under which a lone backslash would escape."""
    if "\\" not in value:
        return _quoted(value, "'")
    doubled = _quoted(value, "'").replace("\\", "\\\\")
    return rf"REPLACE({doubled}, '\\', {_BACKSLASH})"


def _quoted(value: str, mark: str) -> str:
    if "\0" in value:
        raise ValueError(f"SQL cannot hold the NUL in {value!r}; remove it before fitting")
    return mark + value.replace(mark, 2 * mark) + mark


def number(value: float) -> str:
    """A number that is exactly this double, once it meets another double.

    >>> number(2.5), number(-1e-7)
    ('2.5e0', '-1e-07')
    """
    value = float(value)
    if math.isinf(value):
        return as_double(_INFINITY) if value > 0 else f"-{as_double(_INFINITY)}"
    if 0 < abs(value) < _TINY:  # SQLite misreads these, and scaling by a power of two is exact.
        return f"({as_double(number(value / _TINY))} * {number(_TINY)})"
    written = digits(value)
    return written if "e" in written else f"{written}e0"  # DuckDB would else read a decimal.


def digits(value: float) -> str:
    """A finite double in few digits, but enough for every database."""
    shortest = repr(value)
    # The shortest digits may lie almost halfway to the next float, where SQLite can round wrongly.
    gap = Decimal.from_float(math.ulp(math.nextafter(value, 0)))
    if abs(Decimal(shortest) - Decimal.from_float(value)) > gap * Decimal("0.48"):
        return f"{value:.18g}"
    return shortest


def as_double(column: str) -> str:
    """Integers, decimals and 32-bit floats all compare as they do in the model."""
    return f"CAST({column} AS DOUBLE PRECISION)"


def as_text(column: str) -> str:
    """A column of any type as text that compares byte for byte, whatever its collation."""
    return f"CAST({column} AS VARCHAR) " + _by_database("COLLATE BINARY", 'COLLATE "C"')


def as_trimmed_text(column: str) -> str:
    """The same text without surrounding spaces, tabs and line breaks."""
    rest = _by_database(", CHAR(32, 9, 10, 13)", r"""COLLATE "C", E' \t\n\r'""")
    return f"TRIM(CAST({column} AS VARCHAR) {rest})"  # SQLite's TRIM drops the collation itself.


def _by_database(sqlite: str, others: str) -> str:
    """SQL for SQLite, and SQL for the others, where they share no spelling. Never pass users' text.

    Comments nest in DuckDB and PostgreSQL, which so skip to the second `*/`. SQLite's comment ends
    at the first, and it then skips from the `--` to the end of the line.
    """
    return f"/* /* */ {sqlite} -- */ {others}\n"


def last_tick(seconds: float, per_second: int) -> int:
    """The last tick of a clock that is at most `seconds` once it has been read as a float."""

    def as_float(tick: int) -> float:
        whole, rest = divmod(tick, per_second)
        return whole + rest / per_second

    nearest = round(Fraction(seconds) * per_second)
    reach = 2 + math.ceil(math.ulp(seconds) * per_second)
    ticks = range(nearest - reach, nearest + reach)
    return ticks[bisect.bisect_right(ticks, seconds, key=as_float) - 1]


def moment(nanoseconds: int) -> str:
    """The date and the UTC time this long after 1970.

    >>> moment(86_400_500_000_000)
    '1970-01-02 00:00:00.500000000'
    """
    whole, rest = divmod(nanoseconds, 10**9)
    date, time = str(np.datetime64(whole, "s")).split("T")
    return f"{date} {time}.{rest:09}"


def batches(items: Sequence[T], size: int) -> list[Sequence[T]]:
    """The items in order, `size` at a time."""
    return [items[start : start + size] for start in range(0, len(items), size)]


def case(cases: Sequence[Case], otherwise: str, of: str = "", depth: int = 0) -> str:
    """The result of the first test that is true, or that equals `of` if that is given."""
    if not cases:
        return otherwise
    lines = [f"  WHEN {test} THEN {result}" for test, result in cases]
    start = f"CASE {of}" if of else "CASE"
    return ("\n" + "  " * depth).join([start, *lines, f"  ELSE {otherwise}", "END"])


def in_two_levels(cases: list[Case], depth: int = 0) -> list[Case]:
    """Tests against rising thresholds, nested so that a row meets few of them."""
    if len(cases) <= _LONGEST_SEARCH:
        return cases
    nested = []
    for *earlier, (last_test, last_result) in batches(cases, _LONGEST_SEARCH):
        nested.append((last_test, case(earlier, last_result, depth=depth + 1)))
    return nested


def chain(parts: list[str], operator: str) -> str:
    """The parts joined by an operator, in brackets that keep a long chain shallow."""
    while len(parts) > _LONGEST_CHAIN:
        parts = [f"({operator.join(batch)})" for batch in batches(parts, _LONGEST_CHAIN)]
    return operator.join(parts)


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


class Stages:
    """The first stage reads the user's table as `t`. Each later one reads its forerunner as `s`.

    The stages' column names are made up, so that no name of the user's can collide with one.
    """

    def __init__(self, table: str) -> None:
        self._table = table
        self._stages: list[list[str]] = []
        self._names: list[str] = []

    def add(self, columns: Mapping[str, str], drop: Iterable[str] = ()) -> None:
        """A stage with these columns, by name, and all earlier ones except those in `drop`."""
        left_behind = {*drop, *columns}
        carried = [name for name in self._names if name not in left_behind]
        items = [f"s.{name} AS {name}" for name in carried]
        items += [f"{value} AS {name}" for name, value in columns.items()]
        self._stages.append(items)
        self._names = [*carried, *columns]

    def query(self, results: Iterable[tuple[str, str]], comment: str) -> str:
        """The SELECT of these names and values from the last stage."""
        items = [f"{value} AS {identifier(name)}" for name, value in results]
        return _select(items, f"(\n{self._inner_query()}\n) AS s", f" -- {printable(comment)}")

    def _inner_query(self) -> str:
        source = f"{self._table} AS t"
        if len(self._stages) == 1:  # With no window function, a filter can reach the table.
            return _select(self._stages[0], source)
        # A stage's name would hide a table of the same name.
        prefix = "step" if self._table.lower().startswith('"stage') else "stage"
        named = []  # SQLite's parser allows too few levels for the stages to be nested.
        for place, items in enumerate(self._stages[:-1], 1):
            named.append(f"{prefix}_{place} AS (\n{_select([*items, _COMPUTE_ONCE], source)}\n)")
            source = f"{prefix}_{place} AS s"
        last = _select([*self._stages[-1], _COMPUTE_ONCE], source)
        return "WITH " + ",\n".join(named) + f"\n{last}"


def _select(items: list[str], source: str, comment: str = "") -> str:
    # Lines are never indented afterwards: a line break may be part of a name or a category.
    return f"SELECT{comment}\n" + ",\n".join(items) + f"\nFROM {source}"
