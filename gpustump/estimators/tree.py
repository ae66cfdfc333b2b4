"""The single stump and the greedy tree."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gpustump.backends.by_class import bin_by_class, check_weight_count
from gpustump.backends.choice import open_backend, scoring_backend
from gpustump.backends.trees import Runs
from gpustump.binning.dataset import Binning
from gpustump.estimators.base import Classifier
from gpustump.estimators.parameters import check_parameters
from gpustump.inputs.arrays import Array, Floats, namespace, to_host
from gpustump.inputs.partition import Inputs
from gpustump.inputs.source import refuse_dask
from gpustump.inputs.table import Table
from gpustump.model.features import Features
from gpustump.model.tree import Tree
from gpustump.model.words import Split, describe_no_split, tree_rules, tree_splits
from gpustump.scoring import warn_of_new_gaps
from gpustump.training import Training
from gpustump.trees.descent import descend, routes_of
from gpustump.trees.growth import TreeTable, grow_tree, is_large, prune
from gpustump.trees.search import Root, SplitRules, class_units, stored_weights

_ROUNDS_PER_LEVEL = 4  # of boosting, that take about as long as one level of a tree
_USUAL_DEPTH = 20  # of a row in a tree that has no limit


class TreeClassifier(Classifier):
    """What a stump and a tree share: a stump is a tree of depth 1."""

    criterion: str
    max_bins: int
    max_depth: int | None
    min_samples_leaf: int | None
    categorical_features: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Choose the splits. If the fit fails, the estimator stays as it was.

        The table, labels and weights are as for `AdaBoostClassifier.fit`.
        """
        with training_rows(self, X, y, sample_weight) as training:
            rules = SplitRules(training.root, self.criterion, self.min_samples_leaf)
            tree = grow_tree(training, rules, self.max_depth)
        if self._is_pruned(tree):
            tree = prune(tree)
        features = tree.features.with_labels_only_for({fork.feature for fork in tree.forks})
        self._finish_fit(replace(tree, features=features), training.backend)
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Each row's most likely class, as a NumPy array."""
        return self.classes_.take(to_host(self._look_up(self._tree().winners, X)))

    def predict_proba(self, X: Any) -> Array:
        """Each class's share of the training weight where each row ends, (rows, classes)."""
        return self._look_up(self._tree().shares, X)

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return self._look_up(np.log(self._tree().shares), X)

    def apply(self, X: Any) -> Array:
        """The number of the node where each row ends."""
        return self._look_up(np.arange(len(self._tree().counts)), X)

    @property
    def feature_importances_(self) -> Floats:
        """Each feature's share of the fall in Gini impurity."""
        return self._tree().importances()

    def __str__(self) -> str:
        return "\n".join(tree_rules(self._tree())) if "model_" in vars(self) else repr(self)

    def _binning(self) -> Binning:
        return Binning(self.categorical_features, self.max_bins, min_leaf=self.min_samples_leaf)

    def _is_pruned(self, tree: Tree) -> bool:
        """A stump, a tree of unlimited depth and one with a leaf size are exactly as asked for."""
        if self.max_depth in (1, None) or self.min_samples_leaf is not None:
            return False
        return is_large(tree)

    def _tree(self) -> Tree:
        return self._fitted()

    def _look_up(self, by_node: NDArray[Any], X: Any) -> Array:
        tree = self._tree()
        routes, features = routes_of(tree), tree.features
        table, columns = self._scorer().read(features.schema, X, routes.used)
        with open_backend(self._descending_backend(table), self.n_jobs, table.device) as backend:
            ends, saw_missing = descend(routes, table, columns, backend)
            result = namespace(ends).asarray(by_node).take(ends, axis=0)

        missing_bins = features.edges.offsets[routes.used + 1] - 1
        without_gaps = routes.used[features.sizes[missing_bins] == 0]
        outcome = "those rows take the class shares of the node that asks for the value"
        warn_of_new_gaps(features.schema, routes.used, saw_missing, without_gaps, outcome)
        return result

    def _descending_backend(self, table: Table) -> str:
        """Rows are scored where they are."""
        if table.device is not None:
            return "cupy"
        name = "auto" if self.backend == "cupy" else self.backend
        return scoring_backend(name, None, table.n_rows * min(self._tree().depth, _USUAL_DEPTH))


