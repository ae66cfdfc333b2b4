"""The file around a model: its version, checksum and size limit."""

import hashlib
import json
from pathlib import Path
from typing import Any

from gpustump.atomic import replacing

VERSION = 3
MAX_FILE_BYTES = 2**29

_FORMAT = "gpustump model"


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
