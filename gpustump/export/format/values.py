"""Arrays, labels and parameters in JSON.

Only the types listed here are ever built, so a file cannot name code to run.
"""

import base64
import datetime
import math
import re
import zlib
from collections.abc import Callable, Collection, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
from numpy.typing import ArrayLike, NDArray

BYTE, INTEGER, FLOAT = np.dtype("u1"), np.dtype("<i8"), np.dtype("<f8")

_LONGEST_LIST = 1024
_MOST_BYTES = 2**31  # of one array once unpacked
_MOST_PACKING = 300  # `write_numbers` packs even an array of zeros only 230 times smaller.


def require(holds: object, fault: str) -> None:
    """Refuse a file that breaks a rule of the format."""
    if not holds:
        raise ValueError(fault)


def write_numbers(values: ArrayLike, dtype: np.dtype[Any]) -> list[Any] | str:
    """The values in row-major order. The reader knows their type and shape."""
    array = np.asarray(values, dtype).ravel()
    if len(array) <= _LONGEST_LIST and np.isfinite(array).all():
        return array.tolist()
    return base64.b64encode(zlib.compress(array.data, 1)).decode()


def read_numbers(
    record: Mapping[str, Any],
    key: str,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    low: float = -np.finfo(float).max,
    high: float = np.finfo(float).max,
) -> NDArray[Any]:
    """`record[key]` as an array of this shape, with every value from `low` to `high`."""
    stored, size = record[key], math.prod(map(int, shape))
    require(0 <= size * dtype.itemsize <= _MOST_BYTES, f"{key} is too large")
    if isinstance(stored, str):
        packed = base64.b64decode(stored, validate=True)
        require(size * dtype.itemsize <= _MOST_PACKING * len(packed), f"{key} is too large")
        # Unpacking stops just past the size expected, however much more the bytes hold.
        unpacked = zlib.decompressobj().decompress(packed, size * dtype.itemsize + 1)
        array = np.frombuffer(unpacked, dtype, len(unpacked) // dtype.itemsize).copy()
        require(len(unpacked) == array.nbytes, f"{key} ends within a number")
    else:
        kinds = {int, float} if dtype == FLOAT else {int}
        require(set(map(type, stored)) <= kinds, f"{key} is not a list of {dtype} numbers")
        array = np.array(stored, dtype)
    require(array.shape == (size,), f"{key} does not have the {size:,} numbers expected")
    require(((low <= array) & (array <= high)).all(), f"{key} has a value out of range")
    return array.reshape(shape)


def read_count(record: Mapping[str, Any], key: str, low: int, high: int) -> int:
    """`record[key]`, a whole number from `low` to `high`."""
    value = record[key]
    require(type(value) is int and low <= value <= high, f"{key} is out of range")
    return value


_PLAIN = (type(None), bool, int, str)
_DTYPES = re.compile(r"[<>|]([biuf][1248]|[US]\d{1,7}|O|[Mm]8\[\d*[a-zA-Z]+\])|T")
_MOST_ARRAY_BYTES = 2**28
_TWISTER_WORDS = 624


def write_value(value: Any) -> Any:
    """The value as JSON data. A subclass of a known type is refused, as it would not come back."""
    kind: type = np.generic if isinstance(value, np.generic) else type(value)
    if kind in _PLAIN or (kind is float and math.isfinite(value)):
        return value
    if kind not in _CODECS:
        raise _unstorable(value)
    return {_CODECS[kind].name: _CODECS[kind].write(value)}


def write_parameter(value: Any) -> Any:
    """As `write_value`, but another library's container or time counts as what it acts as."""
    return write_value(_plain(value))


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if type(value) in (list, tuple, set, frozenset):
        return type(value)(map(_plain, value))
    if type(value) is np.ndarray and value.ndim > 1:
        return list(map(_plain, value))
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        return datetime.datetime.fromisoformat(value.isoformat())  # A named zone has no ISO form.
    if isinstance(value, datetime.datetime | datetime.timedelta) and hasattr(value, "to_numpy"):
        return value.to_numpy()
    if type(value) not in _CODECS and isinstance(value, Collection) and not isinstance(value, str):
        return list(map(_plain, value))
    return value


def read_value(stored: Any) -> Any:
    """The value that `write_value` was given."""
    if not isinstance(stored, dict | list):
        return stored
    require(isinstance(stored, dict) and len(stored) == 1, "a value does not name its type")
    ((name, held),) = dict(stored).items()
    require(name in _READERS, f"a value has the unknown type {name[:40]!r}")
    return _READERS[name](held)


def _unstorable(value: Any) -> TypeError:
    return TypeError(
        f"a model file cannot hold {value!r}, of type {type(value).__name__}; fit with text or "
        "numbers in its place, or use pickle"
    )


def _write_all(values: Collection[Any]) -> list[Any]:
    return [write_value(value) for value in values]


def _read_all(stored: list[Any]) -> list[Any]:
    return [read_value(value) for value in stored]


def _write_array(array: NDArray[Any]) -> list[Any]:
    dtype = "T" if array.dtype.kind == "T" else array.dtype.str
    if array.ndim != 1 or not _DTYPES.fullmatch(dtype):
        raise _unstorable(array)
    ticks_or_values = array.astype(np.int64) if array.dtype.kind in "Mm" else array
    return [dtype, _write_all(ticks_or_values.tolist())]


def _read_array(stored: list[Any]) -> NDArray[Any]:
    name, values = stored
    require(_DTYPES.fullmatch(name), "an array has an unknown type")
    dtype = np.dtype(name)
    require(dtype.itemsize * len(values) <= _MOST_ARRAY_BYTES, "an array is too large")
    if dtype.kind == "O":
        return np.fromiter(_read_all(values), object)
    array = np.array(_read_all(values), dtype)
    require(array.ndim == 1, "an array is not flat")
    return array


def _write_clock(value: datetime.datetime | datetime.time) -> str:
    if not isinstance(value.tzinfo, datetime.timezone | None):  # A named zone has no ISO form.
        raise _unstorable(value)
    return value.isoformat()


def _write_random_state(random: np.random.RandomState) -> list[Any]:
    state: Any = random.get_state(legacy=False)
    if state["bit_generator"] != "MT19937":
        raise _unstorable(random)
    twister = state["state"]
    return [twister["key"].tolist(), twister["pos"], state["has_gauss"], state["gauss"]]


def _read_random_state(stored: list[Any]) -> np.random.RandomState:
    key, position, has_gauss, gauss = stored
    # NumPy checks neither, and would read beyond the key.
    require(len(key) == _TWISTER_WORDS >= position >= 0, "a random state is out of range")
    random = np.random.RandomState(0)
    random.set_state(("MT19937", np.array(key, np.uint32), position, has_gauss, gauss))
    return random


class _Codec(NamedTuple):
    name: str
    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


def _collection(kind: type, order: Callable[[Any], Any] = list) -> _Codec:
    return _Codec(kind.__name__, lambda x: order(_write_all(x)), lambda x: kind(_read_all(x)))


def _in_any_process(stored: list[Any]) -> list[Any]:
    """A set's own order changes with the hash seed, and equal models should give equal files."""
    return sorted(stored, key=repr)


_CODECS: dict[type, _Codec] = {
    float: _Codec("float", repr, float),
    complex: _Codec("complex", repr, complex),
    bytes: _Codec("bytes", bytes.hex, bytes.fromhex),
    Decimal: _Codec("decimal", str, Decimal),
    Fraction: _Codec("fraction", lambda x: [x.numerator, x.denominator], lambda x: Fraction(*x)),
    UUID: _Codec("uuid", str, UUID),
    datetime.date: _Codec("date", datetime.date.isoformat, datetime.date.fromisoformat),
    datetime.time: _Codec("time", _write_clock, datetime.time.fromisoformat),
    datetime.datetime: _Codec("datetime", _write_clock, datetime.datetime.fromisoformat),
    datetime.timedelta: _Codec(
        "timedelta", lambda x: [x.days, x.seconds, x.microseconds], lambda x: datetime.timedelta(*x)
    ),
    range: _Codec("range", lambda x: [x.start, x.stop, x.step], lambda x: range(*x)),
    list: _collection(list),
    tuple: _collection(tuple),
    set: _collection(set, _in_any_process),
    frozenset: _collection(frozenset, _in_any_process),
    dict: _Codec(
        "dict", lambda x: list(map(_write_all, x.items())), lambda x: dict(map(_read_all, x))
    ),
    np.ndarray: _Codec("array", _write_array, _read_array),
    np.generic: _Codec(
        "scalar", lambda x: _write_array(np.array([x])), lambda x: _read_array(x)[0]
    ),
    np.random.RandomState: _Codec("random_state", _write_random_state, _read_random_state),
}
_READERS = {codec.name: codec.read for codec in _CODECS.values()}
