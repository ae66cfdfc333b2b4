"""One column as the user gave it: numbers, dates or labels."""

import datetime
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import compress, count
from numbers import Integral, Real
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpustump.inputs.arrays import Array, to_host

Zone: TypeAlias = Literal["none", "utc", "local"]
Zones: TypeAlias = frozenset[Zone]

Unit: TypeAlias = Literal["number", "date", "duration"]
Label: TypeAlias = str | int | float | bool

EXACT_INTEGERS = 2**53
"""float64 holds every integer up to this size."""

PLAIN_NUMBERS = frozenset({float, int, bool, type(None)})
"""The types of cell that NumPy reads as floats, with None as NaN."""

MISSING_MARKS = frozenset(
    {"", "?", "-", ".", "na", "<na>", "n/a", "#n/a", "nan", "nat", "null", "none", "\\n"}
)
"""What people and programs write for a missing number or date, in lower case. MySQL's is \\N."""

_UTC_NAMES = frozenset(
    {"utc", "uct", "gmt", "gmt0", "gmt+0", "gmt-0", "greenwich", "universal", "zulu", "z"}
    | {"+00", "+0000", "+00:00", "-00:00", "utc+00:00", "tzutc()"}
)

_NUMBER_TYPES = (Real, Decimal, np.bool_)
_TICKS_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9, "ps": 10**12, "fs": 10**15}
_ADDRESS_SLOTS = 1 << 16
_PROBED_ROWS = 512

_TIME = r"[T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d(:?\d\d)?)?"
_DATE = re.compile(rf"\d{{4}}-\d\d-\d\d({_TIME})?", re.ASCII)
_MONTH = re.compile(r"(19|20)\d\d-\d\d", re.ASCII)


@dataclass(frozen=True, eq=False)
class Labelled:
    """Each row is `labels[code]`, or missing where its code is -1."""

    codes: NDArray[np.integer[Any]]
    labels: Sequence[Any]
    declared: bool = False  # Its type says that it is categorical.
    ordered: bool = False  # and that `labels` are in rising order

    def relabel(self, labels: Sequence[Hashable]) -> "Labelled":
        """The column with these labels in place of its own. They may repeat, or be missing."""
        merged = factorize(labels)
        if len(merged.labels) == len(labels):
            return replace(self, labels=labels)
        return replace(self, codes=np.append(merged.codes, -1)[self.codes], labels=merged.labels)


@dataclass(frozen=True, eq=False)
class Numbers:
    """NaN is missing. Dates are seconds since 1970 in UTC, and durations are seconds."""

    values: Array
    unit: Unit = "number"
    exact: Labelled | None = None  # the cells as given, if `values` may have rounded integers
    zones: Zones = frozenset()  # of the dates, before they were converted to UTC


Column: TypeAlias = Numbers | Labelled


def from_array(values: NDArray[Any]) -> Column:
    """Read a one-dimensional NumPy array of any type."""
    if values.dtype.kind in "biuf":
        return Numbers(values)
    if values.dtype.kind in "Mm":
        return _seconds(values)
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported; pass the real and imaginary parts apart")
    if values.dtype != object:
        return settle(factorize(values.tolist()))
    if set(map(type, values[:16])) <= PLAIN_NUMBERS and set(map(type, values)) <= PLAIN_NUMBERS:
        floats = values.astype(np.float64)
        if not may_be_rounded(floats):
            return Numbers(floats)
    return settle(factorize_objects(values))


def settle(column: Labelled) -> Column:
    """The column as numbers if its labels are all numbers, all dates or all durations."""
    unit = common_unit(column.labels) if column.labels else "number"
    if unit is None:
        return column
    values = _measure(column.labels, unit)
    exact = column if unit == "number" and may_be_rounded(values) else None
    zones = zones_of(column.labels if unit == "date" else ())
    return Numbers(np.append(values, np.nan)[column.codes], unit, exact, zones)


def as_labelled(column: Column) -> Labelled:
    """The column with plain Python labels, which are the same from every library.

    Each distinct value of a numeric column is a label.
    """
    if isinstance(column, Labelled):
        if set(map(type, column.labels)) <= {str}:
            return column
        return column.relabel([_plain_label(label) for label in column.labels])
    if column.exact is not None:
        return as_labelled(column.exact)
    values = to_host(column.values)
    distinct = np.unique(values[values == values])
    codes = np.where(values == values, distinct.searchsorted(values), -1)
    labels = distinct.tolist()
    return Labelled(codes, labels).relabel([_plain_measure(x, column.unit) for x in labels])


