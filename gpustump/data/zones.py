"""Whether times have a time zone. Those without one cannot be compared with local times."""

import datetime
from collections.abc import Iterable
from typing import Literal, TypeAlias

Zone: TypeAlias = Literal["none", "utc", "local"]
Zones: TypeAlias = frozenset[Zone]

_UTC_NAMES = frozenset(
    {"utc", "uct", "gmt", "gmt0", "gmt+0", "gmt-0", "greenwich", "universal", "zulu", "z"}
    | {"+00", "+0000", "+00:00", "-00:00", "utc+00:00", "tzutc()"}
)


def zone_named(name: str) -> Zone:
    """The kind of a data frame's time zone."""
    return "utc" if name.lower().removeprefix("etc/") in _UTC_NAMES else "local"


def zones_of(moments: Iterable[object]) -> Zones:
    """The kinds of time zone among these dates and times."""
    return frozenset(_zone_of(getattr(moment, "tzinfo", None)) for moment in moments)


def _zone_of(zone: datetime.tzinfo | None) -> Zone:
    if zone is None:
        return "none"
    # Given no date, a zone tells its offset only if that is the same all year.
    return "utc" if zone.utcoffset(None) == datetime.timedelta(0) else "local"


def refuse_mixed_zones(zones: Zones, name: str | int) -> None:
    """Raise if a training column has both local times and times with no zone."""
    if "local" in zones and "none" in zones:
        raise ValueError(
            f"column {name!r} has times with a time zone and times without one; give them all "
            "their zone, or list it in categorical_features"
        )
