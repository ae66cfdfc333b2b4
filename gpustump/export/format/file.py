"""A fitted estimator as data, and its way into and out of a file or a pickle."""

import hashlib
import json
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpustump.atomic import replacing
from gpustump.export.format.models import ESTIMATORS, read_model, write_model
from gpustump.export.format.values import read_value, require, write_parameter, write_value
from gpustump.export.migrations.upgrades import upgrade_file, upgrade_pickled_model
from gpustump.inputs.labels import MAX_CLASSES

VERSION = 3
MAX_FILE_BYTES = 2**29

_FORMAT = "gpustump model"
# Data of the wrong type or shape fails in one of these ways as it is taken apart.
_MALFORMED = (
    ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError, zlib.error
)  # fmt: skip


class Saved(NamedTuple):
    """All that an estimator is."""

    estimator: str
    parameters: Mapping[str, Any]
    backend: str
    model: Any
    notes: Mapping[str, Any]  # plain JSON data, which the program that fitted it may read again


def write_saved(path: Path, saved: Saved) -> None:
    """Write the file, or raise and leave it as it was."""
    content = {
        "estimator": saved.estimator,
        "parameters": {name: write_parameter(x) for name, x in saved.parameters.items()},
        "backend": saved.backend,
        "classes": write_value(saved.model.classes),
        "notes": saved.notes,
    }
    write_file(path, content | write_model(saved.model))


def read_saved(path: Path, build: Callable[[Saved], Any]) -> Any:
    """What `build` makes of a file. Any fault, in the file or found by `build`, is a ValueError."""
    content = read_file(path)
    try:
        with np.errstate(all="raise", under="ignore"):
            return build(_read_content(upgrade_file(content)))
    except _MALFORMED as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} does not hold a valid gpustump model: {fault}") from error


def _read_content(content: Mapping[str, Any]) -> Saved:
    estimator, backend = content["estimator"], content["backend"]
    require(estimator in ESTIMATORS, "its estimator is unknown")
    require(isinstance(backend, str), "backend is not a name")
    parameters = {name: read_value(stored) for name, stored in content["parameters"].items()}
    classes = read_value(content["classes"])
    if estimator == "AdditiveRegressor":
        require(classes is None, "a regressor has classes")
    else:
        listed = isinstance(classes, np.ndarray) and 2 <= len(classes) <= MAX_CLASSES
        are_distinct = listed and len(set(classes.tolist())) == len(classes)
        require(are_distinct, "classes is not a set of labels")
    model = read_model(estimator, content, classes)
    require(isinstance(content["notes"], dict), "notes is not an object")
    return Saved(estimator, parameters, backend, model, content["notes"])


def pack_model(model: Any) -> dict[str, Any]:
    """A model for a pickle. That can hold labels of types that a file cannot, so they stay."""
    return {"version": VERSION, "classes": model.classes, **write_model(model)}


def unpack_model(estimator: str, packed: Any) -> Any:
    """The model that `pack_model` was given."""
    if isinstance(packed, dict) and packed["version"] > VERSION:
        raise ValueError("the pickle was written by a newer gpustump; upgrade gpustump")
    packed = upgrade_pickled_model(packed)
    return read_model(estimator, packed, packed["classes"])


def write_file(path: Path, content: dict[str, Any]) -> None:
    """Replace the file in one step, so that a reader sees all of the old model or of the new."""
    body = _canonical(content)
    head = _canonical({"format": _FORMAT, "version": VERSION, "sha256": _checksum(body)})
    data = head.removesuffix(b"}") + b',"content":' + body + b"}\n"
    _check_size(len(data), "the model")
    with replacing(path) as file:
        file.write(data)


def read_file(path: Path) -> Any:
    """The content of a file that is whole, unchanged, and of a version that this release reads."""
    _check_size(path.stat().st_size, str(path))
    with path.open("rb") as file:
        data = file.read(MAX_FILE_BYTES)  # A pipe has no size to check.
    try:
        document = json.loads(data)
        is_ours = isinstance(document, dict) and document.get("format") == _FORMAT
        checksum = _checksum(_canonical(document.get("content"))) if is_ours else None
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{path} is not a gpustump model, or is cut short or damaged: not valid JSON ({error})"
        ) from None
    if not is_ours:
        raise ValueError(f"{path} is not a gpustump model; load reads the files that save writes")
    version = document.get("version")
    if type(version) is int and version > VERSION:
        raise ValueError(
            f"{path} has format version {version}, which is newer than the version {VERSION} that "
            "this gpustump reads; upgrade gpustump"
        )
    if type(version) is not int or version < 1 or document.get("sha256") != checksum:
        raise ValueError(
            f"{path} was edited or damaged after it was saved: its version or checksum is wrong; "
            "restore the file, or save the model again"
        )
    return document.get("content")


def _canonical(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":"), sort_keys=True, allow_nan=False).encode()


def _checksum(body: bytes) -> str:
    return hashlib.sha256(body).hexdigest()


def _check_size(n_bytes: int, what: str) -> None:
    if n_bytes > MAX_FILE_BYTES:
        raise ValueError(
            f"{what} is too large: it takes {n_bytes:,} bytes, and the limit for a model file is "
            f"{MAX_FILE_BYTES:,}. Fewer bins, features or splits make a smaller model"
        )
