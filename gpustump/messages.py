"""Warnings that point at the user's own line, and the user's text made safe to print."""

import inspect
import os
import sys
import warnings
from pathlib import Path

_PACKAGE = f"{Path(__file__).parent}{os.sep}"


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Python shows a warning once per line, so one blamed on this package would show once ever."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    # In a Dask worker, Dask's `warn` also reaches the client. Anywhere else it is Python's.
    send = getattr(sys.modules.get("distributed"), "warn", warnings.warn)
    send(message, category, stacklevel=level)


def printable(text: object) -> str:
    """The text on one line, with control characters spelled out."""
    line = str(text)
    if line.isprintable():
        return line
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in line)
