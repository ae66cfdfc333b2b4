"""The progress bar of a fit."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any


def progress_bar(is_shown: bool, **options: Any) -> AbstractContextManager[Any]:
    """A context that gives a tqdm bar with these options, or None if none is to be shown."""
    if not is_shown:
        return nullcontext()
    from tqdm.auto import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # tqdm's monitoring thread would outlive the fit.

    return Bar(miniters=1, **options)
