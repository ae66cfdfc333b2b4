"""Cleaning up before a signal ends the process."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_ENDING = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def cleaning_up_on_signals() -> Iterator[None]:
    """On SIGTERM or SIGHUP, unwind the block so that it removes its files, and only then die."""
    received: int | None = None

    def unwind(number: int, _frame: object) -> None:
        nonlocal received
        if received is None:  # A second signal must not interrupt the cleaning.
            received = number
            raise SystemExit(128 + number)

    # A signal that is ignored, as under nohup, or that has a handler, is left as it is.
    handled = [number for number in _ENDING if signal.getsignal(number) == signal.SIG_DFL]
    if threading.current_thread() is not threading.main_thread():
        handled = []
    for number in handled:
        signal.signal(number, unwind)
    try:
        yield
    finally:
        for number in handled:
            signal.signal(number, signal.SIG_DFL)
        if received is not None:
            signal.raise_signal(received)
