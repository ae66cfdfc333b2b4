"""What kind of value a column holds, judged from its cells."""

from __future__ import annotations

from contextlib import suppress
from typing import Literal, TypeAlias

from gpustump.cli.extras import pa, pc
from gpustump.cli.tables import notation as written
from gpustump.cli.tables.cells import Cells
from gpustump.cli.tables.notation import count

Kind: TypeAlias = Literal["number", "boolean", "date", "duration", "text", "code"]

_MANY_VALUES = 20
_NUMBER_AND_UNIT = r"^[-+]?\d[\d.,]* ?(?P<unit>[^\d\s.,]+)$"


def infer_kind(cells: Cells) -> Kind:
    """The kind of most cells. Converting then names any other, so no typo makes numbers text."""
    if not cells.is_text:
        if pa.types.is_boolean(cells.values.type):
            return "boolean"
        return "date" if pa.types.is_temporal(cells.values.type) else "number"
    sample = cells.sample
    distinct = sample.unique()
    if len(sample) == 0:
        return "text"
    numeric: Kind = "code" if count(distinct, written.CODE) else "number"
    with suppress(pa.ArrowInvalid):  # Most columns are settled here, without the slow patterns.
        distinct.cast(pa.float64())
        return numeric
    if count(distinct, written.BOOLEAN) == len(distinct):
        return "boolean"

    def mostly(pattern: str) -> bool:
        # Counting distinct cells too catches a column that is mostly "unknown".
        by_row = count(sample, pattern) / len(sample)
        return by_row > 0.5 or count(distinct, pattern) / len(distinct) > 0.9

    if mostly(written.LIKE_A_DATE):
        return "date"
    if mostly(written.DURATION) and count(distinct, ".*:.*"):  # "30 days" is a category.
        return "duration"
    if mostly(f"{written.LIKE_A_NUMBER}|{written.NUMBER['point']}"):
        return numeric
    return "number" if _is_measurement(distinct) else "text"


def _is_measurement(distinct: pa.Array) -> bool:
    """Whether these are too many numbers with one unit, such as "9 kg", to be categories."""
    units = pc.struct_field(pc.extract_regex(distinct, _NUMBER_AND_UNIT), "unit")
    return len(distinct) > _MANY_VALUES and units.null_count == 0 and len(units.unique()) == 1
