"""Refitting a model's own card: its lines, and those of them whose scores are to be held."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, compress
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from gpustump.inputs.arrays import Flags, Floats
from gpustump.inputs.partition import Inputs
from gpustump.messages import warn
from gpustump.model.additive import AdditiveModel
from gpustump.model.term import FEWEST_ROWS, Term
from gpustump.scorecard.divisions import (
    Division,
    add_up,
    divisions_of,
    largest_line,
    line_of_each_bin,
    pick,
)
from gpustump.scorecard.editing import bins_of_line
from gpustump.scorecard.lines import Row, lines_of
from gpustump.scorecard.reasons import find_terms
from gpustump.scorecard.reference import about_largest
from gpustump.scorecard.refit import DOUBT, refit
from gpustump.scorecard.rows import Reading, read_rows
from gpustump.scorecard.solver import Fitted

# A term with more lines is doubted less in proportion, or each would follow its few rows' noise.
_FEW_LINES = 32


@dataclass(frozen=True, eq=False)
class _Fixed:
    """Which of a model's scores are fixed."""

    base: Flags  # (outputs,)
    terms: dict[int, Flags]  # by the term's number, in the shape of its scores

    @classmethod
    def of_lines(cls, model: AdditiveModel, lines: Sequence[Row]) -> "_Fixed":
        """The scores of the values that these lines hold. A line of a pair fixes all of it."""
        schema, terms = model.features.schema, model.numbered_terms
        fixed = cls(
            np.zeros(model.n_outputs, bool),
            {number: np.zeros(term.scores.shape, bool) for number, term in terms.items()},
        )
        number_of = {frozenset(map(schema.name, term.features)): n for n, term in terms.items()}
        for line in lines:
            output = model.output_labels.index(line.label) if model.n_outputs > 1 else 0
            names = [name for name in (line.feature, line.feature_2) if name is not None]
            number = number_of.get(frozenset(names))
            if line.feature is None:
                fixed.base[output] = True
            elif number is not None:  # An edit may have made all of a term's scores 0.
                term = terms[number]
                bins = ... if term.is_pair else bins_of_line(model.features, term, line)
                fixed.terms[number][..., output][bins] = True
        return fixed

    def equals(self, other: "_Fixed") -> bool:
        """Whether both hold the same scores."""
        same = (np.array_equal(flags, other.terms[n]) for n, flags in self.terms.items())
        return np.array_equal(self.base, other.base) and all(same)


def refit_card(
    model: AdditiveModel,
    inputs: Inputs,
    reading: Reading,
    given: Any,
    directions: Mapping[int, int],
) -> AdditiveModel:
    """The model with the same lines, and the scores that `given` leaves free fitted to the rows."""
    fixed = _read_fixed(model, given)
    if model.link.name == "softmax":  # Only the differences between the classes count.
        for flags in (fixed.base, *fixed.terms.values()):
            flags |= flags.any(axis=-1, keepdims=True)
    # A pair that was free would undo whatever is fixed in one of its columns.
    for number, term in model.numbered_terms.items():
        if term.is_pair and any(np.any(fixed.terms.get(f, False)) for f in term.features):
            fixed.terms[number][...] = True

    rows = read_rows(model, inputs, reading, model.terms)
    card = [
        _as_fitted(model, term, fixed.terms[number], fixed.base, directions)
        for number, term in model.numbered_terms.items()
    ]
    n_lines = np.array([len(np.unique(term.owners)) for term in card])
    doubts = DOUBT * np.minimum(_FEW_LINES / n_lines, 1)
    fixed_base = np.where(fixed.base, model.intercept, np.nan)
    return refit(model.in_card_order(), card, rows, directions, doubts, fixed_base)


def _read_fixed(model: AdditiveModel, given: Any) -> _Fixed:
    """The user's `fixed`, which is a mask, a list of lines, or a list of features and pairs."""
    items: list[Any]
    if given is None or np.isscalar(given):
        items = [] if given is None else [given]
    else:
        items = list(np.asarray(given) if hasattr(given, "__array__") else given)
    if items and all(isinstance(item, Row) for item in items):
        return _Fixed.of_lines(model, items)
    if not any(isinstance(item, bool | np.bool_) for item in items):
        if len(items) > 2 and all(np.isscalar(item) and item in (0, 1) for item in items):
            raise ValueError("fixed is only 0s and 1s; give a mask as True and False")
        fixed = _Fixed.of_lines(model, [])
        for number in fixed.terms.keys() & (find_terms(model, items, "fixed") or ()):
            fixed.terms[number][...] = True
        return fixed
    if any(isinstance(item, str | tuple | list) for item in items):
        raise TypeError("fixed has both flags and names; give a list of features, or a mask")
    # A frame's library may compare an empty cell to a missing value, which is not true.
    mask = np.array([item is True or item is np.True_ for item in items])
    # A pandas frame that has been sorted keeps each line's place on the card as its index.
    index = given.index if nw.dependencies.is_pandas_series(given) else np.arange(len(mask))
    is_sorted_card = set(index) == set(range(len(mask)))
    return _read_mask(model, mask, mask[np.argsort(index)] if is_sorted_card else mask)


