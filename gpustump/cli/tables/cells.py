"""Converting a column's cells to numbers or labels, or naming the cell that is none."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property

from gpustump.cli.extras import pa, pc
from gpustump.cli.tables import notation as written
from gpustump.cli.tables.notation import Notation, matches, split_unit, unit_spellings, usual_unit
from gpustump.cli.terminal import excerpt
from gpustump.inputs.categories import Vocabulary, is_blank, number_in, tidy
from gpustump.inputs.columns import MISSING_MARKS

_SAMPLE_ROWS = 4096
_MOST_WORDS_SUGGESTED = 3


@dataclass(frozen=True)
class Cells:
    """A column, or a stretch of one, as the file has it. Only text needs converting.

    A method's `remedy` is added to the advice for a cell that is unlike the others.
    """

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

    def without(self, words: Collection[str]) -> Cells:
        """The column with these words missing. One that is a number also stands for its value."""
        numbers = [float(number) for word in words if (number := number_in(word)) is not None]
        if words and self.is_text:
            spellings = [*words, *map(str, numbers)]  # pandas writes -999 as -999.0.
            is_missing = pc.is_in(pc.utf8_trim_whitespace(self.values), pa.array(spellings))
        elif numbers and not pa.types.is_temporal(self.values.type):
            is_missing = pc.is_in(as_floats(self.values), pa.array(numbers))
        else:
            return self
        return replace(self, values=_null_where(is_missing, self.values))

    def usual_unit(self) -> str:
        """The unit that most cells have, or ""."""
        return usual_unit(self.sample) if self.is_text else ""

    def numbers(self, notation: Notation, remedy: str = "", unit: str = "") -> pa.Array:
        """The cells as numbers, with true as 1 and false as 0. In percent, 8.9% is 8.9."""
        if pa.types.is_temporal(self.values.type):
            self.refuse(self.values.is_valid(), "which is not a number", f"correct it{remedy}")
        if not self.is_text:
            if unit:
                self._without_unit(_present(self.values.cast(pa.string())), unit, remedy)
            return self.values
        point_is_safe = notation.decimal == "point" or not (
            notation.decimal or notation.points_may_group
        )
        if point_is_safe and not unit:  # Most columns need no cleaning at all.
            with suppress(pa.ArrowInvalid):
                return self.values.cast(pa.float64())
        text = self._without_unit(self.present(), unit, remedy) if unit else self.present()
        if point_is_safe:
            with suppress(pa.ArrowInvalid):
                return text.cast(pa.float64())
        if not unit:
            has_symbol = pc.match_substring_regex(text, written.SYMBOL)
            self.refuse(
                pc.and_(has_symbol, matches(text, written.LIKE_A_NUMBER)),
                "but its numbers have no unit",
                f"write each one bare, on one scale{remedy}",
            )
        if notation.decimal is None:
            self._refuse_ambiguous_marks(text, notation.points_may_group)
        return self._parse_numbers(text, notation.decimal or "point", remedy)

    def exact_numbers(self, notation: Notation, remedy: str = "") -> pa.Array:
        """Numbers that serve as labels: integers where they are whole, with no digit lost."""
        if self.is_text:
            with suppress(pa.ArrowInvalid):
                return _present(self.values).cast(pa.int64())
        numbers = self.numbers(notation, remedy) if self.is_text else self.values
        if pa.types.is_floating(numbers.type):
            numbers = as_floats(_null_where(pc.is_nan(numbers), numbers))
        elif not pa.types.is_decimal(numbers.type):
            return numbers
        with suppress(pa.ArrowInvalid):
            return numbers.cast(pa.int64())
        return as_floats(numbers)

    def labels(self, rename: Callable[[str], str | None]) -> pa.Array:
        """The cells as categories. `rename` is called once for each distinct cell."""
        encoded = self.values.dictionary_encode()
        distinct = encoded.dictionary.cast(pa.large_string()).to_pylist()
        renamed = pa.array(map(rename, distinct), pa.large_string())
        return renamed.dictionary_encode().take(encoded.indices)

    def places_in(
        self, vocabulary: Vocabulary, labels: pa.Array, problem: str, remedy: str
    ) -> pa.Array:
        """The place of each of these cells' `labels`. One that is not listed is an error."""
        distinct = labels.dictionary.to_pylist()
        places = pa.array(map(vocabulary.find, distinct), pa.int32())
        is_unlisted = pc.and_not(places.is_null(), pa.array(map(is_blank, distinct), pa.bool_()))
        self.refuse(is_unlisted.take(labels.indices), problem, remedy)
        return places.take(labels.indices)

    def refuse(self, wrong: pa.Array, problem: str, remedy: str) -> None:
        """Raise for the first cell where `wrong` is true."""
        if len(rows := pc.indices_nonzero(wrong)):
            row = rows[0].as_py()
            raise CellError(
                f"column {self.name!r} has {excerpt(self.values[row].as_py())} in data row "
                f"{self.start + row + 1}, {problem}",
                remedy,
            )

    def refuse_strays(self, wrong: pa.Array, problem: str, remedy: str) -> None:
        """The same for cells that may stand for no value. If they are few, the advice lists all."""
        if not pc.any(wrong).as_py():
            return
        if wrong.true_count == len(wrong):  # Then the column is of another kind.
            self.refuse(wrong, problem, f"correct it{remedy}")
        strays = self.values.filter(wrong).unique().cast(pa.string())
        words = pc.utf8_trim_whitespace(strays[: _MOST_WORDS_SUGGESTED + 1]).to_pylist()
        listed = shlex.join(words)
        if len(words) > _MOST_WORDS_SUGGESTED or len(listed) > 60:
            listed = "WORD..."
        advice = f"give --missing {listed} to read such cells as missing, or correct it"
        self.refuse(wrong, problem, advice + remedy)

    def _without_unit(self, text: pa.Array, unit: str, remedy: str) -> pa.Array:
        """The bare numbers. A number in another unit is an error."""
        bare, own = split_unit(text)
        differs = pc.and_not(own.is_valid(), pc.is_in(own, unit_spellings(unit)))
        self.refuse(
            pc.and_not(differs, matches(text, written.ZERO)),
            f"but its numbers are in {unit}",
            f"write each one with {unit}, or list the cell in --missing{remedy}",
        )
        return bare

    def _refuse_ambiguous_marks(self, text: pa.Array, points_may_group: bool) -> None:
        """1,234 may be over a thousand or just over 1, and in some files so may 1.234."""
        has_mark = pc.match_substring_regex(text, "[,.]" if points_may_group else ",")
        ambiguous = pc.and_(has_mark, matches(text, written.NUMBER["comma"]))
        if not points_may_group:
            ambiguous = pc.and_not(ambiguous, matches(self.present(), written.AMOUNT_WITH_POINT))
        self.refuse(ambiguous, "which depends on the decimal mark", "give --decimal point or comma")

    def _parse_numbers(self, text: pa.Array, mark: str, remedy: str) -> pa.Array:
        for word, digit in (("true", "1"), ("false", "0")):
            text = pc.replace_substring_regex(text, f"^(?i:{word})$", digit)
        problem = "which is not a number" + (" with a decimal comma" if mark == "comma" else "")
        self.refuse_strays(pc.invert(matches(text, written.NUMBER[mark])), problem, remedy)
        grouping = "," if mark == "point" else r"\."
        text = pc.replace_substring_regex(text, f"{grouping}|{written.GROUPING_SPACE}", "")
        for theirs, ours in ((",", "."), ("\u2212", "-")):
            text = pc.replace_substring(text, theirs, ours)
        return text.cast(pa.float64())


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
    return None if (label := tidy(label)) in written.MISSING_LABELS else label


def as_floats(numbers: pa.Array) -> pa.Array:
    """The nearest floats. Decimals go by way of text, as Arrow casts 0.70 to 0.7000000000000001."""
    if pa.types.is_decimal(numbers.type):
        numbers = numbers.cast(pa.string())
    return numbers.cast(pa.float64(), safe=False)


def _present(text: pa.Array) -> pa.Array:
    """The text trimmed, and null where it marks a missing number or date."""
    text = pc.utf8_trim_whitespace(text)
    return _null_where(pc.is_in(pc.ascii_lower(text), pa.array(MISSING_MARKS)), text)


def _null_where(condition: pa.Array, values: pa.Array) -> pa.Array:
    return pc.if_else(condition, pa.scalar(None, values.type), values)
