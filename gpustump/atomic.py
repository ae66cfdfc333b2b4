"""Writing a file so that a reader sees all of the old one or all of the new."""

import errno
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A draft that takes the file's place if the block succeeds, and is removed if it fails."""
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is a folder or a device; give the path of a file")
    if path.exists() and _is_read_only(path):  # Renaming over it would ask only the folder.
        raise PermissionError(
            errno.EACCES, "the file is read-only; make it writable, or give another path", str(path)
        )
    target = path.resolve()  # A link is kept, and its target replaced.
    draft = target.with_name(f".gpustump-{secrets.token_hex(8)}")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        if error.errno is None:  # A library's own message, such as of damaged input, says more.
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        if draft.exists():
            draft.unlink()


def _is_read_only(path: Path) -> bool:
    """The system lets root write to anything, but a file with no write bit is meant to stay."""
    has_write_bit = path.stat().st_mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH)
    return not has_write_bit or not os.access(path, os.W_OK)