def _read_mask(model: AdditiveModel, mask: Flags, in_card_order: Flags) -> _Fixed:
    """A mask is over the model's card, or else over the edited table that the model was made from.

    Those differ if the edit has made two lines score alike, or has changed the lines' order.
    """
    of_table = None
    if len(model.edited_lines) == len(mask):
        of_table = _Fixed.of_lines(model, list(compress(model.edited_lines, mask)))
    for card in _cards(model):
        if len(card) == len(mask):
            lines = list(compress(card, in_card_order))
            fixed = _Fixed.of_lines(model, lines)
            if of_table is not None and not fixed.equals(of_table):
                warn(
                    "the edited table lists its lines in another order than this estimator's "
                    "scorecard(), and fixed is read as a mask of the latter; it holds "
                    f"{[line.condition for line in lines[:5]]}{' and more' * (len(lines) > 5)}"
                )
            return fixed
    if of_table is None:
        raise ValueError(
            f"fixed is a mask of {len(mask):,} values, and the scorecard has "
            f"{len(next(_cards(model))):,} rows with its base; make the mask from this "
            "estimator's scorecard().to_frame()"
        )
    return of_table


def _cards(model: AdditiveModel) -> Iterator[list[Row]]:
    """The lines of the model's card, and of its rating table, which also lists what had no rows."""
    for own in (model, about_largest(model)):
        terms = (lines for output in range(own.n_outputs) for lines in lines_of(own, output, None))
        yield list(chain.from_iterable(terms))


def _as_fitted(
    model: AdditiveModel,
    term: Term,
    fixed_bins: Flags,
    is_base_fixed: Flags,
    directions: Mapping[int, int],
) -> Fitted:
    """The term, in cells that are fine enough for every output's own lines."""
    schema = model.features.schema
    divisions = divisions_of(schema, term)
    sizes = add_up(term.sizes, divisions).ravel()
    direction = 0 if term.is_pair else directions.get(term.features[0], 0)

    def by_cell(by_bin: NDArray[Any]) -> NDArray[Any]:
        return pick(by_bin, divisions).flatten()

    outputs = []
    for output in range(model.n_outputs):
        line_of_bin = line_of_each_bin(schema, term, output)
        lines, scores = by_cell(line_of_bin), by_cell(term.scores[..., output])
        is_fixed = np.isin(lines, line_of_bin[fixed_bins[..., output]])
        is_fixed |= not scores.any()  # This class's card lacks the term.
        if not term.is_pair:
            _forget_chance(scores, is_fixed, sizes, divisions[0])

        # If every other line could follow a fixed one, nothing would be fixed. So the largest is
        # held too, as the base level of a rating table is. A fixed base needs such levels.
        is_held = lines == largest_line(schema, term, output)
        is_base_level = not scores[is_held].any()
        if np.array_equal(is_fixed, is_held) and not is_base_level:
            is_held = lines == np.bincount(lines, sizes * ~is_held).argmax()  # the next largest
        if is_fixed.any() or (is_base_level and is_base_fixed[output]):
            if direction:
                _keep_in_order(scores, is_fixed, int(is_held.argmax()), divisions[0], direction)
            is_fixed |= is_held

        _, first_cells, places = np.unique(lines, return_index=True, return_inverse=True)
        outputs.append((scores, first_cells[places], is_fixed))
    return Fitted(divisions, *map(np.array, zip(*outputs, strict=True)))


def _forget_chance(scores: Floats, is_fixed: Flags, sizes: Floats, division: Division) -> None:
    """Give the average to each free line of a few rows that is for missing or special values."""
    is_chance = (sizes > 0) & (sizes < min(FEWEST_ROWS, sizes.max())) & ~is_fixed
    is_chance[: division.n_ordinary] = False
    scores[is_chance] = np.average(scores, weights=sizes * ~is_chance)


def _keep_in_order(
    scores: Floats, is_fixed: Flags, held: int, division: Division, direction: int
) -> None:
    """Move the score of the line that is held, as far as fixed lines and a constraint demand."""
    end = division.n_ordinary
    if held < end and not is_fixed[held]:
        rising = direction * scores
        low = rising[:held][is_fixed[:held]].max(initial=-np.inf)
        high = rising[held:end][is_fixed[held:end]].min(initial=np.inf)
        scores[held] = direction * np.clip(rising[held], low, high)
