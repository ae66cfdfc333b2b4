"""A query as a series of SELECTs, each of which reads the one before."""

from collections.abc import Iterable, Mapping

from gpustump.export.sql.literals import identifier
from gpustump.text import printable

# A window function stops SQLite and PostgreSQL from computing a column afresh at every mention.
_COMPUTE_ONCE = "ROW_NUMBER() OVER () AS computed"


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
