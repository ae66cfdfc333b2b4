"""Converting a column's cells to numbers, durations or labels, or naming the cell that is none."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property

from gpustump.cli.extras import pa, pc
from gpustump.cli.tables import notation as written
from gpustump.cli.tables import units
from gpustump.cli.tables.database import evaluate
from gpustump.cli.tables.notation import Notation, matches
from gpustump.cli.terminal import excerpt
from gpustump.data.vocabulary import tidy

_SAMPLE_ROWS = 4096


class CellError(ValueError):
    """A cell that cannot be read as its column is."""

    def __init__(self, finding: str, remedy: str) -> None:
        super().__init__(f"{finding}; {remedy}")
        self.finding, self.remedy = finding, remedy


@contextmanager
def collecting_cell_errors() -> Iterator[Callable[[], AbstractContextManager[None]]]:
    """Gives `attempt`. A `CellError` ends only its own `with attempt()` block.

    At the end, one error names every column at fault, if any is, and says each remedy once.
    """
    errors: list[CellError] = []

    @contextmanager
    def attempt() -> Iterator[None]:
        try:
            yield
        except CellError as error:
            errors.append(error)

    yield attempt
    findings: dict[str, list[str]] = {}
    for error in errors:
        findings.setdefault(error.remedy, []).append(error.finding)
    parts = [f"{'; '.join(found)}; {remedy}" for remedy, found in findings.items()]
    if parts:
        raise ValueError(". Also, ".join(parts))


def plain_label(label: str) -> str | None:
    """A tidy label, or None if it marks a missing value."""
    return None if (label := tidy(label)) in written.MISSING else label


@dataclass(frozen=True)
class Cells:
    """A column, or a stretch of one, as the file has it. Only text needs converting."""

    name: str
    values: pa.Array
    start: int = 0  # The number of data rows above these.

    @property
    def is_text(self) -> bool:
        """Whether the cells have no type of their own."""
        return pa.types.is_large_string(self.values.type) or pa.types.is_string(self.values.type)

    @cached_property
    def sample(self) -> pa.Array:
        """Cells that have a value, from all over a column of text."""
        step = max(1, len(self.values) // _SAMPLE_ROWS) | 1
        sample = _present(self.values[::step]).drop_null()
        if step > 1 and len(sample) < _SAMPLE_ROWS // 16:
            return _present(self.values).drop_null()[:_SAMPLE_ROWS]
        return sample

    def present(self) -> pa.Array:
        """A column of text trimmed, and null where it marks a missing number or date."""
        return _present(self.values)

    def usual_unit(self) -> str:
        """The percent sign or currency symbol that most cells have, or ""."""
        return units.usual_unit(self.sample) if self.is_text else ""

    def numbers(self, notation: Notation, remedy: str = "", unit: str = "") -> pa.Array:
        """The cells as numbers, with true as 1 and false as 0. In percent, 8.9% is 8.9."""
        if not self.is_text:
            if unit == units.PERCENT:
                self._refuse_other_units(_present(self.values.cast(pa.string())), unit, remedy)
            return self.values
        mark = notation.decimal or "point"
        point_is_safe = mark == "point" and (notation.decimal or not notation.points_may_group)
        if point_is_safe and not unit:
            with suppress(pa.ArrowInvalid):
                return self.values.cast(pa.float64())
        cells = as_written = self.present()
        if unit:
            self._refuse_other_units(cells, unit, remedy)
            cells = units.without_unit(cells, unit)
        if point_is_safe:
            with suppress(pa.ArrowInvalid):
                return cells.cast(pa.float64())
        if not unit:
            self._refuse_other_units(cells, unit, remedy)
        if notation.decimal is None:
            doubtful = ".*,.*" + (r"|.*\..*" if notation.points_may_group else "")
            either = pc.and_(matches(cells, doubtful), matches(cells, written.NUMBER["comma"]))
            if not notation.points_may_group:
                either = pc.and_not(either, matches(as_written, units.AMOUNT_WITH_POINT))
            self.refuse(
                either, "which depends on the decimal mark", "give --decimal point or comma"
            )
        for word, digit in (("true", "1"), ("false", "0")):
            cells = pc.replace_substring_regex(cells, f"^(?i:{word})$", digit)
        problem = "which is not a number" + (" with a decimal comma" if mark == "comma" else "")
        self.refuse(pc.invert(matches(cells, written.NUMBER[mark])), problem, f"correct it{remedy}")
        grouping = "," if mark == "point" else r"\."
        cells = pc.replace_substring_regex(cells, f"{grouping}|{written.GROUPING_SPACE}", "")
        for theirs, ours in ((",", "."), ("\u2212", "-")):
            cells = pc.replace_substring(cells, theirs, ours)
        return cells.cast(pa.float64())

    def exact_numbers(self, notation: Notation, remedy: str = "") -> pa.Array:
        """Numbers that serve as labels: integers where they are whole, with no digit lost."""
        if self.is_text:
            with suppress(pa.ArrowInvalid):
                return _present(self.values).cast(pa.int64())
        numbers = self.numbers(notation, remedy)
        if pa.types.is_floating(numbers.type) or pa.types.is_decimal(numbers.type):
            numbers = numbers.cast(pa.float64())
            numbers = _null_where(pc.is_nan(numbers), numbers)
            with suppress(pa.ArrowInvalid):
                return numbers.cast(pa.int64())
        return numbers

    def durations(self, notation: Notation, remedy: str = "") -> pa.Array:
        """The cells as lengths of time. A bare number is none, because its unit is unknown."""
        encoded = _present(self.values.cast(pa.large_string())).dictionary_encode()
        microseconds = evaluate(
            f"CASE WHEN cell SIMILAR TO '{written.DURATION}' "
            "THEN epoch_us(TRY_CAST(regexp_replace(cell, '[+,]', '', 'g') AS INTERVAL)) END",
            encoded.dictionary,
        ).take(encoded.indices)
        self.refuse(
            pc.and_(encoded.is_valid(), microseconds.is_null()),
            "which is not a duration such as '2 days 01:30:00'",
            f"correct it{remedy}",
        )
        return microseconds.cast(pa.duration("us"))

    def labels(self, rename: Callable[[str], str | None]) -> pa.Array:
        """The cells as categories. `rename` is called once for each distinct cell."""
        encoded = self.values.dictionary_encode()
        distinct = encoded.dictionary.cast(pa.large_string()).to_pylist()
        renamed = pa.array(map(rename, distinct), pa.large_string())
        return renamed.dictionary_encode().take(encoded.indices)

    def refuse(self, wrong: pa.Array, problem: str, remedy: str) -> None:
        """Raise for the first cell where `wrong` is true."""
        if len(rows := pc.indices_nonzero(wrong)):
            row = rows[0].as_py()
            raise CellError(
                f"column {self.name!r} has {excerpt(self.values[row].as_py())} in data row "
                f"{self.start + row + 1}, {problem}",
                remedy,
            )

    def _refuse_other_units(self, text: pa.Array, unit: str, remedy: str) -> None:
        """A bare number can be an amount of money, but no percent: 0.5 may be 0.5% or 50%."""
        if not unit and not pc.any(pc.match_substring_regex(text, written.UNIT)).as_py():
            return
        own = units.units_of(text)
        wrong = pc.not_equal(own, unit)
        if unit == units.PERCENT:
            wrong = pc.and_not(wrong.fill_null(True), matches(text, units.ZERO))
        wrong = pc.and_(wrong, matches(text, written.LIKE_A_NUMBER))
        if unit:
            problem, advice = f"but its numbers are in {unit}", f"write each one with {unit}"
        else:
            problem, advice = "but its numbers have no unit", "write each one bare, on one scale"
        self.refuse(wrong, problem, advice + remedy)


def _present(text: pa.Array) -> pa.Array:
    """The text trimmed, and null where it marks a missing number or date."""
    text = pc.utf8_trim_whitespace(text)
    return _null_where(pc.is_in(text, _no_value()), text)


@cache
def _no_value() -> pa.Array:
    return pa.array(written.NO_VALUE)


def _null_where(condition: pa.Array, values: pa.Array) -> pa.Array:
    return pc.if_else(condition, pa.scalar(None, values.type), values)
