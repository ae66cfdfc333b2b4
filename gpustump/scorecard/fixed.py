"""Refitting a model's own card: its lines, and those of them whose scores are to be held."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.binning.edges import bins_within
from gpustump.inputs.arrays import Flags, Floats, Integers, starts_of
from gpustump.inputs.partition import Inputs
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
from gpustump.scorecard.lines import lines_of
from gpustump.scorecard.reasons import find_terms
from gpustump.scorecard.reference import about_largest
from gpustump.scorecard.refit import refit
from gpustump.scorecard.rows import Reading, read_rows
from gpustump.scorecard.solver import Fitted

# A term's scores may be off by their usual size. In a term with more lines than this they may be
# off by less in proportion, or each would follow the noise of its few rows.
_FEW_LINES = 8


def refit_card(
    model: AdditiveModel,
    inputs: Inputs,
    reading: Reading,
    fixed: Any,
    directions: Mapping[int, int],
) -> AdditiveModel:
    """The model with the same lines, and the scores that are not fixed fitted to these rows."""
    is_base_fixed, fixed_bins = _find_fixed(model, fixed)
    if model.link.name == "softmax":  # Only the differences between the classes count.
        for flags in (is_base_fixed, *fixed_bins.values()):
            flags |= flags.any(axis=-1, keepdims=True)
    # A pair that was free would undo whatever is fixed in one of its columns.
    for number, term in model.numbered_terms.items():
        if term.is_pair and any(np.any(fixed_bins.get(f, False)) for f in term.features):
            fixed_bins[number][...] = True

    rows = read_rows(model, inputs, reading, model.terms)
    card = [
        _as_fitted(model, term, fixed_bins[number], is_base_fixed, directions)
        for number, term in model.numbered_terms.items()
    ]
    n_lines = np.array([len(np.unique(term.owners)) for term in card])
    doubts = np.minimum(_FEW_LINES / n_lines, 1)
    fixed_base = np.where(is_base_fixed, model.intercept, np.nan)
    return refit(model.in_card_order(), card, rows, directions, doubts, fixed_base)


def _find_fixed(model: AdditiveModel, fixed: Any) -> tuple[Flags, dict[int, Flags]]:
    """Which outputs' bases are fixed, and for each term which of its scores."""
    is_base_fixed = np.zeros(model.n_outputs, bool)
    terms = model.numbered_terms
    fixed_bins = {number: np.zeros(term.scores.shape, bool) for number, term in terms.items()}
    if (mask := _as_mask(fixed)) is None:
        for listed_term in terms.keys() & (find_terms(model, fixed, "fixed") or ()):
            fixed_bins[listed_term][...] = True
        return is_base_fixed, fixed_bins

    listed = _listed_cells(model)
    n_rows = sum(len(cells) for *_, cells in listed)
    if len(mask) != n_rows:  # A rating table also lists what had no rows.
        listed = _listed_cells(about_largest(model))
    starts = starts_of([len(cells) for *_, cells in listed])
    if len(mask) != starts[-1]:
        raise ValueError(
            f"fixed is a mask of {len(mask):,} values, and the scorecard has {n_rows:,} rows with "
            "its base; make the mask from this estimator's scorecard().to_frame()"
        )
    for (output, number, cells), own in zip(listed, np.split(mask, starts[1:-1]), strict=True):
        if number is None:
            is_base_fixed[output] = own[0]
        else:
            fixed_bins[number][..., output] = np.isin(_lines(model, number, output), cells[own])
    return is_base_fixed, fixed_bins


def _as_mask(fixed: Any) -> Flags | None:
    """None if it is no mask. A frame's library may compare an empty cell to a missing value."""
    if fixed is None or np.isscalar(fixed):
        return None
    items = list(np.asarray(fixed) if hasattr(fixed, "__array__") else fixed)
    if not any(isinstance(item, bool | np.bool_) for item in items):
        return None
    if any(isinstance(item, str | tuple | list) for item in items):
        raise TypeError("fixed has both flags and names; give a list of features, or a mask")
    return np.array([item is True or item is np.True_ for item in items])


