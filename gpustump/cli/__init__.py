"""The `gpustump` command. Each subcommand is the `run` function of the module with its name."""

import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from gpustump.cli.arguments import build_parser, with_flags
from gpustump.cli.signals import cleaning_up_on_signals
from gpustump.messages import printable

_USER_ERRORS = (ImportError, MemoryError, OSError, RuntimeError, ValueError)
_INTERRUPTED, _PIPE_CLOSED = 130, 141  # What shells report for SIGINT and SIGPIPE.


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status."""
    options = build_parser().parse_args(argv)
    if argv is None:
        # The process is ours. Searching the libraries' objects for cycles, as they are imported
        # and again at exit, would take a fifth of a short command.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with cleaning_up_on_signals(), warnings.catch_warnings():
            _show_each_warning_once()
            import_module(f"gpustump.cli.{options.command}").run(options)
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
