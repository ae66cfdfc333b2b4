"""Each feature's best split, best first."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, overload

import numpy as np

from gpustump.backends.splits import TOLERANCE
from gpustump.estimators.tree import DecisionStumpClassifier, training_rows
from gpustump.export.format.file import pack_model, unpack_model
from gpustump.export.migrations.upgrades import upgrade_ranking
from gpustump.inputs.arrays import Floats, Integers
from gpustump.messages import printable
from gpustump.model.tree import Tree
from gpustump.model.words import Split, describe_classes, describe_no_split
from gpustump.trees.search import Histograms, NodeSearch, Root, SplitRules

_MOST_ROWS_SHOWN = 50
_WIDEST_RULE = 100
_NO_CANDIDATE = -1


class Ranking(Sequence[Split]):
    """A split for each feature, best first. It prints as a table.

    A split is put into words when it is asked for, so a very wide table is quick to rank.

    Attributes
    ----------
    no_split : Split
        Predicting the heaviest class for every row. Its `error` is the one to beat.
    """

    def __init__(self, root: Root, criterion: str, min_leaf: int | None) -> None:
        self.no_split = describe_no_split(root.features, root.classes)
        self._root, self._rules = root, SplitRules(root, criterion, min_leaf)
        classes = np.arange(len(root.classes))[:, None]
        histograms = Histograms.of(classes, root.sums[:, None], root.features.edges.offsets)
        self._search = NodeSearch(self._rules, histograms)

        best = self._search.best_by_histogram()
        features, n_features = self._search.features(best), root.features.schema.n_features
        self._candidates = np.full(n_features, _NO_CANDIDATE)
        self._candidates[features] = best
        costs, impurities = np.full((2, n_features), np.inf)
        costs[features] = self._search.costs(best, criterion)
        impurities[features] = self._search.costs(best, "gini")
        self._order = np.lexsort((_levels(impurities), _levels(costs)))

    def __len__(self) -> int:
        return len(self._order)

    @overload
    def __getitem__(self, index: int) -> Split: ...
    @overload
    def __getitem__(self, index: slice) -> list[Split]: ...
    def __getitem__(self, index: int | slice) -> Split | list[Split]:
        if isinstance(index, slice):
            return list(map(self._split_of, self._order[index].tolist()))
        return self._split_of(int(self._order[index]))

    def __repr__(self) -> str:
        rows = [("feature", "error", "gini", "rule")]
        rows += [_row(printable(split.feature), split) for split in self[:_MOST_ROWS_SHOWN]]
        if len(self) > _MOST_ROWS_SHOWN:
            rows.append((f"({len(self) - _MOST_ROWS_SHOWN:,} more)", "", "", ""))
        rows.append(_row("(no split)", self.no_split))
        width = max(len(row[0]) for row in rows)
        return "\n".join(f"{a:{width}}  {b:6}  {c:6}  {d}".rstrip() for a, b, c, d in rows)

    def __getstate__(self) -> dict[str, Any]:
        """Plain data: the root, stored as a tree with no split, its exact sums, and the rules."""
        root = self._root
        unsplit = Tree(root.classes, root.features, [], root.features.class_sizes[None])
        return {
            "root": pack_model(unsplit),
            "units": root.units,
            "sums": root.sums,
            "criterion": self._rules.criterion,
            "min_leaf": self._rules.min_leaf,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = upgrade_ranking(state)
        unsplit = unpack_model(DecisionStumpClassifier.__name__, state["root"])
        root = Root(unsplit.classes, unsplit.features, state["units"], state["sums"])
        Ranking.__init__(self, root, state["criterion"], state["min_leaf"])

    def _split_of(self, feature: int) -> Split:
        features, classes = self._root.features, self._root.classes
        if self._candidates[feature] == _NO_CANDIDATE:
            return replace(self.no_split, feature=features.schema.name(feature))
        splits = self._search.splits(self._candidates[[feature]])
        n_bins = features.edges.offsets[feature + 1] - features.edges.offsets[feature]
        branch_of_bin = splits.branch_of_bin[0, :n_bins]
        return describe_classes(features, classes, feature, branch_of_bin, splits.counts)


def _row(name: str, split: Split) -> tuple[str, str, str, str]:
    rule = split.rule
    if len(rule) > _WIDEST_RULE:
        rule = rule[: _WIDEST_RULE - 3] + "..."
    return name, f"{split.error:.4f}", f"{split.gini:.4f}", rule


def rank_splits(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    criterion: str = "error",
    max_bins: int = 255,
    min_samples_leaf: int | None = None,
    categorical_features: Any = "auto",
    backend: str = "auto",
    n_jobs: int | None = None,
) -> Ranking:
    """Each feature's best split, best first. The first is what `DecisionStumpClassifier` picks.

    The parameters are that estimator's. A feature that cannot be split comes last, with one branch.

    Examples
    --------
    >>> rank_splits([[1, 10], [2, 20], [3, 10], [4, 20]], ["no", "yes", "no", "yes"])
    feature     error   gini    rule
    1           0.0000  0.0000  x[1] <= 15: no; x[1] > 15: yes
    0           0.2500  0.3333  x[0] <= 1.5: no; x[0] > 1.5: yes
    (no split)  0.5000  0.5000  always: no
    """
    stump = DecisionStumpClassifier(
        criterion,
        max_bins=max_bins,
        min_samples_leaf=min_samples_leaf,
        categorical_features=categorical_features,
        backend=backend,
        n_jobs=n_jobs,
    )
    with training_rows(stump, X, y, sample_weight) as training:
        return Ranking(training.root, criterion, min_samples_leaf)


def _levels(costs: Floats) -> Integers:
    """Numbers that rise with the costs, and are equal for costs that tie."""
    distinct = np.unique(costs)
    return distinct[1:][np.diff(distinct) > TOLERANCE].searchsorted(costs, "right")
