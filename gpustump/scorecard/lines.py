"""The lines of a scorecard."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from itertools import takewhile
from typing import Any

import numpy as np

from gpustump.inputs.arrays import Floats, Integers
from gpustump.model.additive import AdditiveModel
from gpustump.model.term import FEWEST_ROWS, Term
from gpustump.scorecard.divisions import Division, add_up, divisions_of, pick, root_mean_square
from gpustump.scorecard.monitoring import Observed, information_value, stability_index


@dataclass(frozen=True, repr=False)
class Row:
    """One line of a scorecard.

    Attributes
    ----------
    label
        The class that `event_rate` and `score` are about. None for a model of numbers.
    feature : str, int or None
        The column's name, else its index. None for the base, which every row gets.
    condition : str
        The values that get this score, in words.
    count : float
        The training rows with those values, counted by sample weight.
    event_rate : float
        The share of them that have the class `label`, or their mean outcome, which for a model of
        rates is for each unit of exposure. NaN if there are none, or fewer than five in a line of
        a pair or of a regressor.
    score : float
        What those values add to the score, or to the points on a scorecard of points.
    low, high : float or None
        The exact range, `low < x <= high`; dates and durations are in seconds. A special value is
        both, and belongs to no other line.
    categories : tuple or None
        All the categories, however few `condition` lists. Empty for the line of the rare ones,
        which applies to every category that has no other line.
    feature_2, low_2, high_2, categories_2
        The same for the second feature of a pair.
    factor : float or None
        With a log link, what those values multiply the prediction by.
    exposure, new_exposure : float or None
        For a model of rates: the exposure of the training rows, and of any new ones.
    share, new_count, new_share, new_event_rate, predicted : float or None
        Given new rows: the line's share of the training rows; its count, share and event rate
        among the new ones; and the mean of what the model predicts for those.
    psi, iv, new_iv : float or None
        Given new rows: the stability index of the line's whole feature or pair, and its
        information value in training and on the new rows.
    standard_error : float or None
        That of `score`, in the same units, if the model knows it. None for a fixed line, and for a
        base level.
    """

    label: Any
    feature: str | int | None
    condition: str
    count: float
    event_rate: float
    score: float
    low: float | None = None
    high: float | None = None
    categories: tuple[Any, ...] | None = None
    feature_2: str | int | None = None
    low_2: float | None = None
    high_2: float | None = None
    categories_2: tuple[Any, ...] | None = None
    factor: float | None = None
    share: float | None = None
    new_count: float | None = None
    new_share: float | None = None
    new_event_rate: float | None = None
    predicted: float | None = None
    psi: float | None = None
    iv: float | None = None
    new_iv: float | None = None
    exposure: float | None = None
    new_exposure: float | None = None
    standard_error: float | None = None

    @property
    def mean_outcome(self) -> float:
        """`event_rate`, by the name that suits a model of numbers."""
        return self.event_rate

    def __repr__(self) -> str:
        names = [field.name for field in fields(self)]
        always = list(takewhile("feature_2".__ne__, names))
        shown = [name for name in names if name in always or getattr(self, name) is not None]
        return f"Row({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"


@dataclass(frozen=True, eq=False)
class Lines(Sequence[Row]):
    """The lines that one term has for one output. A pair has many, so each is made on demand.

    The base is a term with no features. The fields are plain data, which a pickle holds as it is.
    """

    label: Any
    axes: list[list[dict[str, Any]]]  # for each feature, `Division.describe` of each of its lines
    cells: Integers  # the places in the flattened table of the lines that are listed
    numbers: dict[str, Floats]  # the other fields of `Row`, for those lines
    groups_in_full: list[str]  # the groups of categories that the conditions cut short
    unlisted_codes: list[str]  # the conditions of the special values that have no line

    @classmethod
    def of(
        cls,
        label: Any,
        divisions: Sequence[Division],
        cells: Integers,
        numbers: dict[str, Floats],
    ) -> "Lines":
        """These cells of the table that the divisions make, put into words."""
        axes = [list(map(own.describe, range(own.n_lines))) for own in divisions]
        groups = [own.words.in_full(bins) for own in divisions for bins in own.bins]
        codes = []
        if len(divisions) == 1:
            unlisted = np.delete(np.arange(len(axes[0])), cells).tolist()
            codes = [
                axes[0][line]["condition"] for line in unlisted if divisions[0].is_special(line)
            ]
        return cls(label, axes, cells, numbers, [own for own in groups if own is not None], codes)

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, index: Any) -> Any:
        return Row(**{name: value for name, [value] in self.columns([index]).items()})

    def __iter__(self) -> Iterator[Row]:
        columns = self.columns()
        for values in zip(*columns.values(), strict=True):
            yield Row(**dict(zip(columns, values, strict=True)))

    def columns(self, chosen: Any = slice(None)) -> dict[str, list[Any]]:
        """The chosen lines' values of each field of `Row` that this term has."""
        cells = self.cells[chosen]
        columns = {name: own[chosen].astype(float).tolist() for name, own in self.numbers.items()}
        if "standard_error" in columns:  # A line whose score was not estimated has none.
            columns["standard_error"] = [error or None for error in columns["standard_error"]]
        columns |= {"label": [self.label] * len(cells), "feature": [None] * len(cells)}
        if not self.axes:
            return columns | {"condition": ["base"]}
        conditions = []
        places = np.unravel_index(cells, [len(axis) for axis in self.axes])
        for axis, own, suffix in zip(self.axes, places, ("", "_2"), strict=False):
            described = [axis[place] for place in own.tolist()]
            conditions.append([line["condition"] for line in described])
            for name in ("feature", "low", "high", "categories"):
                columns[name + suffix] = [line.get(name) for line in described]
        return columns | {"condition": list(map(" & ".join, zip(*conditions, strict=True)))}

    def weightiest(self, n: int) -> list[Row]:
        """The n lines that move the training rows' scores most, in the card's order."""
        weights = self.numbers["count"] * np.abs(self.numbers["score"])
        return [self[index] for index in np.sort(np.argsort(-weights, kind="stable")[:n])]


