"""What a saved model remembers of how its training file was written."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from gpustump.cli.terminal import excerpt


@dataclass(frozen=True)
class Notes:
    """The mappings are by column name. A model that was fitted in Python has the defaults."""

    decimal_commas: bool = False
    years_lead: bool = False  # Whether 14/06/16 was in 2014.
    units: dict[str, str] = field(default_factory=dict)  # such as "%", "$" or "kg"
    missing: list[str] = field(default_factory=list)  # the words of --missing
    first_years: dict[str, int] = field(default_factory=dict)  # of columns with two-digit years
    zoned: dict[str, bool] = field(default_factory=dict)  # of columns with dates and times

    def to_json(self) -> dict[str, Any]:
        """The notes that differ from the defaults."""
        return {name: value for name, value in asdict(self).items() if value}

    @classmethod
    def from_json(cls, notes: Mapping[str, Any], path: Path) -> Notes:
        """Check the notes of a model file. Those of other programs are passed over."""
        known = {name: value for name, value in notes.items() if name in _IS_VALID}
        for name, value in known.items():
            if not _IS_VALID[name](value):
                raise ValueError(
                    f"{path} is damaged: its note {name!r} cannot be {excerpt(str(value))}; "
                    "fit the model again"
                )
        return cls(**known)


def _is_flag(value: object) -> bool:
    return isinstance(value, bool)


def _are_flags(value: object) -> bool:
    return isinstance(value, dict) and all(map(_is_flag, value.values()))


def _are_words(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(word, str) for word in value)


def _are_units(value: object) -> bool:
    return isinstance(value, dict) and _are_words(list(value.values()))


def _are_years(value: object) -> bool:
    return isinstance(value, dict) and all(
        isinstance(year, int) and 1000 <= year <= 9900 for year in value.values()
    )


_IS_VALID: dict[str, Callable[[object], bool]] = {
    "decimal_commas": _is_flag,
    "years_lead": _is_flag,
    "units": _are_units,
    "missing": _are_words,
    "first_years": _are_years,
    "zoned": _are_flags,
}
