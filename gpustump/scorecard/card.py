"""The whole model as a table that a person can score a row with."""

import os
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

import narwhals.stable.v2 as nw

from gpustump.atomic import replacing
from gpustump.model.additive import AdditiveModel
from gpustump.scorecard.lines import Lines, Row, lines_of
from gpustump.scorecard.monitoring import NewRows, observe, with_cut_bins_divided
from gpustump.scorecard.points import Points, check_whole, find_good, in_points
from gpustump.scorecard.printing import Scale, as_html, as_text
from gpustump.scorecard.spreadsheet import as_csv, spellings

_ALWAYS = "label", "feature", "condition", "count", "event_rate", "score", "standard_error"
_VALUES = "low", "high", "categories"
_OF_PAIRS = "feature_2", "low_2", "high_2", "categories_2"
_MONITORED = (
    "share", "new_count", "new_exposure", "new_share", "new_event_rate", "predicted",
    "psi", "iv", "new_iv",
)  # fmt: skip
_FOR_NUMBERS = {"event_rate": "mean_outcome", "new_event_rate": "new_mean_outcome"}


class Scorecard(Sequence[Row]):
    """A sequence of rows: for each class, the base and then the terms, most important first.

    It prints as a table, shows in a notebook, and converts with `to_frame` and `to_csv`.
    """

    def __init__(
        self,
        model: AdditiveModel,
        points: Any = None,
        good: Any = None,
        whole: bool = False,
        new_rows: NewRows | None = None,
    ) -> None:
        sign = find_good(model, good).sign
        check_whole(points, whole)
        if points is None:
            good = None
        else:
            model, points = in_points(model, points, good, whole), Points.read(points)
            good = model.labels[sign > 0] if model.n_outputs == 1 else None
        link, given = model.link, (model.exposure_name, model.fitted_with.offset)
        self._scale = Scale(
            model.labels, link.name, link.scale, points, good, whole, *given, abridges_columns=True
        )
        observed = None
        if new_rows is not None:
            model, observed = with_cut_bins_divided(model, new_rows), observe(model, new_rows)
        self._terms = [
            lines
            for output in range(model.n_outputs)
            for lines in lines_of(model, output, observed)
        ]
        schema = model.features.schema
        self._spellings = {
            schema.name(feature): spellings(categories.labels)
            for feature, categories in schema.categories.items()
        }

    def __getstate__(self) -> dict[str, Any]:
        """Plain data, so that a pickle names no class but this one."""
        points = self._scale.points
        return {
            "scale": vars(self._scale) | {"points": points and tuple(points)},
            "terms": [vars(lines) for lines in self._terms],
            "spellings": self._spellings,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        points = state["scale"]["points"]
        self._scale = Scale(**state["scale"] | {"points": points and Points(*points)})
        self._terms = [Lines(**fields) for fields in state["terms"]]
        self._spellings = state["spellings"]

    @cached_property
    def _starts(self) -> list[int]:
        """Where each term's lines start, and then how many there are in all."""
        return [0, *accumulate(map(len, self._terms))]

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Row]:
        return chain.from_iterable(self._terms)

    def __getitem__(self, index: Any) -> Any:
        place = range(len(self))[index]
        if isinstance(place, range):
            return [self[own] for own in place]
        term = bisect_right(self._starts, place) - 1
        return self._terms[term][place - self._starts[term]]

    def __repr__(self) -> str:
        return as_text(self._scale, self._terms)

    def _repr_html_(self) -> str:
        return as_html(self._scale, self._terms)

    def to_frame(self, library: str = "pandas") -> Any:
        """The rows as a "pandas", "polars" or "pyarrow" table, with categories as lists of text.

        `with_scorecard` makes a model of such a table, once it has been edited.
        """
        frame = nw.from_dict(self._columns(), backend=library)  # type: ignore[arg-type]
        # If none is known, the library cannot tell that the column is one of numbers.
        return frame.with_columns(nw.col("standard_error").cast(nw.Float64)).to_native()

    def to_csv(self, path: str | os.PathLike[str] | None = None) -> str | None:
        """Write the same table for a spreadsheet, or with no path return its text.

        No cell is a formula. The file is replaced in one step.
        """
        text = as_csv(self._columns())
        if path is None:
            return text
        with replacing(Path(path)) as file:
            # Without the mark of UTF-8, Excel would misread other letters than English ones.
            file.write(text.encode("ascii" if text.isascii() else "utf-8-sig"))
        return None

    def _columns(self) -> dict[str, list[Any]]:
        firsts = [lines[0] for lines in self._terms]

        def is_filled(name: str) -> bool:
            return any(getattr(row, name) is not None for row in firsts)

        names = [*_ALWAYS, *filter(is_filled, ["factor", "exposure"]), *_VALUES]
        names += _OF_PAIRS if is_filled("feature_2") else ()
        names += filter(is_filled, _MONITORED)
        columns: dict[str, list[Any]] = {name: [] for name in names}
        for lines in self._terms:
            own, empty = lines.columns(), [None] * len(lines)
            for name, values in columns.items():
                values += own.get(name, empty)
        for suffix in ("", "_2") if "feature_2" in columns else ("",):
            both = columns[f"feature{suffix}"], columns[f"categories{suffix}"]
            columns[f"categories{suffix}"] = list(map(self._spelled, *both))
        if (points := self._scale.points) is not None:
            scale = {f"points_{name}": value for name, value in points._asdict().items()}
            if self._scale.good is not None:
                scale["good"] = self._scale.good
            columns |= {name: [value] * len(self) for name, value in scale.items()}
        if self._scale.classes:
            return columns
        return {_FOR_NUMBERS.get(name, name): values for name, values in columns.items()}

    def _spelled(self, feature: Any, labels: tuple[Any, ...] | None) -> list[str] | None:
        """A column of lists has one type, and features differ in the type of their labels."""
        if labels is None:
            return None
        own = self._spellings.get(feature, {})
        return [own.get(label, str(label)) for label in labels]
