"""What the options of `fit` or `compare` say about each column of the table."""

from collections import Counter

from gpustump.cli.options import NamedList, Options, SpecialCodes
from gpustump.cli.tables.cells import Cells
from gpustump.cli.tables.files import TableFile
from gpustump.cli.tables.kinds import Kind, are_plain_numbers, infer_kind
from gpustump.cli.terminal import listing
from gpustump.inputs.categories import tidy


class Roles:
    """The options' columns, found in the file and checked against each other.

    Attributes
    ----------
    target, weight, exposure
        The positions of the columns that are read but are not features. The last two may be None.
    features
        The position of each other column that has a name and was not dropped, by name.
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

    def __init__(self, file: TableFile, target: str, options: Options) -> None:
        self._header = header = file.header
        if not file.has_header and not target.removeprefix("column").isdecimal():
            raise ValueError(
                f"no row of {file.path} names the target {target!r}; if the file has "
                f"no header, give the target's column number, from 1 to {len(header.names)}"
            )
        self.target = header.find(target, "--target")
        self.weight = self._find_other(options.weight, "--weight")
        self.exposure = self._find_other(options.exposure, "--exposure")
        others = [p for p in (self.target, self.weight, self.exposure) if p is not None]
        left_out = {*others, *header.find_all(options.drop, "--drop")}
        rest = {p: name for p, name in enumerate(header.names) if p not in left_out}
        self.unnamed = [f"column {position + 1}" for position, name in rest.items() if not name]
        # Finding a name raises if two columns have it.
        self.features = {name: header.find(name, "") for name in rest.values() if name}
        self.to_read = list(dict.fromkeys([*others, *self.features.values()]))

        self.categorical = self._find_names(options.categorical, "--categorical")
        self._numeric = self._find_names(options.numeric, "--numeric")
        self.levels = self._find_levels(options.ordered)
        self.special_codes = self._find_special_codes(options.special)
        self.pairs = self._find_pairs(options.listed_pairs())
        rising = self._find_features(options.increasing, "--increasing")
        falling = self._find_features(options.decreasing, "--decreasing")
        _refuse_both("--categorical", self.categorical, "--numeric", self._numeric)
        _refuse_both("--ordered", list(self.levels), "--numeric", self._numeric)
        _refuse_both("--increasing", rising, "--decreasing", falling)
        self.directions = dict.fromkeys(rising, 1) | dict.fromkeys(falling, -1)
        self.meant_as_numbers = {*self._numeric, *self.directions, *self.special_codes}

    def kind(self, position: int, cells: Cells) -> Kind:
        """The kind that a column is read as. An ordered one is first read as any categories."""
        if cells.name in self._numeric or position in (self.weight, self.exposure):
            return "number"
        kind = infer_kind(cells)
        is_categorical = cells.name in self.categorical or cells.name in self.levels
        if is_categorical and not (kind == "number" and are_plain_numbers(cells)):
            return "code" if kind == "code" else "text"
        return kind

    def _find_other(self, column: str | None, option: str) -> int | None:
        position = None if column is None else self._header.find(column, option)
        if position == self.target:
            raise ValueError(f"{option} and --target name the same column")
        return position

    def _find_names(self, columns: list[str], option: str) -> list[str]:
        return [self._header.names[p] for p in self._header.find_all(columns, option)]

    def _find_features(self, columns: list[str], option: str) -> list[str]:
        return [self._as_feature(name, option) for name in self._find_names(columns, option)]

    def _find_feature(self, column: str, option: str) -> str:
        return self._as_feature(self._header.names[self._header.find(column, option)], option)

    def _as_feature(self, name: str, option: str) -> str:
        if name not in self.features:
            raise ValueError(
                f"{option} names {name!r}, which is not a feature: it is dropped, or is the "
                "target, the weight or the exposure"
            )
        return name

    def _find_levels(self, ordered: list[NamedList]) -> dict[str, list[str]]:
        levels: dict[str, list[str]] = {}
        for column, listed in ordered:
            name = self._find_feature(column, "--ordered")
            if name in levels:
                raise ValueError(f"--ordered names {column!r} twice; give it one list")
            levels[name] = list(map(tidy, listed))
            [(commonest, times)] = Counter(levels[name]).most_common(1)
            if times > 1:
                raise ValueError(f"--ordered lists {commonest!r} twice for {column!r}; keep one")
        return levels

    def _find_special_codes(self, special: list[SpecialCodes]) -> dict[str | None, list[float]]:
        special_codes: dict[str | None, list[float]] = {}
        for column, codes in special:
            name = None if column is None else self._find_feature(column, "--special")
            special_codes.setdefault(name, []).extend(codes)
        return special_codes

    def _find_pairs(self, listed: list[str]) -> list[tuple[str, str]]:
        pairs = []
        for pair in listed:
            if pair.count(":") != 1:
                raise ValueError(
                    f"--interactions must be one number, or pairs such as age:income, not "
                    f"{pair!r}; give a column whose name has a colon by its number"
                )
            first, second = (self._find_feature(c, "--interactions") for c in pair.split(":"))
            pairs.append((first, second))
        return pairs


def _refuse_both(option: str, names: list[str], other: str, other_names: list[str]) -> None:
    if both := [name for name in names if name in other_names]:
        raise ValueError(f"{listing(both)} cannot be both {option} and {other}")
