"""Arrays of numbers in JSON: a short one as a list, and any other as compressed bytes."""

import base64
import math
import zlib
from collections.abc import Mapping
from typing import Any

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
