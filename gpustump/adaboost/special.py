"""AdaBoost on columns with special values, which must be free of the order and of any constraint.

Boosting sees two columns for each such one. In the first, the special values are missing. The
second, its code column, has categories: one for each special value, and one for all other values.
The stumps of both are afterwards written as stumps of the real column.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from gpustump.adaboost.fit import Settings, fit_adaboost
from gpustump.adaboost.monotone import exactly_monotone
from gpustump.adaboost.staged import history_of
from gpustump.binning.edges import Edges
from gpustump.binning.special import Rewrite, bins_of_codes, is_code, rewritten, without_codes
from gpustump.inputs.arrays import Array, Integers
from gpustump.inputs.categories import Categories
from gpustump.inputs.schema import Schema
from gpustump.inputs.table import Table
from gpustump.model.additive import AdditiveModel
from gpustump.model.features import Features
from gpustump.model.history import NO_BRANCH, History, Stump, add_up
from gpustump.model.term import Term
from gpustump.training import Training


def fit_with_special_values(training: Training, settings: Settings) -> AdditiveModel:
    """`fit_adaboost`, for a table that has special values."""
    dataset = training.dataset
    code_columns = _CodeColumns(dataset.schema, dataset.edges)
    dataset.convert_tables(code_columns.add_to_table)
    dataset.schema, dataset.edges = code_columns.add_to_columns()
    if (validation := settings.validation) is not None:
        sample = validation.sample._replace(
            table=code_columns.add_to_table(validation.sample.table)
        )
        settings = replace(settings, validation=replace(validation, sample=sample))
    if settings.earlier is not None:
        settings = replace(settings, earlier=code_columns.add_to_model(settings.earlier))
    return code_columns.remove_from_model(fit_adaboost(training, settings), settings.directions)


class _CodeColumns:
    """Goes between the real columns, and those with the code columns after them."""

    def __init__(self, schema: Schema, edges: Edges) -> None:
        self._schema, self._edges = schema, edges
        self._codes = dict(sorted((schema.special or {}).items()))
        self._code_column_of = {
            own: code_column for code_column, own in enumerate(self._codes, schema.n_features)
        }
        self._real_of = {code_column: own for own, code_column in self._code_column_of.items()}

    def add_to_table(self, table: Table) -> Table:
        rewrites = {}
        for feature, codes in self._codes.items():
            rewrites[feature] = Rewrite(feature, partial(without_codes, codes=codes))
            rewrites[self._code_column_of[feature]] = Rewrite(
                feature, partial(_category, codes=codes)
            )
        return rewritten(table, rewrites)

    def add_to_columns(self) -> tuple[Schema, Edges]:
        schema, code_columns = self._schema, {}
        for feature, codes in self._codes.items():
            numbers = tuple(range(len(codes) + 1))
            code_columns[self._code_column_of[feature]] = Categories(
                numbers, numbers, ordered=False
            )
        names = schema.names and (*schema.names, *(schema.names[f] for f in self._codes))
        n_features, categories = (
            schema.n_features + len(code_columns),
            {**schema.categories, **code_columns},
        )
        added = Edges.join([own.edges() for own in code_columns.values()])
        edges = Edges(
            np.append(self._edges.values, added.values),
            np.append(self._edges.starts, self._edges.starts[-1] + added.starts[1:]),
        )
        schema = replace(schema, n_features=n_features, names=names, categories=categories)
        return schema, edges

    def add_to_model(self, model: AdditiveModel) -> AdditiveModel:
        """An earlier model as boosting saw it. If its bins differ, the fit will refuse it."""
        before = model.features
        has_same_edges = np.array_equal(before.edges.starts, self._edges.starts) and np.array_equal(
            before.edges.values, self._edges.values
        )
        if not has_same_edges:
            return model
        counts, of_code_columns = before.counts.copy(), []
        for feature in self._codes:
            own, special = counts[:, self._edges.bins(feature)], self._special_bins(feature)
            of_code_columns.append(
                [np.bincount(self._code_column_bins(feature), of_class) for of_class in own]
            )
            own[:, -1] += own[:, special].sum(axis=1)
            own[:, special] = 0
        features = Features(*self.add_to_columns(), np.hstack([counts, *of_code_columns]))
        history = history_of(model)
        stumps = [[self._as_boosted(stump) for stump in own] for own in history.stumps]
        terms = [features.term(term.features[0], term.scores) for term in model.terms]
        return replace(
            model, features=features, terms=terms, history=History(stumps, history.shift)
        )

    def remove_from_model(
        self, model: AdditiveModel, directions: Mapping[int, int]
    ) -> AdditiveModel:
        boosted = model.features
        counts = boosted.counts[:, : self._edges.offsets[-1]].copy()
        for feature, code_column in self._code_column_of.items():
            own = counts[:, self._edges.bins(feature)]
            of_code_column = boosted.counts[:, boosted.edges.bins(code_column)]
            own[:, self._special_bins(feature)], own[:, -1] = (
                of_code_column[:, 1:-2],
                of_code_column[:, -1],
            )
        features = Features(self._schema, self._edges, counts)

        history = history_of(model)
        stumps = [[self._as_real(stump) for stump in own] for own in history.stumps]
        terms, intercept = add_up(features, stumps)
        terms = [_monotone(features, term, directions.get(term.features[0], 0)) for term in terms]
        history = History(stumps, history.shift)
        return AdditiveModel(
            features, model.classes, terms, intercept + history.shift, model.link, history
        )

    def _special_bins(self, feature: int) -> Integers:
        return bins_of_codes(self._codes[feature], self._edges[feature])

    def _code_column_bins(self, feature: int) -> Integers:
        """The code column's bin for each of the real column's."""
        special = self._special_bins(feature)
        bins = np.zeros(len(self._edges[feature]) + 2, np.int64)
        bins[special], bins[-1] = 1 + np.arange(len(special)), len(special) + 2
        return bins

    def _as_real(self, stump: Stump) -> Stump:
        if stump.feature in self._real_of:
            feature = self._real_of[stump.feature]
            return stump._replace(
                feature=feature, branch_of_bin=stump.branch_of_bin[self._code_column_bins(feature)]
            )
        if stump.feature not in self._codes:
            return stump
        branch_of_bin = stump.branch_of_bin.copy()
        branch_of_bin[self._special_bins(stump.feature)] = branch_of_bin[-1]
        return stump._replace(branch_of_bin=branch_of_bin)

    def _as_boosted(self, stump: Stump) -> Stump:
        """A stump that parts no ordinary values becomes the code column's, with the same rows."""
        if stump.feature not in self._codes:
            return stump
        code_column_bins, branches = self._code_column_bins(stump.feature), stump.branch_of_bin
        ordinary = np.flatnonzero(code_column_bins == 0)
        if branches[ordinary[0]] == branches[ordinary[-1]]:
            branch_of_bin = np.full(code_column_bins[-1] + 1, NO_BRANCH, np.uint8)
            branch_of_bin[code_column_bins] = branches
            return stump._replace(
                feature=self._code_column_of[stump.feature], branch_of_bin=branch_of_bin
            )
        last_low = ordinary[branches[ordinary] == 0][-1]
        branch_of_bin = (np.arange(len(branches)) > last_low).astype(np.uint8)
        branch_of_bin[-1] = branches[-1]
        return stump._replace(branch_of_bin=branch_of_bin)


def _category(values: Array, codes: tuple[float, ...]) -> Array:
    """A code column: 0 for an ordinary value, a special one's number from 1, or missing."""
    categories = np.where(np.isnan(values), values, 0)
    for number, code in enumerate(codes, 1):
        categories[is_code(values, code)] = number
    return categories


def _monotone(features: Features, term: Term, direction: int) -> Term:
    """`exactly_monotone` among the ordinary values."""
    sizes = np.where(features.bins_outside_order(term.features[0]), 0, term.sizes)
    return replace(term, scores=exactly_monotone(replace(term, sizes=sizes), direction).scores)
