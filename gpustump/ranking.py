"""Each feature's best split, best first."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from gpustump.boosting.splits import TOLERANCE
from gpustump.data.arrays import Floats, Integers
from gpustump.explain.splits import Split, describe_classes, describe_no_split
from gpustump.text import printable
from gpustump.tree import DecisionStumpClassifier, binned_rows
from gpustump.trees.nodes import Ground, NodeSearch

_MOST_ROWS_SHOWN = 50
_WIDEST_RULE = 100


class Ranking(Sequence[Split]):
    """A split for each feature, best first. It prints as a table.

    A split is put into words when it is asked for, so a very wide table is quick to rank.

    Attributes
    ----------
    no_split : Split
        Predicting the heaviest class for every row. Its `error` is the one to beat.
    """

    def __init__(self, ground: Ground, classes: NDArray[Any]) -> None:
        self.no_split = describe_no_split(ground.features, classes)
        self._features, self._classes = ground.features, classes
        histogram = ground.root.narrowed()
        self._varying = histogram.features
        self._costs, impurities = np.full((2, len(ground.nominal)), np.inf)
        if len(self._varying):
            self._search = NodeSearch(ground, histogram)
            self._costs[self._varying] = self._search.costs
            impurities[self._varying] = self._search.break_ties(self._search.costs)
        self._order = np.lexsort((_levels(impurities), _levels(self._costs)))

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

    def _split_of(self, feature: int) -> Split:
        if self._costs[feature] == np.inf:
            return replace(self.no_split, feature=self._features.schema.name(feature))
        division = self._search.best_of(int(self._varying.searchsorted(feature)))
        return describe_classes(self._features, self._classes, *division)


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
    with binned_rows(stump, X, y, sample_weight) as (binned, ground, _):
        return Ranking(ground, binned.examples.classes)


def _levels(costs: Floats) -> Integers:
    """Numbers that rise with the costs, and are equal for costs that tie."""
    distinct = np.unique(costs)
    return distinct[1:][np.diff(distinct) > TOLERANCE].searchsorted(costs, "right")