def lines_of(
    model: AdditiveModel, output: int, observed: dict[int, Observed] | None
) -> list[Lines]:
    """One output's base, and then each term that moves it."""
    terms = {Observed.ALL_ROWS: model.features.all_rows(model.intercept)}
    terms |= {number: model.term(number) for number in model.card_terms(output)}
    return [
        _lines_of_term(model, term, output, None if observed is None else observed[number])
        for number, term in terms.items()
    ]


def _lines_of_term(
    model: AdditiveModel, term: Term, output: int, observed: Observed | None
) -> Lines:
    """Lines with no rows that score 0 are left out."""
    term, schema = term.for_outputs([output]), model.features.schema
    divisions = divisions_of(schema, term)

    def by_line(by_cell: Floats) -> Floats:
        return np.ravel(add_up(by_cell, divisions))

    sizes, totals = by_line(term.sizes), by_line(term.totals)
    scores, unit = np.ravel(pick(term.scores, divisions)), model.fitted_with.weight_unit
    numbers = {"count": sizes * unit, "event_rate": _mean(totals, sizes), "score": scores}
    if term.standard_errors is not None:
        errors = root_mean_square(term.standard_errors, term.sizes, divisions)
        numbers["standard_error"] = np.ravel(errors)
    if term.exposures is not None:
        exposures = by_line(term.exposures)
        numbers |= {"exposure": exposures * unit, "event_rate": _mean(totals, exposures)}
    if term.is_pair or model.classes is None:  # Small cells have no mean of their own.
        numbers["event_rate"][sizes < FEWEST_ROWS] = math.nan
    if model.link.name == "log":
        with np.errstate(over="ignore"):
            numbers["factor"] = np.exp(scores)
    is_listed = (sizes > 0) | (scores != 0)

    if observed is not None:
        divisors = new_sizes = by_line(observed.sizes)
        if term.exposures is not None:
            divisors = numbers["new_exposure"] = by_line(observed.exposures)
        numbers["share"] = sizes / sizes.sum()
        numbers["new_count"], numbers["new_share"] = new_sizes, new_sizes / new_sizes.sum()
        numbers["predicted"] = _mean(by_line(observed.predicted[..., output]), divisors)
        of_term = {"psi": stability_index(sizes, new_sizes)}
        if model.classes is not None:
            of_term["iv"] = information_value(sizes, totals)
        if observed.totals is not None:
            new_totals = by_line(observed.totals[..., output])
            numbers["new_event_rate"] = _mean(new_totals, divisors)
            if model.classes is not None:
                of_term["new_iv"] = information_value(new_sizes, new_totals)
        if divisions:
            numbers |= {name: np.full(len(sizes), value) for name, value in of_term.items()}
        is_listed |= new_sizes > 0

    cells = np.flatnonzero(is_listed)
    listed = {name: values[cells] for name, values in numbers.items()}
    return Lines.of(model.output_labels[output], divisions, cells, listed)


def _mean(totals: Floats, sizes: Floats) -> Floats:
    return np.divide(totals, sizes, out=np.full(len(sizes), math.nan), where=sizes > 0)
