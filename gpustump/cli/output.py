"""The files that commands write."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from gpustump.cli.extras import pa, pc, pcsv
from gpustump.cli.tables.notation import NUMBER, matches

_LIKE_A_FORMULA = r"^\s*[-+=@]."
_NEEDS_QUOTES = '[,"\r\n]'


def check_destination(path: Path | None, *inputs: Path | None) -> None:
    """Refuse, before any work is done, a path that cannot be written or that is an input."""
    if path is None:
        return
    if not path.parent.is_dir():
        raise ValueError(f"cannot write {path}: there is no folder {path.parent}")
    if path.exists() and not path.is_file():
        raise ValueError(f"cannot write {path}: it is a folder or a device, not a file")
    existing = [source for source in inputs if source is not None and source.exists()]
    if path.exists() and any(path.samefile(source) for source in existing):
        raise ValueError(f"writing {path} would overwrite an input; choose another name")


def check_destinations(paths: Sequence[Path | None], *inputs: Path | None) -> None:
    """The same for several paths, which must also differ from each other."""
    seen = set()
    for path in filter(None, paths):
        check_destination(path, *inputs)
        if path.resolve() in seen:
            raise ValueError(f"two options would both write {path}; give each its own file")
        seen.add(path.resolve())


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