def factorize(values: Sequence[Hashable]) -> Labelled:
    """Number the distinct values in order of appearance."""
    code_of: dict[Hashable, int] = defaultdict(count().__next__)
    try:
        codes = np.fromiter(map(code_of.__getitem__, values), np.intp, len(values))
    except TypeError as error:
        raise TypeError(
            f"every cell of the argument must be a string, a number, a date or missing ({error})"
        ) from None
    labels = list(code_of)
    present = [type(label) is str or not is_missing(label) for label in labels]
    if all(present):
        return Labelled(codes, labels)
    renumbered = np.where(present, np.cumsum(present) - 1, -1)
    return Labelled(renumbered.take(codes), list(compress(labels, present)))


def factorize_objects(objects: NDArray[np.object_]) -> Labelled:
    """`factorize` in no set order, with one Python step per object rather than per row.

    The rows of a text column often point to a few shared strings, so comparing addresses
    finds most of the repeats.
    """
    if len(objects) < _PROBED_ROWS or len(set(map(id, objects[:_PROBED_ROWS]))) > _PROBED_ROWS / 2:
        return factorize(objects.tolist())
    addresses = np.frombuffer(objects.tobytes(), np.intp)
    rows = np.arange(len(objects))
    slots = (addresses >> 4) & (_ADDRESS_SLOTS - 1)
    row_of_slot = np.empty(_ADDRESS_SLOTS, np.intp)
    row_of_slot[slots] = rows
    same_rows = row_of_slot.take(slots)
    np.copyto(same_rows, rows, where=addresses.take(same_rows) != addresses)
    originals = np.flatnonzero(same_rows == rows)
    found = factorize(objects[originals].tolist())
    codes = np.empty(len(objects), np.intp)
    codes[originals] = found.codes
    return replace(found, codes=codes.take(same_rows))


def zone_named(name: str) -> Zone:
    """The kind of a data frame's time zone."""
    return "utc" if name.lower().removeprefix("etc/") in _UTC_NAMES else "local"


def zones_of(moments: Iterable[object]) -> Zones:
    """The kinds of time zone among these dates and times."""
    return frozenset(_zone_of(getattr(moment, "tzinfo", None)) for moment in moments)


def refuse_mixed_zones(zones: Zones, name: str | int) -> None:
    """Raise if a training column has both local times and times with no zone."""
    if "local" in zones and "none" in zones:
        raise ValueError(
            f"column {name!r} has times with a time zone and times without one; give them all "
            "their zone, or list it in categorical_features"
        )


def is_missing(value: object) -> bool:
    """Whether this is None, a NaN, a NaT or pandas' NA."""
    equals_itself: object = value == value
    return value is None or (equals_itself is not True and equals_itself is not np.True_)


def is_number(value: object) -> bool:
    """Whether this is a real number of any type. NumPy counts its durations as integers."""
    return isinstance(value, _NUMBER_TYPES) and not isinstance(value, np.timedelta64)


def unit_of(value: object) -> Unit | None:
    """What a cell measures, or None for text and other labels. A time of day is a duration."""
    if isinstance(value, str):
        return None
    if is_number(value):
        return "number"
    if isinstance(value, datetime.date | np.datetime64) or hasattr(value, "start_time"):
        return "date"
    is_span = isinstance(value, datetime.timedelta | datetime.time | np.timedelta64)
    return "duration" if is_span else None


def common_unit(labels: Sequence[object]) -> Unit | None:
    """What all of these measure, if there are some and they agree."""
    unit = unit_of(labels[0]) if labels else None
    return unit if unit and all(unit_of(label) == unit for label in labels) else None


def may_be_rounded(floats: NDArray[Any]) -> bool:
    """Whether some of these are so large that they may be rounded integers."""
    return bool((np.abs(floats) >= EXACT_INTEGERS).any())


def zones_in(column: Column) -> Zones:
    """The kinds of time zone among the column's dates, if it has any."""
    if isinstance(column, Labelled):
        return zones_of(label for label in column.labels if unit_of(label) == "date")
    return frozenset() if not column.zones or np.isnan(column.values).all() else column.zones


