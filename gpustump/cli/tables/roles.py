"""What the options of `fit` or `compare` say about each column of the table."""

from __future__ import annotations

from argparse import Namespace
from collections import Counter

from gpustump.cli.extras import pa
from gpustump.cli.options import pair_count
from gpustump.cli.tables import notation as written
from gpustump.cli.tables.cells import FileColumn, plain_label
from gpustump.cli.tables.files import TableFile
from gpustump.cli.tables.kinds import Kind, infer_kind
from gpustump.cli.terminal import listing
from gpustump.inputs.categories import tidy


class Roles:
    """Columns are given by their positions in the file.

    Attributes
    ----------
    target, weight, exposure
        The columns that are read but are not features. The last two may be None.
    features
        The other columns that have a name and were not dropped.
    levels
        Each ordered column's categories, from low to high.
    special_codes
        Each column's special values. Those under None are for every column of numbers.
    directions
        +1 or -1 for each monotonic column.
    pairs
        The pairs that --interactions lists.
    meant_as_numbers
        The columns that are neither IDs nor codes, whatever they look like.
    """

    def __init__(self, file: TableFile, options: Namespace) -> None:
        self._header = header = file.header
        if not file.has_header and not options.target.removeprefix("column").isdecimal():
            raise ValueError(
                f"no row of {options.table} names the target {options.target!r}; if the file has "
                f"no header, give the target's column number, from 1 to {len(header.names)}"
            )
        others = self._find_non_features(options)
        self.target = others["target"]
        self.weight, self.exposure = others.get("weight"), others.get("exposure")
        left_out = {*others.values(), *header.find_all(options.drop, "--drop")}
        rest = [position for position in range(len(header.names)) if position not in left_out]
        self.unnamed = [f"column {position + 1}" for position in rest if not header.names[position]]
        self.features = [position for position in rest if header.names[position]]
        for position in self.features:
            header.position(header.names[position])  # Raises if the name is not its alone.
        self.to_read = [*dict.fromkeys(others.values()), *self.features]

        self.categorical = header.find_all(options.categorical, "--categorical")
        self._numeric = header.find_all(options.numeric, "--numeric")
        self.levels = self._find_levels(options)
        self.special_codes = self._find_special_codes(options)
        self.pairs = self._find_pairs(options)
        rising = self._find_features(options.increasing, "--increasing")
        falling = self._find_features(options.decreasing, "--decreasing")
        self._refuse_both("--categorical", self.categorical, "--numeric", self._numeric)
        self._refuse_both("--ordered", list(self.levels), "--numeric", self._numeric)
        self._refuse_both("--increasing", rising, "--decreasing", falling)
        self.directions = dict.fromkeys(rising, 1) | dict.fromkeys(falling, -1)
        self.meant_as_numbers = {*self._numeric, *self.directions, *self.special_codes}

    def kind(self, position: int, cells: FileColumn) -> Kind:
        """The kind that a column is read as. An ordered one is first read as any categories."""
        if position in self._numeric or position in (self.weight, self.exposure):
            return "number"
        kind = infer_kind(cells)
        is_categorical = position in self.categorical or position in self.levels
        if is_categorical and not (kind == "number" and _are_plain_numbers(cells)):
            return "code" if kind == "code" else "text"
        return kind

    def _find_non_features(self, options: Namespace) -> dict[str, int]:
        found = {
            role: self._header.find(getattr(options, role), f"--{role}")
            for role in ("target", "weight", "exposure")
            if getattr(options, role) is not None
        }
        for role in ("weight", "exposure"):
            if found.get(role) == found["target"]:
                raise ValueError(f"--{role} and --target name the same column")
        return found

    def _find_feature(self, column: str, option: str) -> int:
        return self._as_feature(self._header.find(column, option), option)

    def _find_features(self, columns: list[str], option: str) -> list[int]:
        return [self._as_feature(p, option) for p in self._header.find_all(columns, option)]

    def _as_feature(self, position: int, option: str) -> int:
        if position not in self.features:
            raise ValueError(
                f"{option} names {self._header.names[position]!r}, which is not a feature: it is "
                "dropped, or is the target, the weight or the exposure"
            )
        return position

    def _find_levels(self, options: Namespace) -> dict[int, list[str]]:
        levels: dict[int, list[str]] = {}
        for column, listed in options.ordered:
            position = self._find_feature(column, "--ordered")
            if position in levels:
                raise ValueError(f"--ordered names {column!r} twice; give it one list")
            levels[position] = list(map(tidy, listed))
            [(commonest, times)] = Counter(levels[position]).most_common(1)
            if times > 1:
                raise ValueError(f"--ordered lists {commonest!r} twice for {column!r}; keep one")
        return levels

    def _find_special_codes(self, options: Namespace) -> dict[int | None, list[float]]:
        special_codes: dict[int | None, list[float]] = {}
        for column, codes in options.special:
            position = None if column is None else self._find_feature(column, "--special")
            special_codes.setdefault(position, []).extend(codes)
        return special_codes

    def _find_pairs(self, options: Namespace) -> list[tuple[int, int]]:
        words = options.interactions or []
        if pair_count(words) is not None:
            return []
        pairs = []
        for word in words:
            for pair in word.split(",") if word.count(":") > 1 else [word]:
                if pair.count(":") != 1:
                    raise ValueError(
                        f"--interactions must be one number, or pairs such as age:income, not "
                        f"{pair!r}; give a column whose name has a colon by its number"
                    )
                first, second = (self._find_feature(c, "--interactions") for c in pair.split(":"))
                pairs.append((first, second))
        return pairs

    def _refuse_both(self, option: str, named: list[int], other: str, others: list[int]) -> None:
        if both := [self._header.names[position] for position in named if position in others]:
            raise ValueError(f"{listing(both)} cannot be both {option} and {other}")


def _are_plain_numbers(cells: FileColumn) -> bool:
    """Whether every cell is a short plain number, which is then the same label as 1 or as 1.0."""
    if not cells.is_text:
        return True
    labels = {plain_label(cell) for cell in cells.values.unique().drop_null().to_pylist()} - {None}
    return written.count(pa.array(labels), r"-?(0|[1-9]\d{0,14})(\.0)?") == len(labels)
