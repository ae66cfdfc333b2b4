"""Finding the class that an option names."""

from typing import Any

from gpustump.cli.terminal import listing


def find_class(label: str, classes: list[Any], option: str) -> int:
    """The place of the class with this label, else of the one with another spelling of it."""
    if label in classes:
        return classes.index(label)
    alike = [place for place, own in enumerate(classes) if _is_spelling_of(label, own)]
    if len(alike) != 1:
        raise ValueError(f"{option} cannot be {label!r}; give one of {listing(classes)}")
    return alike[0]


def _is_spelling_of(text: str, label: object) -> bool:
    if text.strip().casefold() == str(label).strip().casefold():
        return True
    try:
        return float(text) == label
    except ValueError:
        return False
