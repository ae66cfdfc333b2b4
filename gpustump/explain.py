"""The methods that explain and export an additive model."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpustump.base import warn_of_new_gaps
from gpustump.data.arrays import Array, to_host
from gpustump.data.source import open_source
from gpustump.model.plot.canvas import COLOURS
from gpustump.model.plot.errors import draw_errors
from gpustump.model.plot.steps import draw_steps
from gpustump.model.plot.waterfall import draw_waterfall
from gpustump.model.scorecard import Points, Scorecard
from gpustump.model.sql.query import to_sql
from gpustump.staged import StagedClassifier

MAX_CONTRIBUTIONS = 2**30
"""Rows times features times boosters, which is 8 GiB of them."""

_MOST_CLASSES_DRAWN = len(COLOURS)


class AdditiveClassifier(StagedClassifier):
    """A classifier whose score is a sum of one step function per feature."""

    def contributions(self, X: Any, *, features: Any = None) -> Array:
        """What each feature adds to each row's score, compared with its training average.

        Summed over all features, plus `intercept_`, they equal `decision_function(X)`.

        Parameters
        ----------
        X : array, list of rows, data frame or sparse matrix of shape (rows, features)
        features : list of names or indices, default=None
            The features to report, in this order. None means all, in the order of training.

        Returns
        -------
        array of shape (rows, features), or (rows, features, classes) for more than two classes
            It is dense even if X is sparse, and a CuPy array if X is on a GPU.
        """
        values = self._contributions(X, self._find_features(features))
        return values[..., 0] if values.shape[-1] == 1 else values

    def scorecard(self, points: Sequence[float] | None = None) -> Scorecard:
        """The model as a table: each range's training count, event rate and score.

        Parameters
        ----------
        points : (base points, base odds, points to double the odds), default=None
            Rescales the scores. (600, 50, 20) puts odds of 50 to 1 for `classes_[1]` at 600
            points, and odds of 100 to 1 at 620.
        """
        return Scorecard(self._model(), None if points is None else Points.read(points))

    def plot(
        self,
        kind: str = "steps",
        X: Any = None,
        y: Any = None,
        *,
        features: Any = None,
        classes: Any = None,
    ) -> Any:
        """Draw the model, and return the matplotlib figure.

        Parameters
        ----------
        kind : {"steps", "error", "contributions"}, default="steps"
            Step functions over the training distribution; the error by round, of each stump and,
            given `X` and `y`, of the model on those rows; or the contributions of the one row `X`.
        features : list of names or indices, default=None
            The features to draw. None means those that matter most.
        classes : label or list of labels, default=None
            Of more than two classes, those to draw. None means the six largest, or for
            "contributions" the predicted one.
        """
        model = self._model()
        _check_plot_arguments(kind, X=X, y=y, features=features)
        chosen, boosters = self._find_features(features), self._find_boosters(classes)
        if kind == "contributions":
            return self._plot_row(X, chosen, None if classes is None else boosters)
        if kind == "steps":
            return draw_steps(model, chosen, boosters)
        errors = None if X is None else [1 - accuracy for accuracy in self.staged_score(X, y)]
        return draw_errors(model, boosters, errors)

    def to_sql(self, table: str | Sequence[str], keep: str | Iterable[str] = ()) -> str:
        """One SELECT that gives the `keep` columns of a table, `score` and `probability`.

        With more than two classes it gives `score_<class>` and `probability_<class>` for each.

        Parameters
        ----------
        table : str or list of str
            A name, "schema.name", or the exact parts of a qualified name. Its columns are named
            as in training, or else x0, x1 and so on.
        keep : str or list of str, default=()
            Columns to copy into the result, such as a key.
        """
        return to_sql(self._model(), table, keep)

    def _contributions(self, X: Any, features: list[int] | None) -> Array:
        additive = self._model().additive
        steps, width = additive.steps, self.n_features_in_
        used = steps.features
        if features is not None:
            places, width = np.flatnonzero(np.isin(features, used)), len(features)
            used = np.array(features, np.int64)[places]
            steps = replace(additive.steps_of(used.tolist()), features=places)
        table, columns = self._read_features(X, used)
        _check_size(table.n_rows, width * len(steps.intercept))
        with self._scoring_backend(table, columns) as backend:
            values, saw_missing = backend.contribute(table, columns, steps, width)
        warn_of_new_gaps(additive.features, used, saw_missing)
        return values

    def _plot_row(self, X: Any, features: list[int] | None, boosters: list[int] | None) -> Any:
        source = open_source(X)
        if source.n_rows != 1:
            raise ValueError(f"X has {source.n_rows:,} rows; pass one, such as X[i : i + 1]")
        if boosters is not None and len(boosters) > 1:
            raise ValueError("contributions are drawn for one class at a time; pass one label")
        contributions = to_host(self._contributions(X, None))[0]
        schema = self._model().features.schema
        table, columns = schema.encode(source, np.arange(schema.n_features), type(self).__name__)
        cells = to_host(table.block(slice(0, 1)))[0, columns]
        booster = None if boosters is None else boosters[0]
        return draw_waterfall(self._model(), cells, contributions, features, booster)

    def _find_features(self, features: Any) -> list[int] | None:
        if features is None:
            return None
        columns = [features] if np.isscalar(features) else list(features)
        if any(isinstance(column, bool | np.bool_) for column in columns):
            raise TypeError("features takes names or indices; pass np.flatnonzero(mask) for a mask")
        found = [self._model().features.schema.find(column, "features") for column in columns]
        if len(set(found)) < len(found):
            raise ValueError("features has a column twice; list each one once")
        return found

    def _find_boosters(self, classes: Any) -> list[int]:
        model = self._model()
        known = model.boosted_classes
        if classes is None:
            sizes = model.features.class_sizes[-len(known) :]
            return sorted(np.argsort(-sizes, kind="stable")[:_MOST_CLASSES_DRAWN].tolist())
        labels = list(classes) if np.ndim(classes) else [classes]
        if not 0 < len(labels) <= _MOST_CLASSES_DRAWN or any(x not in known for x in labels):
            raise ValueError(
                f"classes must be 1 to {_MOST_CLASSES_DRAWN} of the classes that have a score, "
                f"{known[:30]}; got {classes!r}"
            )
        return [known.index(label) for label in labels]


def _check_size(n_rows: int, per_row: int) -> None:
    if n_rows * per_row > MAX_CONTRIBUTIONS:
        raise ValueError(
            f"the contributions of {n_rows:,} rows would take {n_rows * per_row / 2**27:,.1f} GiB, "
            f"and the limit is {MAX_CONTRIBUTIONS // 2**27} GiB; pass at most "
            f"{MAX_CONTRIBUTIONS // per_row:,} rows at a time, or only the features in use: "
            "features=model.feature_importances_.nonzero()[0]"
        )


def _check_plot_arguments(kind: Any, **arguments: Any) -> None:
    given = {name for name, value in arguments.items() if value is not None}
    allowed: dict[str, list[set[str]]] = {
        "steps": [set(), {"features"}],
        "error": [set(), {"X", "y"}],
        "contributions": [{"X"}, {"X", "features"}],
    }
    if not isinstance(kind, str) or given not in allowed.get(kind, []):
        raise ValueError(
            "call plot(), plot(features=[...]), plot('error'), plot('error', X, y) or "
            "plot('contributions', row)"
        )
