"""A fitted additive model: an intercept, some terms, and a link."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.binning.edges import Edges
from gpustump.inputs.arrays import Floats, Integers, starts_of
from gpustump.inputs.labels import scored_classes
from gpustump.inputs.row_values import FittedWith
from gpustump.model.features import Features
from gpustump.model.history import History
from gpustump.model.link import Link
from gpustump.model.score_bands import ScoreBands
from gpustump.model.term import Term


@dataclass(frozen=True, eq=False)
class PairSteps:
    """Each pair has two axes, and a table with a value for each bin of both."""

    features: Integers  # (axes,)
    edges: Edges  # of each axis
    values: Floats  # (bins of each table in turn, row by row, outputs)
    slots: Integers  # (pairs,): where each one goes among the contributions


@dataclass(frozen=True, eq=False)
class Steps:
    """A row's score is `intercept`, plus each feature's value in order, plus each pair's."""

    features: Integers  # (used,); for `Backend.contribute`, where each goes among the contributions
    edges: Edges  # of the used features, and only where a score changes
    values: Floats  # (bins of `edges`, outputs)
    intercept: Floats  # (outputs,)
    pairs: PairSteps | None = None

    @cached_property
    def all_features(self) -> Integers:
        """`features`, and then the feature of each of the pairs' axes."""
        return (
            self.features if self.pairs is None else np.append(self.features, self.pairs.features)
        )


