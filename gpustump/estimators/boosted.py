"""The methods of every estimator whose model is additive. Each hands over to a function."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

from numpy.typing import NDArray
from sklearn.base import clone

from gpustump import __version__
from gpustump.additive.losses import Loss
from gpustump.binning.dataset import Binning, Dataset
from gpustump.estimators.base import Estimator
from gpustump.estimators.parameters import check_parameters, resolve_directions
from gpustump.export.onnx import to_onnx
from gpustump.export.sql.query import to_sql
from gpustump.inputs.arrays import Array, Floats
from gpustump.inputs.labels import ClassTotals
from gpustump.inputs.partition import Inputs
from gpustump.model.additive import AdditiveModel
from gpustump.model.link import drop_single_output
from gpustump.report.groups import read_segments
from gpustump.report.page import Report, Settings
from gpustump.report.plots import (
    check_plot_arguments,
    draw_calibration,
    draw_waterfall,
    find_outputs,
)
from gpustump.report.subject import Subject
from gpustump.report.terms import draw_steps
from gpustump.scorecard.card import Scorecard
from gpustump.scorecard.divisions import bins_of
from gpustump.scorecard.editing import warn_of_broken_constraints
from gpustump.scorecard.fixed import refit_card
from gpustump.scorecard.monitoring import NewRows
from gpustump.scorecard.points import find_good, in_points, of_output, require_good
from gpustump.scorecard.reading import read_scorecard
from gpustump.scorecard.reasons import contributions, find_terms, reasons
from gpustump.scorecard.rows import Reading
from gpustump.scorecard.simplify import simplify
from gpustump.training import Training


class BoostedEstimator(Estimator):
    """An estimator whose score is an intercept plus terms. Its target may be classes or numbers."""

    max_bins: int
    min_samples_leaf: int | None
    categorical_features: Any
    bins: Any
    special_values: Any
    monotonic_cst: Any
    _weights_are_repeats: bool

    @property
    def terms_(self) -> list[tuple[str | int, ...]]:
        """The one or two features of each term: every feature in order, and then the pairs."""
        model = self._model()
        schema = model.features.schema
        singles = [(feature,) for feature in range(schema.n_features)]
        terms = singles + [pair.features for pair in model.pairs]
        return [tuple(map(schema.name, terms[number])) for number in model.listed_terms]

    @property
    def intercept_(self) -> Any:
        """The mean score of the training rows: a float, or one per class."""
        intercept = self._model().intercept
        return float(intercept[0]) if len(intercept) == 1 else intercept.copy()

    @property
    def term_importances_(self) -> Floats:
        """Each term's share of the mean absolute contribution to the training scores."""
        model = self._model()
        return model.term_importances()[model.listed_terms]

    @property
    def feature_importances_(self) -> Floats:
        """Each feature's share of the same: its own term's, and half of each of its pairs'."""
        return self._model().feature_importances()

    def contributions(self, X: Any, *, features: Any = None) -> Array:
        """What each term adds to each row's score, compared with its training average.

        Summed over all terms, plus `intercept_`, they equal the score: `decision_function(X)`, or
        a regressor's prediction, or with a log link the logarithm of that for an exposure of 1.

        Parameters
        ----------
        X : array, list of rows, data frame or sparse matrix of shape (rows, features)
        features : list of names or indices, default=None
            The terms to report, in this order; a tuple of two in the list is a pair. None means
            all of `terms_`.

        Returns
        -------
        array of shape (rows, terms), or (rows, terms, classes) for more than two classes
            It is dense even if X is sparse, and a CuPy array if X is on a GPU.
        """
        model = self._model()
        terms = find_terms(model, features)
        if terms is None and model.fitted_with.exposure is not None:
            terms = model.listed_terms
        return drop_single_output(contributions(model, self._scorer(), X, terms))

    def scorecard(
        self,
        points: Sequence[float] | None = None,
        *,
        good: Any = None,
        X: Any = None,
        y: Any = None,
        whole: bool = False,
        sample_weight: Any = None,
        offset: Any = None,
        reference: str | None = None,
    ) -> Scorecard:
        """The model as a table: each range's training count, mean outcome and score.

        Parameters
        ----------
        points : (base points, base odds, points to double the odds), default=None
            Rescales the scores. (600, 50, 20) puts odds of 50 to 1 for `good` at 600 points, and
            odds of 100 to 1 at 620.
        good : label, default=None
            Of two classes, the one that high points stand for. None means that of the card that
            this model was made from, or else `classes_[1]`. The card says which it is.
        X, y, sample_weight, offset : default=None
            New rows to monitor, with their outcomes if those are known. Each line then has its
            share of them and what was predicted, and each term its stability index.
        whole : bool, default=False
            Round each line's points to a whole number.
        reference : {None, "largest"}, default=None
            With "largest", each term's largest line scores 0, or has the factor 1, and the base
            takes up the rest, as in a rating table.
        """
        model, new_rows = self._model(), None
        if X is not None:
            if y is not None:
                model.require_offset(offset, "a scorecard with y")
            new_rows = NewRows.read(model, self._scorer(), X, y, sample_weight, offset)
        elif y is not None or sample_weight is not None or offset is not None:
            raise ValueError("y, sample_weight and offset belong to new rows; pass X too")
        return Scorecard(model, points, good, whole, new_rows, reference)

    def points(
        self, X: Any, points: Sequence[float], *, good: Any = None, whole: bool = False
    ) -> Array:
        """Each row's total on `scorecard(points, good=good, whole=whole)`, (rows,).

        Two classes need `good`, unless the model was made from a card of points. With more, the
        total is that of the class `good`, or with none (rows, classes).
        """
        model = in_points(self._model(), points, good, whole)
        require_good(model, good, "points")
        finish = partial(of_output, find_good(model, good).output)
        return self._scorer().score(model, finish, X)

    def reasons(
        self, X: Any, n: int = 4, *, good: Any = None, groups: Any = None, against: str = "average"
    ) -> tuple[NDArray[Any], Floats]:
        """The terms that count most against each row.

        Parameters
        ----------
        X : array, list of rows, data frame or sparse matrix of shape (rows, features)
        n : int, default=4
            The most reasons for a row.
        good : label, default=None
            The class that reasons count against, or for a regressor "high" or "low". Only a model
            that was made from a card of points can do without it.
        groups : dict, default=None
            Columns that count as one reason, such as {"grade": ["grade", "sub_grade"]}.
        against : {"average", "best"}, default="average"
            What a reason is measured from: its term's training average, or its best line.

        Returns
        -------
        names, sizes : NumPy arrays of shape (rows, n)
            The worst reason is first. Sizes are positive, in the units of the score. A row with
            fewer reasons ends with None and 0.
        """
        require_good(self._model(), good, "reasons")
        return reasons(self._model(), self._scorer(), X, n, good, groups, against)

    def with_scorecard(self, frame: Any) -> Self:
        """A new fitted estimator that scores as an edited scorecard says.

        Parameters
        ----------
        frame : pandas, polars or pyarrow table, or the path of a CSV file
            This model's `scorecard().to_frame()` or `to_csv(path)`, of scores or of points, with
            changes to `score`, `factor`, `low`, `high` or `categories`, or to which lines it has.
        """
        model = read_scorecard(self._model(), frame)
        warn_of_broken_constraints(model, self._directions(model))
        return self._with_model(model)

    def plot(
        self,
        kind: str = "steps",
        X: Any = None,
        y: Any = None,
        *,
        features: Any = None,
        classes: Any = None,
        sample_weight: Any = None,
        offset: Any = None,
    ) -> Any:
        """Draw the model, and return the matplotlib figure.

        Parameters
        ----------
        kind : {"steps", "error", "contributions", "calibration"}, default="steps"
            Step functions over the training distribution, and heat maps of pairs; AdaBoost's error
            by round, of each stump and, given `X` and `y`, of the model on those rows; the
            contributions of the one row `X`; or what is predicted for `X` against `y`.
        features : list of names or indices, default=None
            The terms to draw; a tuple of two in the list is a pair. None means the largest.
        classes : label or list of labels, default=None
            Of more than two classes, those to draw. None means the six largest, or for
            "contributions" the predicted one.
        sample_weight, offset : numbers of shape (rows,), default=None
            Of the rows of "calibration".
        """
        model = self._model()
        check_plot_arguments(
            kind, X=X, y=y, features=features, sample_weight=sample_weight, offset=offset
        )
        terms = find_terms(model, features)
        if kind == "contributions":
            return draw_waterfall(model, self._scorer(), X, terms, classes)
        if kind == "steps":
            return draw_steps(model, terms, find_outputs(model, classes))
        if kind == "calibration":
            model.require_offset(offset, "the calibration plot")
            rows = NewRows.read(model, self._scorer(), X, y, sample_weight, offset)
            return draw_calibration(model, rows, find_outputs(model, classes))
        return self._plot_errors(X, y, find_outputs(model, classes))

    def report(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        segments: Any = (),
        points: Sequence[float] | None = None,
        good: Any = None,
    ) -> Report:
        """What the model is, and how it ranks and fits these rows: figures, tables and one page.

        Parameters
        ----------
        segments : list of names or indices, data frame, series or dict, default=()
            Columns to compare outcomes and approvals by. The model need not use them. A list names
            columns of X; the others hold their own, with a value for each row.
        points : (base points, base odds, points to double the odds), default=None
            Gives the card and the cut-offs in points, as `scorecard` does.
        good : label, default=None
            Of two classes, the one to approve. None means that of the card that this model was
            made from, or else the commoner class in training. The page says which it is. The card
            is always that of `scorecard(points, good=good)`.
        """
        model = self._model()
        model.require_offset(offset, "a report")
        if y is None:
            raise ValueError("a report compares predictions with outcomes; pass y")
        subject = Subject.of(model, self._loss_of_numbers(), points, good)
        given, defaults = self.get_params(deep=False), self._stored_kind()().get_params()
        settings = Settings.of(type(self).__name__, __version__, given, defaults)
        rows = NewRows.read(model, self._scorer(), X, y, sample_weight, offset)
        columns = read_segments(segments, X, rows.table.n_rows)
        return Report(subject, settings, rows, columns, self.n_jobs)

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
        against: str = "average",
    ) -> str:
        """One SELECT that gives the `keep` columns of a table, `score` and `probability`.

        With more than two classes it gives `score_<class>` and `probability_<class>` for each.
        A regressor gives `score` and `prediction`.

        Parameters
        ----------
        table : str or list of str
            A name, "schema.name", or the exact parts of a qualified name. Its columns are named
            as in training, or else x0, x1 and so on.
        keep : str or list of str, default=()
            Columns to copy into the result, such as a key.
        points, good, whole : default=None
            As for `points`. With `points`, the result also has the column `points`.
        reasons : int, default=0
            How many reasons to give, as `reason_1`, `reason_2` and so on.
        groups, against : default=None and "average"
            As for `reasons`.
        """
        return to_sql(self._model(), table, keep, points, good, whole, reasons, groups, against)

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
        min_share: float | None = None,
        offset: Any = None,
    ) -> Self:
        """A new fitted estimator with a short scorecard, whose scores are refitted on these rows.

        Parameters
        ----------
        sample_weight, offset : numbers of shape (rows,), default=None
            A model that was fitted with either needs it again. For none, pass 1 and 0.
        max_lines : int, default=40
            The most lines, apart from the base; with more than two classes, for each.
        min_share : float, default=None
            The least share of the rows in a line, unless it is for missing or special values, or
            comes from `bins`. None means 1% of the rows, or a tenth of a rare class.
        """
        model = self._model()
        check_parameters({"max_lines": max_lines, "min_share": min_share})
        short = simplify(
            model,
            Inputs(X, y, sample_weight, offset),
            self._reading("simplify"),
            max_lines=int(max_lines),
            min_share=None if min_share is None else float(min_share),
            directions=self._directions(model),
            bins=self.bins,
        )
        return self._with_model(short)

    def refit(
        self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, fixed: Any = ()
    ) -> Self:
        """A new fitted estimator with the same lines, whose scores and counts are of these rows.

        Parameters
        ----------
        sample_weight, offset : numbers of shape (rows,), default=None
            A model that was fitted with either needs it again. For none, pass 1 and 0.
        fixed : list of names or indices, a mask, or a list of lines, default=()
            The scores to hold: those of these terms, of which a tuple of two is a pair, or of these
            rows of `scorecard()`. A column with a fixed line also holds its largest line, which is
            a GLM's base level, and its pairs. A pair with a fixed line is held whole.
        """
        model, inputs = self._model(), Inputs(X, y, sample_weight, offset)
        directions = self._directions(model)
        model = refit_card(model, inputs, self._reading("refit"), fixed, directions)
        warn_of_broken_constraints(model, directions)
        return self._with_model(model)

    @property
    def bins_(self) -> dict[Any, Any]:
        """The scorecard's cut points and groups of categories, to pass as `bins` to a new fit."""
        model = self._model()
        return {name: own for name, own in bins_of(model).items() if name != model.exposure_name}

    def _with_model(self, model: AdditiveModel) -> Self:
        """A new estimator with the same parameters and notes, and this model."""
        before, other = self._model(), clone(self)
        if model.score_bands is before.score_bands:  # A refit has made new ones.
            model = replace(model, score_bands=before.bands_after_edit(model))
        other.model_, other.backend_ = self._without_unused_labels(model), self.backend_
        if hasattr(self, "notes_"):
            other.notes_ = self.notes_
        return other

    def _model(self) -> AdditiveModel:
        return self._fitted()

    def _reading(self, method: str) -> Reading:
        check_parameters(self.get_params(deep=False))
        return Reading(
            method, self._scorer(), self._weights_are_repeats, self._loss, self._class_weight_shift
        )

    def _binning(self) -> Binning:
        return Binning(
            self.categorical_features,
            self.max_bins,
            keeps_levels=self.monotonic_cst is not None,
            min_leaf=self.min_samples_leaf,
            bins=self.bins,
            special_values=self.special_values,
        )

    def _finish_boosting(self, model: AdditiveModel, training: Training) -> None:
        terms = model.terms
        if self.bins or self.special_values:  # Only these can leave a range of values with no rows.
            terms = [model.features.with_empty_bins_filled(term) for term in terms]
        model = replace(model, terms=terms, fitted_with=training.dataset.fitted_with)
        self._finish_fit(self._without_unused_labels(model), training.backend_name)

    def _without_unused_labels(self, model: AdditiveModel) -> AdditiveModel:
        """Keep a column's categories only if the model uses the column, or `bins` lists it."""
        schema, bins = model.features.schema, self.bins or {}
        if schema.has_old_bins and model.history is not None:
            return model  # Old bins cannot be learnt again, so a warm start needs all their labels.
        names = set(map(str, bins))
        listed = [f for f in schema.categories if f in bins or str(schema.name(f)) in names]
        kept = {*model.used_features.tolist(), *listed}
        return replace(model, features=model.features.with_labels_only_for(kept))

    def _directions(self, model: AdditiveModel) -> Mapping[int, int]:
        features = model.features
        return resolve_directions(self.monotonic_cst, features.schema, len(features.counts))

    def _loss(self, dataset: Dataset) -> Loss:
        """What `simplify` and `refit` fit the scores to. Each estimator has its own."""
        raise NotImplementedError

    def _loss_of_numbers(self) -> Loss | None:
        """A regressor's loss."""
        return None

    def _class_weight_shift(self, totals: ClassTotals) -> Floats | float:
        """What `class_weight` adds to the log odds."""
        return 0.0

    def _plot_errors(self, X: Any, y: Any, outputs: list[int]) -> Any:
        raise ValueError(
            f"plot('error') draws AdaBoost's rounds, which {type(self).__name__} lacks"
        )