@contextmanager
def training_rows(
    estimator: TreeClassifier, X: Any, y: Any, sample_weight: Any
) -> Iterator[TreeTable]:
    """The training rows, binned and counted on the estimator's backend."""
    check_parameters(estimator.get_params(deep=False))
    refuse_dask(X)
    inputs = Inputs(X, y, sample_weight)
    with Training.open(
        inputs, estimator.n_jobs, has_classes=True, weights_are_repeats=True
    ) as training:
        training.shards.tell(check_weight_count)
        levels = min(estimator.max_depth or _USUAL_DEPTH, _USUAL_DEPTH)
        # The host searches every node for its split, so a GPU would not repay its start.
        training.open_backends(estimator.backend, _ROUNDS_PER_LEVEL * levels, upload=False)
        training.learn_bins(estimator._binning(), type(estimator).__name__)
        schema, edges = training.dataset.schema, training.dataset.edges
        [(by_class, bins)] = training.shards.ask(partial(bin_by_class, edges=edges))

        units = class_units(training.dataset.totals.weights())
        weights = stored_weights(by_class, units)
        rows = training.backend.tree_rows(bins, edges.offsets, weights)
        class_runs = Runs.end_to_end(np.diff(by_class.bounds))
        sums = rows.add_up(class_runs)
        root = Root(by_class.classes, Features(schema, edges, sums / units[:, None]), units, sums)
        yield TreeTable(root, rows, class_runs, training.backend_name)


class DecisionStumpClassifier(TreeClassifier):
    """The one best split, each branch of which predicts its heaviest class.

    It has the parameters of `GreedyTreeClassifier`, apart from `max_depth`.

    Examples
    --------
    >>> income = [[20], [35], [50], [90], [120], [150]]
    >>> DecisionStumpClassifier().fit(income, ["risky"] * 3 + ["safe"] * 3).split_
    x[0] <= 70: risky; x[0] > 70: safe (error 0)
    """

    max_depth = 1

    def __init__(
        self,
        criterion: str = "error",
        *,
        max_bins: int = 255,
        min_samples_leaf: int | None = None,
        categorical_features: Any = "auto",
        handle_unknown: str = "warn",
        backend: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.criterion = criterion
        self.max_bins = max_bins
        self.min_samples_leaf = min_samples_leaf
        self.categorical_features = categorical_features
        self.handle_unknown = handle_unknown
        self.backend = backend
        self.n_jobs = n_jobs

    @property
    def split_(self) -> Split:
        """The split. Its feature is None if no column could be split."""
        tree = self._tree()
        return (
            tree_splits(tree)[0] if tree.forks else describe_no_split(tree.features, tree.classes)
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True
        return tags


class GreedyTreeClassifier(TreeClassifier):
    """A decision tree that takes the best split at every node. It prints as rules.

    Parameters
    ----------
    max_depth : int or None, default=6
        The most splits between the root and a leaf. With None, a node is split as long as it has
        more than one class and any split is allowed.
    criterion : {"error", "gini"}, default="error"
        What a split minimises: the weight of its mistakes, with ties broken by Gini impurity, or
        that impurity alone.
    max_bins : int, default=255
        The most bins for a feature's values, from 2 to 255. Missing values have one more.
    min_samples_leaf : int, default=None
        The fewest rows in a branch, counted by sample weight. None means 1, and that a large
        tree loses the splits that chance could explain, unless `max_depth` is 1 or None.
    categorical_features : "auto" or list, default="auto"
        Text and categorical columns always have a branch per category. A list of names, indices
        or flags names other columns that should.
    handle_unknown : {"warn", "error", "ignore"}, default="warn"
        What scoring does about categories that training did not have, in a column that is used.
    backend : {"auto", "cupy", "numba", "numpy"}, default="auto"
        Where to train. Every backend gives the same tree.
    n_jobs : int, default=None
        The most CPU threads. None means as many as the work and the machine's limits allow.

    Examples
    --------
    >>> print(GreedyTreeClassifier().fit([[1], [2], [3], [4]], ["no", "yes", "yes", "no"]))
    all rows: no (2 of 4)
    |  x[0] <= 1.5: no (1 of 1)
    |  x[0] > 1.5: yes (2 of 3)
    |  |  x[0] <= 3.5: yes (2 of 2)
    |  |  x[0] > 3.5: no (1 of 1)
    """

    def __init__(
        self,
        max_depth: int | None = 6,
        criterion: str = "error",
        *,
        max_bins: int = 255,
        min_samples_leaf: int | None = None,
        categorical_features: Any = "auto",
        handle_unknown: str = "warn",
        backend: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.max_depth = max_depth
        self.criterion = criterion
        self.max_bins = max_bins
        self.min_samples_leaf = min_samples_leaf
        self.categorical_features = categorical_features
        self.handle_unknown = handle_unknown
        self.backend = backend
        self.n_jobs = n_jobs

    @property
    def splits_(self) -> list[Split]:
        """Every split: the root's first, and each after its parent's."""
        return tree_splits(self._tree())

    def get_depth(self) -> int:
        """The most splits between the root and a leaf."""
        return self._tree().depth

    def get_n_leaves(self) -> int:
        """The number of nodes that are not split."""
        return len(self._tree().counts) - len(self._tree().forks)