@dataclass(frozen=True, eq=False)
class AdditiveModel:
    """A row's score is the intercept plus one score from each term.

    There is a score for each output. A model of numbers or of two classes has one output, and a
    model of more classes has one for each.

    Terms are numbered for users as follows. Every feature has the term with its own number, and
    the pairs come after those. `terms` leaves out the features that the model does not use.
    """

    features: Features
    classes: NDArray[Any] | None  # None for a model of numbers
    terms: Sequence[Term]  # those of one feature, by rising feature, and then the pairs
    intercept: Floats  # (outputs,)
    link: Link
    history: History | None = None
    fitted_with: FittedWith = field(default_factory=FittedWith)
    good: int | None = None  # of two classes, the one that a card of points said is good
    score_bands: ScoreBands | None = None  # if the training rows' scores are known
    card_order: Sequence[Sequence[Sequence[int]]] | None = None  # [output][place]: terms' features
    edited_lines: Sequence[Any] = ()  # of the table that it was just made from; they are not saved

    @property
    def n_outputs(self) -> int:
        """How many scores a row gets."""
        return len(self.intercept)

    @cached_property
    def pairs(self) -> list[Term]:
        """The terms of two features."""
        return [term for term in self.terms if term.is_pair]

    @property
    def n_terms(self) -> int:
        """The features and the pairs."""
        return self.features.schema.n_features + len(self.pairs)

    @property
    def listed_terms(self) -> list[int]:
        """The numbers of the terms that users see, which is all but that of an exposure."""
        return [number for number in range(self.n_terms) if number != self.fitted_with.exposure]

    @property
    def exposure_name(self) -> str | int | None:
        """The column that multiplies each prediction, if there is one."""
        exposure = self.fitted_with.exposure
        return None if exposure is None else self.features.schema.name(exposure)

    @cached_property
    def numbered_terms(self) -> dict[int, Term]:
        """`terms` by their numbers."""
        singles = {term.features[0]: term for term in self.terms if not term.is_pair}
        return singles | dict(enumerate(self.pairs, self.features.schema.n_features))

    def term(self, number: int) -> Term:
        """Any term. That of an unused feature is all zeros."""
        if number in self.numbered_terms:
            return self.numbered_terms[number]
        n_bins = len(self.features.edges[number]) + 2
        return self.features.term(number, np.zeros((n_bins, self.n_outputs)))

    @cached_property
    def used_features(self) -> Integers:
        """The features that some term reads, rising."""
        return np.array(sorted({f for term in self.terms for f in term.features}), np.int64)

    @cached_property
    def features_without_gaps(self) -> frozenset[int]:
        """The used features that had no missing value in training, and have no score for one."""
        found = set(self.used_features.tolist())
        for term in self.terms:
            for axis, feature in enumerate(term.features):
                if term.sizes.take(-1, axis).any() or term.scores.take(-1, axis).any():
                    found.discard(feature)
        return frozenset(found)

    @property
    def labels(self) -> list[Any]:
        """The classes as plain values. Dates are text, since `tolist` may make integers of them."""
        if self.classes is None:
            return []
        is_time = self.classes.dtype.kind in "Mm"
        return (self.classes.astype(str) if is_time else self.classes).tolist()

    @property
    def output_labels(self) -> list[Any]:
        """The class that each output's high scores mean. For a model of numbers it is [None]."""
        labels = self.labels or [None]
        return [labels[code] for code in scored_classes(len(labels))]

    @cached_property
    def steps(self) -> Steps:
        """The model in the form that backends score."""
        return self.steps_of(list(self.numbered_terms))

    @property
    def digest(self) -> str:
        """A short name for the model's cut points and scores. Any change to them changes it."""
        digest = hashlib.sha256(np.append(self.intercept, self.link.scale).astype("<f8").tobytes())
        for term in map(Term.joined, self.terms):
            for numbers in (term.features, *term.edges, term.scores + 0.0):
                digest.update(np.asarray(numbers, "<f8").tobytes())
        return digest.hexdigest()[:12]

    def bands_after_edit(self, edited: "AdditiveModel") -> ScoreBands | None:
        """The score bands for an edited copy of this model.

        The training rows are gone, so the bands can only be those of the score as it was fitted.
        To work that score out, the copy must read the same columns, with the same bins.
        """
        bands, used = self.score_bands, self.used_features.tolist()
        if bands is None or (bands.fitted_intercept is None and edited.digest == self.digest):
            return bands
        if edited.used_features.tolist() != used or not all(
            np.array_equal(edited.features.edges[f], self.features.edges[f]) for f in used
        ):
            return None
        if bands.fitted_intercept is not None:
            return bands
        return replace(bands, fitted_intercept=self.intercept, fitted_terms=self.terms)

    def steps_of(self, numbers: Sequence[int]) -> Steps:
        """The part of `steps` that some used terms make. A pair's slot is its term's number."""
        terms = {number: self.numbered_terms[number] for number in numbers}
        singles = [term for term in terms.values() if not term.is_pair]
        pairs = {number: term.joined() for number, term in terms.items() if term.is_pair}
        pair_steps = None
        if pairs:
            pair_steps = PairSteps(*self._end_to_end(list(pairs.values())), np.array(list(pairs)))
        features, edges, values = self._end_to_end(singles)
        return Steps(features, *_joined(edges, values), self.intercept, pair_steps)

    def _end_to_end(self, terms: Sequence[Term]) -> tuple[Integers, Edges, Floats]:
        """The terms' features, edges and scores."""
        features = np.array([feature for term in terms for feature in term.features], np.int64)
        edges = Edges.join([own for term in terms for own in term.edges])
        tables = [term.scores.reshape(-1, self.n_outputs) for term in terms]
        scores = np.concatenate([np.empty((0, self.n_outputs)), *tables])
        return features, edges, np.ascontiguousarray(scores)

    def term_importances(self, outputs: list[int] | slice = slice(None)) -> Floats:
        """Each term's share of the mean absolute contribution over the training rows."""
        importances = np.zeros(self.n_terms)
        for number, term in self.numbered_terms.items():
            importances[number] = term.mean_sizes[outputs].sum()
        return importances / (importances.sum() or 1.0)

    def feature_importances(self) -> Floats:
        """Each feature's share: its own term's, and half of each pair's that it is in."""
        n_features = self.features.schema.n_features
        by_term = self.term_importances()
        importances = by_term[:n_features].copy()
        for pair, importance in zip(self.pairs, by_term[n_features:], strict=True):
            importances[list(pair.features)] += importance / 2
        return importances

    def ranked_terms(self, outputs: list[int]) -> list[int]:
        """The numbers of the terms that move these outputs, most important first."""
        importances = self.term_importances(outputs)
        used = np.flatnonzero(importances)
        return used[np.argsort(-importances[used], kind="stable")].tolist()

    def card_terms(self, output: int) -> list[int]:
        """The numbers of the terms that move an output: in `card_order`, and else by importance."""
        order = [] if self.card_order is None else self.card_order[output]
        places = {tuple(features): place for place, features in enumerate(order)}
        terms, importances = self.numbered_terms, self.term_importances([output])
        used = [number for number, term in terms.items() if term.scores[..., output].any()]
        return sorted(
            used, key=lambda n: (places.get(terms[n].features, len(order)), -importances[n])
        )

    def in_card_order(self) -> "AdditiveModel":
        """The same model, whose card keeps its order whatever becomes of the scores."""
        order = [
            [list(self.term(number).features) for number in self.card_terms(output)]
            for output in range(self.n_outputs)
        ]
        return replace(self, card_order=order)

    def require_offset(self, offset: Any, action: str) -> None:
        """Raise if rows are to be set beside their outcomes without the offset that they need."""
        if self.fitted_with.offset and offset is None:
            raise ValueError(
                f"the model was fitted with an offset, so {action} needs that of these rows; "
                "pass offset, or offset=0 if they have none"
            )


def _joined(edges: Edges, values: Floats) -> tuple[Edges, Floats]:
    """`Term.joined` for many terms of one feature at once, which a wide model needs."""
    features = np.arange(len(edges)).repeat(np.diff(edges.starts))
    bins_below = np.arange(len(features)) + 2 * features
    is_step = (values[1:] != values[:-1]).any(axis=1)[bins_below]
    kept = Edges(edges.values[is_step], starts_of(is_step)[edges.starts])
    return kept, np.delete(values, bins_below[~is_step] + 1, axis=0)