def is_missing_mark(label: object) -> bool:
    """Whether this is text such as "n/a"."""
    return _text_of(label).lower() in MISSING_MARKS


def read_date(label: object) -> object | None:
    """The date that a label is or spells, if any. A month stands for its first day."""
    if isinstance(label, str) and "-" not in label:  # the quick answer for most text
        return None
    if not isinstance(label, str | bytes):
        return label if unit_of(label) == "date" else None
    text = _text_of(label)
    if _MONTH.fullmatch(text):
        text += "-01"
    if not _DATE.fullmatch(text):
        return None
    try:
        return datetime.datetime.fromisoformat(text)
    except ValueError:
        return None


def names_a_day(label: object) -> bool:
    """Whether this is a date, and more than a month: "2011-12" could also be a season or a code."""
    return read_date(label) is not None and not _MONTH.fullmatch(_text_of(label))


def with_dates_read(column: Labelled) -> Labelled:
    """The column with dates in place of their text, and marks such as "n/a" made missing."""
    labels = [
        None if is_missing_mark(label) else read_date(label) or label for label in column.labels
    ]
    return column.relabel(labels)


def _zone_of(zone: datetime.tzinfo | None) -> Zone:
    if zone is None:
        return "none"
    # Given no date, a zone tells its offset only if that is the same all year.
    return "utc" if zone.utcoffset(None) == datetime.timedelta(0) else "local"


def _plain_label(label: Any) -> Label:
    if (unit := unit_of(label)) is not None:
        return _plain_measure(label if unit == "number" else _measure([label], unit)[0], unit)
    if isinstance(label, bytes):
        return label.decode(errors="backslashreplace")
    # An enumeration that is also text prints as its name, where every library stores its value.
    return str.__str__(label) if isinstance(label, str) else str(label)


def _plain_measure(value: Any, unit: Unit) -> Label:
    if unit == "date":
        return str(np.datetime_as_string(np.datetime64(round(value * 1e6), "us"), "auto"))
    if unit == "duration":
        return f"{value:.15g} s"
    if isinstance(value, bool | np.bool_):
        return bool(value)
    return int(value) if isinstance(value, Integral) or float(value).is_integer() else float(value)


def _measure(cells: Sequence[Any], unit: Unit) -> NDArray[np.float64]:
    if unit == "number":
        return np.array(cells, np.float64)
    convert = _datetime64 if unit == "date" else _timedelta64
    scalars = [convert(cell) for cell in cells]
    # Each unit is converted apart, because the finest would overflow on a distant date.
    by_unit = factorize([scalar.dtype for scalar in scalars])
    seconds = np.empty(len(scalars))
    for code, dtype in enumerate(by_unit.labels):
        chosen = by_unit.codes == code
        seconds[chosen] = _seconds(np.array(list(compress(scalars, chosen)), dtype)).values
    return seconds


def _datetime64(moment: Any) -> np.datetime64:
    moment = getattr(moment, "start_time", moment)  # of a pandas Period
    if hasattr(moment, "to_numpy"):  # NumPy alone would drop pandas' nanoseconds.
        return moment.to_numpy()
    if getattr(moment, "tzinfo", None) is not None:
        moment = moment.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.datetime64(moment)


def _timedelta64(span: Any) -> np.timedelta64:
    if isinstance(span, datetime.time):
        span = datetime.datetime.combine(datetime.date.min, span, None) - datetime.datetime.min
    return span.to_numpy() if hasattr(span, "to_numpy") else np.timedelta64(span)


def _seconds(values: NDArray[Any]) -> Numbers:
    """The same instant gives the same float in every unit."""
    kind = values.dtype.kind
    tick, _ = np.datetime_data(values.dtype)
    if tick not in _TICKS_PER_SECOND:
        tick = "s"
    per_second = _TICKS_PER_SECOND.get(tick, 1)
    whole, rest = np.divmod(values.astype(f"{kind}8[{tick}]").view(np.int64), per_second)
    seconds = np.where(np.isnat(values), np.nan, whole + rest / per_second)
    if kind == "m":
        return Numbers(seconds, "duration")
    return Numbers(seconds, "date", zones=frozenset(["none"]))


def _text_of(label: object) -> str:
    return (label.decode("latin-1") if isinstance(label, bytes) else str(label)).strip()
