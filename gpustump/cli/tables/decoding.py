"""Turning a compressed or encoded file into the plain UTF-8 that DuckDB reads."""

from __future__ import annotations

import codecs
import gzip
import io
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from gpustump.cli.extras import pa

_COMPRESSED = (".gz", ".zst")
_UTF_8 = ("utf-8", "utf-8-sig")


@contextmanager
def as_plain_utf8(path: Path, encoding: str) -> Iterator[Path]:
    """The file itself if it will do, else a private copy that lasts as long as the block.

    The copy is whole before any row is read, so a damaged file gives no rows at all.
    """
    if path.suffix.lower() not in _COMPRESSED and codecs.lookup(encoding).name in _UTF_8:
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="gpustump-") as folder:
        copy = Path(folder, "table.txt")
        _write_copy(path, encoding, copy)
        yield copy


def not_encoded_as(encoding: str) -> str:
    """The cause and the remedy, for a file that cannot be decoded."""
    return f"it is not {encoding} text; give its --encoding, such as cp1252, utf-16 or utf-16-le"


def _write_copy(path: Path, encoding: str, copy: Path) -> None:
    try:
        with _open_text(path, encoding) as text, copy.open("w", encoding="utf-8", newline="") as to:
            shutil.copyfileobj(text, to)
    except UnicodeError:
        cause = not_encoded_as(encoding)
        if path.suffix.lower() in _COMPRESSED:
            cause += ", or get it again if it is damaged"
        raise ValueError(f"cannot read {path}: {cause}") from None
    except (OSError, EOFError, zlib.error) as error:
        if isinstance(error, OSError) and error.errno is not None:  # such as a full disk
            raise ValueError(
                f"cannot unpack {path} in {copy.parent.parent}: {error.strerror}; "
                "set TMPDIR to a folder with room for its text"
            ) from None
        raise ValueError(
            f"cannot read {path}: it is damaged or cut short ({error}); get the file again"
        ) from None


def _open_text(path: Path, encoding: str) -> TextIO:
    suffix = path.suffix.lower()
    if suffix == ".gz":
        return gzip.open(path, "rt", encoding=encoding, newline="")
    if suffix == ".zst":
        return io.TextIOWrapper(pa.input_stream(path, "zstd"), encoding, newline="")
    return path.open(encoding=encoding, newline="")
