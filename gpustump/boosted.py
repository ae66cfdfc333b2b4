"""The methods of every estimator whose model is additive. Each hands over to a function."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

from sklearn.base import clone

from gpustump.base import Estimator
from gpustump.boosting.simplify.fit import bins_of, simplify
from gpustump.data.arrays import Array, Floats
from gpustump.data.partition import Inputs
from gpustump.explain.contributions import contributions, find_terms
from gpustump.explain.plot.choice import check_plot_arguments, find_outputs, plot_row
from gpustump.explain.plot.steps import draw_steps
from gpustump.explain.points import Points
from gpustump.explain.scorecard import Scorecard
from gpustump.export.onnx.graph import to_onnx
from gpustump.export.sql.query import to_sql
from gpustump.model.additive import AdditiveModel
from gpustump.model.link import drop_single_output


class BoostedEstimator(Estimator):
    """An estimator whose score is an intercept plus terms. Its target may be classes or numbers."""

    @property
    def terms_(self) -> list[tuple[str | int, ...]]:
        """The one or two features of each term: every feature in order, and then the pairs."""
        model = self._model()
        schema = model.features.schema
        singles = [(feature,) for feature in range(schema.n_features)]
        pairs = [pair.features for pair in model.pairs]
        return [tuple(map(schema.name, features)) for features in singles + pairs]

    @property
    def intercept_(self) -> Any:
        """The mean score of the training rows: a float, or one per class."""
        intercept = self._model().intercept
        return float(intercept[0]) if len(intercept) == 1 else intercept.copy()

    @property
    def term_importances_(self) -> Floats:
        """Each term's share of the mean absolute contribution to the training scores."""
        return self._model().term_importances()

    @property
    def feature_importances_(self) -> Floats:
        """Each feature's share of the same: its own term's, and half of each of its pairs'."""
        return self._model().feature_importances()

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
        model = self._model()
        terms = find_terms(model, features)
        return drop_single_output(contributions(model, self._scorer(), X, terms))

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
        check_plot_arguments(kind, X=X, y=y, features=features)
        terms = find_terms(model, features)
        if kind == "contributions":
            return plot_row(model, self._scorer(), X, terms, classes)
        if kind == "steps":
            return draw_steps(model, terms, find_outputs(model, classes))
        return self._plot_errors(X, y, find_outputs(model, classes))

    def to_sql(
        self,
        table: str | Sequence[str],
        keep: str | Iterable[str] = (),
        *,
        points: Sequence[float] | None = None,
        good: Any = None,
        whole: bool = False,
        reasons: int = 0,
        groups: Any = None,
    ) -> str:
        """One SELECT that gives the `keep` columns of a table, `score` and `probability`.

        With more than two classes it gives `score_<class>` and `probability_<class>` for each.

        Parameters
        ----------
        table : str or list of str
            A name, "schema.name", or the exact parts of a qualified name. Its columns are named
            as in training, or else x0, x1 and so on.
        keep : str or list of str, default=()
            Columns to copy into the result, such as a key.
        points, good, whole : default=None
            As for `scorecard`. With `points`, the result also has the column `points`.
        reasons : int, default=0
            How many reasons to give, as `reason_1`, `reason_2` and so on.
        groups : dict, default=None
            As for `reasons`.
        """
        return to_sql(self._model(), table, keep, points, good, whole, reasons, groups)

    def to_onnx(self) -> Any:
        """The model as an `onnx.ModelProto`, with an input for each column that it uses."""
        return to_onnx(self._model())

    def simplify(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        max_lines: int = 40,
        min_share: float = 0.01,
        offset: Any = None,
    ) -> Self:
        """A new fitted estimator with a short scorecard, whose scores are refitted on these rows.

        Parameters
        ----------
        max_lines : int, default=40
            The most lines, apart from the base.
        min_share : float, default=0.01
            The least share of the rows in a line, unless it is for missing or special values.
        """
        inputs = Inputs(X, y, sample_weight, offset)
        return self._with_model(simplify(self, inputs, max_lines, min_share))

    @property
    def bins_(self) -> dict[Any, Any]:
        """The scorecard's cut points and groups of categories, to pass as `bins` to a new fit."""
        return bins_of(self._model())

    def _with_model(self, model: AdditiveModel) -> Self:
        """A new estimator with the same parameters and notes, and this model."""
        other = clone(self)
        other.model_, other.backend_ = model, self.backend_
        if hasattr(self, "notes_"):
            other.notes_ = self.notes_
        return other

    def _model(self) -> AdditiveModel:
        return self._fitted()

    def _plot_errors(self, X: Any, y: Any, outputs: list[int]) -> Any:
        raise ValueError(
            f"plot('error') draws AdaBoost's rounds, which {type(self).__name__} lacks"
        )
