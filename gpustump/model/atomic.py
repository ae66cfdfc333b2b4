"""Writing a file so that a reader sees all of the old one or all of the new."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A draft that takes the file's place if the block succeeds, and is removed if it fails."""
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is a folder or a device; give the path of a file")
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
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        if draft.exists():
            draft.unlink()
