"""The file around a model: its version, checksum and size limit, and writing it atomically."""

import hashlib
import json
import os
import secrets
import shutil
from pathlib import Path
from typing import Any

VERSION = 1
MAX_FILE_BYTES = 2**29

_FORMAT = "gpustump model"


def write_file(path: Path, content: dict[str, Any]) -> None:
    """Replace the file in one step, so that a reader sees all of the old model or of the new."""
    body = _canonical(content)
    head = _canonical({"format": _FORMAT, "version": VERSION, "sha256": _checksum(body)})
    data = head.removesuffix(b"}") + b',"content":' + body + b"}\n"
    _check_size(len(data), "the model")
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is a folder or a device; give the path of a file")
    target = path.resolve()  # A link is kept, and its target replaced.
    draft = target.with_name(f".gpustump-{secrets.token_hex(8)}")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        if draft.exists():
            draft.unlink()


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
    if version != VERSION or document.get("sha256") != checksum:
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
