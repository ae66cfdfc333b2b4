"""The `gpustump` command."""

import atexit
import gc
import io
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from gpustump.cli.arguments import build_parser, with_flags
from gpustump.cli.options import Options
from gpustump.messages import printable

_USER_ERRORS = (ImportError, MemoryError, OSError, RuntimeError, ValueError)
_INTERRUPTED, _PIPE_CLOSED = 130, 141  # What shells report for SIGINT and SIGPIPE.
_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status."""
    options = build_parser().parse_args(argv, Options())
    if argv is None:
        # The process is ours. Searching the libraries' objects for cycles, as they are imported
        # and again at exit, would take a fifth of a short command.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _cleaning_up_on_signals(), warnings.catch_warnings():
            _show_each_warning_once()
            _run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes again as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except KeyboardInterrupt:
        return _INTERRUPTED
    except _USER_ERRORS as error:
        _report("error", _describe(error))
        return 1
    return 0


def _run(options: Options) -> None:
    """Each command is imported only now, so that `--help` does not wait for scikit-learn."""
    if options.command == "fit":
        from gpustump.cli.fit import run
    elif options.command == "predict":
        from gpustump.cli.predict import run
    elif options.command == "explain":
        from gpustump.cli.explain import run
    elif options.command == "report":
        from gpustump.cli.report import run
    else:
        from gpustump.cli.compare import run
    run(options)


@contextmanager
def _cleaning_up_on_signals() -> Iterator[None]:
    """On SIGTERM or SIGHUP, unwind the block so that it removes its files, and only then die."""
    received: int | None = None

    def unwind(number: int, _frame: object) -> None:
        nonlocal received
        if received is None:  # A second signal must not interrupt the cleaning.
            received = number
            raise SystemExit(128 + number)

    # A signal that is ignored, as under nohup, or that has a handler, is left as it is.
    handled = [number for number in _ENDING_SIGNALS if signal.getsignal(number) == signal.SIG_DFL]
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


def _show_each_warning_once() -> None:
    shown = set()

    def show(message: Warning | str, *details: object, **more_details: object) -> None:
        # Each batch of rows reports its own count of a column's unseen categories.
        subject, _, _ = str(message).partition(" that training did not in ")
        if subject not in shown:
            shown.add(subject)
            _report("warning", str(message))

    warnings.simplefilter("always", UserWarning)
    warnings.showwarning = show


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return f"out of memory. {error}" if isinstance(error, MemoryError) else str(error)


def _report(level: str, message: str) -> None:
    line = printable(" ".join(with_flags(message).splitlines()))
    print(f"gpustump: {level}: {line}", file=sys.stderr)