def mask_of(model: AdditiveModel, marks: AdditiveModel) -> Flags:
    """Which rows of the model's card have values to which another model gives a score."""
    marked = {frozenset(term.features): term for term in marks.terms}
    mask: list[Any] = []
    for output, number, cells in _listed_cells(model):
        if number is None:
            mask.append([marks.intercept[output] != 0])
            continue
        term = model.term(number)
        own = marked.get(frozenset(term.features), replace(term, scores=0 * term.scores))
        grid = [np.union1d(*both) for both in zip(term.edges, own.edges, strict=True)]
        lines = _lines(model, number, output)[np.ix_(*map(bins_within, term.edges, grid))]
        is_marked = own.scores[..., output][np.ix_(*map(bins_within, own.edges, grid))] != 0
        mask.append(np.isin(cells, lines[is_marked]))
    return np.concatenate(mask)


def _listed_cells(model: AdditiveModel) -> list[tuple[int, int | None, Integers]]:
    """In the card's order: an output, a term's number or None for the base, and its `cells`."""
    return [
        (output, number, lines.cells)
        for output in range(model.n_outputs)
        for number, lines in zip(
            [None, *model.card_terms(output)], lines_of(model, output, None), strict=True
        )
    ]


def _lines(model: AdditiveModel, number: int, output: int) -> Integers:
    return line_of_each_bin(model.features.schema, model.term(number), output)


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

    def by_cell(by_bin: NDArray[Any]) -> NDArray[Any]:
        return pick(by_bin, divisions).reshape(-1, model.n_outputs).T.copy()

    outputs = range(model.n_outputs)
    lines = by_cell(np.stack([line_of_each_bin(schema, term, own) for own in outputs], axis=-1))
    scores, is_fixed, owners = by_cell(term.scores), by_cell(fixed_bins), np.empty_like(lines)
    # A few rows with a missing or special value may have got their score by chance.
    sizes = add_up(term.sizes, divisions).ravel()
    is_chance = (sizes > 0) & (sizes < min(FEWEST_ROWS, sizes.max())) & (not term.is_pair)
    is_chance[: divisions[0].n_ordinary] = False
    for output, own in enumerate(lines):
        _, firsts, places = np.unique(own, return_index=True, return_inverse=True)
        owners[output] = firsts[places]
        is_fixed[output] = np.isin(own, own[is_fixed[output]])
        if not scores[output].any():  # This class's card lacks the term.
            is_fixed[output] = True
            continue
        if is_chance.any():
            others = ~is_chance | is_fixed[output]
            scores[output, ~others] = np.average(scores[output, others], weights=sizes[others])
        # If every other line could follow a fixed one, nothing would be fixed. So the largest
        # stays too, as the base level of a rating table does. A fixed base needs such levels.
        stays = own == largest_line(schema, term, output)
        is_base_level = not scores[output, stays].any()
        if np.array_equal(is_fixed[output], stays) and not is_base_level:
            stays = own == np.bincount(own, sizes * ~stays).argmax()  # the next largest
        if is_fixed[output].any() or (is_base_level and is_base_fixed[output]):
            if not term.is_pair and (direction := directions.get(term.features[0])):
                _keep_in_order(scores[0], is_fixed[0], stays, divisions[0], direction)
            is_fixed[output] |= stays
    return Fitted(divisions, scores, owners, is_fixed)


def _keep_in_order(
    scores: Floats, is_fixed: Flags, stays: Flags, division: Division, direction: int
) -> None:
    """Move the score of the line that stays, as far as the fixed lines and a constraint demand."""
    place, end = int(stays.argmax()), division.n_ordinary
    if place < end and not is_fixed[place]:
        rising = direction * scores
        low = rising[:place][is_fixed[:place]].max(initial=-np.inf)
        high = rising[place:end][is_fixed[place:end]].min(initial=np.inf)
        scores[place] = direction * np.clip(rising[place], low, high)
