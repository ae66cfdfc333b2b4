"""A card as a rating table, in which each term's largest line scores 0."""

from dataclasses import replace

import numpy as np

from gpustump.inputs.arrays import Floats
from gpustump.inputs.schema import Schema
from gpustump.model.additive import AdditiveModel
from gpustump.model.term import Term
from gpustump.scorecard.divisions import largest_line, line_of_each_bin


def about_largest(model: AdditiveModel, unrounded: AdditiveModel | None = None) -> AdditiveModel:
    """The same function, with the score of each term's largest line moved to the base.

    Rounding may join lines, so those of a model in whole points are chosen from `unrounded`.
    """
    schema, terms, intercept = model.features.schema, [], model.intercept
    for term, exact in zip(model.terms, (unrounded or model).terms, strict=True):
        levels = np.empty(model.n_outputs)
        for output in range(model.n_outputs):
            lines = line_of_each_bin(schema, exact, output)
            levels[output] = term.scores[lines == largest_line(schema, exact, output), output][0]
        terms.append(replace(shifted(schema, term, -levels), standard_errors=term.reference_errors))
        intercept = intercept + levels
    return replace(model.in_card_order(), terms=terms, intercept=intercept, history=None)


def shifted(schema: Schema, term: Term, amounts: Floats) -> Term:
    """The term with an amount added to each output's score, for every value that a row can have."""
    scores = term.scores + amounts
    for axis, feature in enumerate(term.features):
        categories = schema.categories.get(feature)
        if categories is not None and categories.pool is not None:  # New categories count as rare.
            np.moveaxis(scores, axis, 0)[categories.n_bins] = 0
    return replace(term, scores=scores)
