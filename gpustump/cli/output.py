"""The files that commands write."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from gpustump.cli.extras import pa, pc, pcsv
from gpustump.cli.tables.notation import NUMBER, matches

_LIKE_A_FORMULA = r"^\s*[-+=@]."
_NEEDS_QUOTES = '[,"\r\n]'


def check_destination(path: Path | None, *inputs: Path) -> None:
    """Refuse, before any work is done, a path that cannot be written or that is an input."""
    if path is None:
        return
    if not path.parent.is_dir():
        raise ValueError(f"cannot write {path}: there is no folder {path.parent}")
    if path.exists() and not path.is_file():
        raise ValueError(f"cannot write {path}: it is a folder or a device, not a file")
    if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
        raise ValueError(f"writing {path} would overwrite an input; choose another name")


def write_csv_rows(file: BinaryIO, columns: Sequence[pa.Array]) -> None:
    """Write these columns as lines of UTF-8 CSV, in which no cell is a spreadsheet formula."""
    columns = [_inert(column) if column.type == pa.large_string() else column for column in columns]
    text = (column for column in columns if column.type == pa.large_string())
    # Arrow quotes either all text or none, and most tables read better with none.
    quoted = any(pc.any(pc.match_substring_regex(cells, _NEEDS_QUOTES)).as_py() for cells in text)
    options = pcsv.WriteOptions(include_header=False, quoting_style="needed" if quoted else "none")
    lines = pa.BufferOutputStream()
    pcsv.write_csv(pa.table(columns, [""] * len(columns)), lines, options)
    file.write(lines.getvalue())


def _inert(text: pa.Array) -> pa.Array:
    """A spreadsheet takes a cell that starts with an apostrophe for text."""
    formula = pc.match_substring_regex(text, "(?s)" + _LIKE_A_FORMULA)
    if not pc.any(formula).as_py():
        return text
    formula = pc.and_not(formula, matches(text, "|".join(NUMBER.values())))
    return pc.if_else(formula, pc.utf8_replace_slice(text, 0, 0, "'"), text)
