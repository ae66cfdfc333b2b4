"""The additive estimators: boosted stumps and a smooth half, over columns and pairs of columns."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import RegressorMixin
from sklearn.utils import check_random_state

from gpustump.additive.fit import GradientSettings, fit_gradient
from gpustump.additive.losses import Loss
from gpustump.additive.pairs import default_pair_count
from gpustump.binning.dataset import Binning, Dataset
from gpustump.binning.own_bins import lists_by_feature
from gpustump.estimators.base import Classifier, accuracy, r2
from gpustump.estimators.boosted import BoostedEstimator
from gpustump.estimators.parameters import (
    check_parameters,
    resolve_class_weights,
    resolve_directions,
    resolve_pairs,
)
from gpustump.inputs.arrays import Array, Floats
from gpustump.inputs.labels import ClassTotals
from gpustump.inputs.partition import Inputs, Partition
from gpustump.inputs.sample import SAMPLE_ROWS, DrawnRows, spread
from gpustump.inputs.schema import find_column
from gpustump.model.link import drop_single_output, likeliest
from gpustump.training import Training

# How "auto" weighs a fit: as this many rounds of AdaBoost, unless the table is tiny.
_EQUIVALENT_ROUNDS = 10_000
_TINY_CELLS = 1000
_CELLS_FOR_A_GPU = 5_000_000

_USUAL_TWEEDIE_POWER = 1.5
_MEDIAN = 0.5


class AdditiveEstimator(BoostedEstimator):
    """What the classifier and the regressor share, which is all but the loss."""

    smoothness: float
    min_frequency: int
    interactions: Any
    n_bags: int | str
    learning_rate: float
    max_rounds: int
    random_state: Any
    verbose: bool

    _weights_are_repeats = False

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        offset_val: Any = None,
    ) -> Self:
        """Fit the model to a table. If the fit fails, the estimator stays as it was.

        Parameters
        ----------
        X : array, list of rows, data frame or sparse matrix of shape (rows, features)
            A Dask array or data frame is trained on by the workers of the active Client.
        y : of shape (rows,)
        sample_weight : numbers of shape (rows,), default=None
            How much each row counts. For a table of counts, pass the counts themselves.
        offset : numbers of shape (rows,), default=None
            Added to each row's score, such as another model's. Pass it again to predict.
        groups : labels of shape (rows,), default=None
            Rows with the same label, such as one customer's, are held out together, and do not
            count as independent evidence.
        X_val, y_val, sample_weight_val, offset_val : default=None
            The rows whose loss ends the boosting of stumps, in place of those that the bags hold
            out. The smooth half does not use them.
        """
        self._check_parameters()
        inputs = Inputs(X, y, sample_weight, offset, groups)
        validation = Inputs(X_val, y_val, sample_weight_val, offset_val)
        _check_validation(inputs, validation)
        name, has_classes = type(self).__name__, isinstance(self, Classifier)
        with Training.open(inputs, self.n_jobs, has_classes, self._weights_are_repeats) as training:
            dataset = training.dataset
            loss = self._loss(dataset)
            _check_target(dataset, loss, "y")
            cells = dataset.totals.n_rows * dataset.summaries[0].n_features
            rounds = _EQUIVALENT_ROUNDS if cells > _TINY_CELLS else 1
            training.open_backends(self.backend, rounds, upload=cells >= _CELLS_FOR_A_GPU)
            self._learn_bins(training)

            watched = None
            if X_val is not None:
                with training.open_validation(validation, name) as rows:
                    _check_target(rows, loss, "y_val")
                    if (exposure := dataset.fitted_with.exposure) is not None:
                        rows.use_exposure(dataset.schema, exposure, name)
                    watched = rows.draw(partial(spread, size=SAMPLE_ROWS))
            shift = self._class_weight_shift(dataset.totals)
            model = fit_gradient(training, self._settings(dataset, loss, inputs, watched))
            model = training.with_score_bands(replace(model, intercept=model.intercept + shift))
        self._finish_boosting(model, training)
        return self

    def _check_parameters(self) -> None:
        check_parameters(self.get_params(deep=False))

    def _binning(self) -> Binning:
        min_frequency, only_stumps = int(self.min_frequency), self.smoothness == 0
        return (
            super()._binning()._replace(min_frequency=min_frequency, groups_categories=only_stumps)
        )

    def _learn_bins(self, training: Training) -> None:
        training.learn_bins(self._binning(), type(self).__name__)

    def _settings(
        self, dataset: Dataset, loss: Loss, inputs: Inputs, watched: DrawnRows | None
    ) -> GradientSettings:
        schema = dataset.schema
        directions = resolve_directions(self.monotonic_cst, schema, len(dataset.totals.classes))
        pairs = resolve_pairs(self.interactions, schema, directions)
        return GradientSettings(
            loss=loss,
            smoothness=float(self.smoothness),
            max_bins=int(self.max_bins),
            pairs=default_pair_count(schema.n_features) if pairs is None else pairs,
            n_bags=None if isinstance(self.n_bags, str) else int(self.n_bags),
            learning_rate=float(self.learning_rate),
            max_rounds=int(self.max_rounds),
            min_leaf=int(self.min_samples_leaf or 1),
            directions=directions,
            seed=int(check_random_state(self.random_state or 0).randint(2**31)),
            has_groups=inputs.groups is not None,
            validation=watched,
            verbose=bool(self.verbose),
        )


def _check_validation(inputs: Inputs, validation: Inputs) -> None:
    if validation.X is None:
        if any(part is not None for part in validation):
            raise ValueError("validation rows need X_val and y_val")
    elif (inputs.offset is None) != (validation.offset is None):
        raise ValueError("offset and offset_val go together; give both, or neither")


def _check_target(dataset: Dataset, loss: Loss, name: str) -> None:
    dataset.partitions.tell_partitions(partial(_check_partition, loss=loss, name=name))


def _check_partition(partition: Partition, loss: Loss, name: str) -> None:
    if partition.values is not None:
        loss.check_target(partition.values, name)


class AdditiveClassifier(Classifier, AdditiveEstimator):
    """A sum of step functions of columns and of pairs, fitted to the log loss. It needs no tuning.

    Parameters
    ----------
    smoothness : float, default=0.5
        The model is the mean of boosted stumps and a smooth half, and this is the smooth half's
        share. 1 gives gentle curves. 0 gives stumps only, with no standard errors.
    min_frequency : int, default=5
        The fewest rows for which a category gets a score of its own, and its label is saved.
    interactions : "auto", int or list of pairs, default="auto"
        The most pairs of columns for each half to look for, or the pairs to use. 0 gives one step
        function for each column. "auto" is three for each column, but from 45 to 100.
    n_bags : "auto" or int, default="auto"
        How many models of stumps to average, up to 64. "auto" is 8, or 1 above 250,000 rows.
    learning_rate : float, default=0.3
        Multiplies each stump's outputs.
    max_rounds : int, default=50_000
        The most stumps for the columns, and then again with the pairs. A fit usually stops sooner.
        It does not limit the smooth half.
    max_bins : int, default=255
        The most bins for a feature's values, from 2 to 255. Missing values have one more.
    min_samples_leaf : int, default=5
        The fewest rows in a stump's branch, and in each level end of a smooth curve. A row that is
        a count is that many. It does not limit the smooth half's pairs or categories.
    categorical_features : "auto" or list, default="auto"
        Text and categorical columns are always categories. A list of names, indices or flags adds
        other columns.
    bins : dict, default=None
        Fixes some columns' cut points or groups of categories, as in
        `{"age": [25, 40], "home": [["own", "mortgage"], ["rent"]]}`. A value equal to a cut point
        is in the lower bin. Unlisted categories share a bin. An empty list leaves a column out.
    special_values : dict, default=None
        Codes that each get a score of their own, outside a column's order and any constraint, as
        in `{"dti": [-999]}`.
    handle_unknown : {"warn", "error", "ignore"}, default="warn"
        What scoring does about categories that training did not have, in a column that is used.
    monotonic_cst : list or dict, default=None
        +1 for a column whose rise never lowers the score, -1 for the reverse, 0 for neither.
        Not for more than two classes. A constrained column takes part in no pair.
    class_weight : "balanced" or dict, default=None
        Multiplies each class's odds, by shifting the intercept.
    backend : {"auto", "cupy", "numba", "numpy"}, default="auto"
        Where to train. Every backend gives the same model.
    n_jobs : int, default=None
        The most CPU threads. None means as many as the work and the machine's limits allow.
    random_state : int or RandomState, default=None
        Picks each bag's rows and thresholds. None is the same as 0.
    verbose : bool, default=False
        Show a progress bar.

    Examples
    --------
    >>> X = [[a, b] for a in (0, 1) for b in (0, 1)] * 25
    >>> model = AdditiveClassifier().fit(X, [a != b for a, b in X])
    >>> model.terms_
    [(0,), (1,), (0, 1)]
    >>> model.predict([[0, 1], [1, 1]]).tolist()
    [True, False]
    """

    def __init__(
        self,
        *,
        smoothness: float = 0.5,
        min_frequency: int = 5,
        interactions: Any = "auto",
        n_bags: int | str = "auto",
        learning_rate: float = 0.3,
        max_rounds: int = 50_000,
        max_bins: int = 255,
        min_samples_leaf: int = 5,
        categorical_features: Any = "auto",
        bins: Any = None,
        special_values: Any = None,
        handle_unknown: str = "warn",
        monotonic_cst: Any = None,
        class_weight: Any = None,
        backend: str = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.smoothness = smoothness
        self.min_frequency = min_frequency
        self.interactions = interactions
        self.n_bags = n_bags
        self.learning_rate = learning_rate
        self.max_rounds = max_rounds
        self.max_bins = max_bins
        self.min_samples_leaf = min_samples_leaf
        self.categorical_features = categorical_features
        self.bins = bins
        self.special_values = special_values
        self.handle_unknown = handle_unknown
        self.monotonic_cst = monotonic_cst
        self.class_weight = class_weight
        self.backend = backend
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def decision_function(self, X: Any, *, offset: Any = None) -> Array:
        """The score: (rows,), the log odds of `classes_[1]`; or (rows, classes)."""
        return self._scorer().score(self._model(), drop_single_output, X, offset)

    def predict(self, X: Any, *, offset: Any = None) -> NDArray[Any]:
        """Each row's most likely class, as a NumPy array."""
        return self._scorer().score(self._model(), partial(likeliest, self.classes_), X, offset)

    def predict_proba(self, X: Any, *, offset: Any = None) -> Array:
        """The probability of each class, (rows, classes)."""
        model = self._model()
        return self._scorer().score(model, model.link.probabilities, X, offset)

    def predict_log_proba(self, X: Any, *, offset: Any = None) -> Array:
        """The logarithm of `predict_proba`."""
        model = self._model()
        return self._scorer().score(model, model.link.log_probabilities, X, offset)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The accuracy, weighted by `sample_weight`. A fit with an offset needs one here."""
        self._model().require_offset(offset, "score")
        return accuracy(self.predict, Inputs(X, y, sample_weight, offset))

    def _loss(self, dataset: Dataset) -> Loss:
        return Loss.for_classes(len(dataset.totals.classes))

    def _class_weight_shift(self, totals: ClassTotals) -> Floats | float:
        class_weights = resolve_class_weights(self.class_weight, totals)
        if class_weights is None:
            return 0.0
        logs = np.log(class_weights)
        return logs[1] - logs[0] if len(logs) == 2 else logs


class AdditiveRegressor(RegressorMixin, AdditiveEstimator):
    """A sum of step functions of columns and of pairs, which predicts a number.

    It has the parameters of `AdditiveClassifier`, apart from `class_weight`, and these:

    Parameters
    ----------
    loss : {"squared_error", "poisson", "gamma", "tweedie", "quantile"}, default="squared_error"
        With "poisson", "gamma" and "tweedie", the prediction is exp(score), so terms multiply.
    tweedie_power : float, default=1.5
        For "tweedie": from 1, which is Poisson, to 2, which is gamma.
    quantile : float, default=0.5
        For "quantile": the share of targets that should be at or below their prediction.
    exposure : str or int, default=None
        The column of X that y grows in proportion to, such as years insured. It is no feature:
        every prediction is multiplied by it, and the scorecard gives rates. It needs a log link.

    Examples
    --------
    >>> floor_area = [[40], [60], [80], [100]] * 25
    >>> model = AdditiveRegressor().fit(floor_area, [3 * area for [area] in floor_area])
    >>> model.predict([[60], [100]]).round().tolist()
    [180.0, 300.0]
    """

    def __init__(
        self,
        *,
        loss: str = "squared_error",
        tweedie_power: float = _USUAL_TWEEDIE_POWER,
        quantile: float = _MEDIAN,
        exposure: str | int | None = None,
        smoothness: float = 0.5,
        min_frequency: int = 5,
        interactions: Any = "auto",
        n_bags: int | str = "auto",
        learning_rate: float = 0.3,
        max_rounds: int = 50_000,
        max_bins: int = 255,
        min_samples_leaf: int = 5,
        categorical_features: Any = "auto",
        bins: Any = None,
        special_values: Any = None,
        handle_unknown: str = "warn",
        monotonic_cst: Any = None,
        backend: str = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.loss = loss
        self.tweedie_power = tweedie_power
        self.quantile = quantile
        self.exposure = exposure
        self.smoothness = smoothness
        self.min_frequency = min_frequency
        self.interactions = interactions
        self.n_bags = n_bags
        self.learning_rate = learning_rate
        self.max_rounds = max_rounds
        self.max_bins = max_bins
        self.min_samples_leaf = min_samples_leaf
        self.categorical_features = categorical_features
        self.bins = bins
        self.special_values = special_values
        self.handle_unknown = handle_unknown
        self.monotonic_cst = monotonic_cst
        self.backend = backend
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def predict(self, X: Any, *, offset: Any = None) -> Array:
        """Each row's predicted mean or quantile, (rows,). With an exposure, its expected total."""
        model = self._model()
        return self._scorer().score(model, model.link.predictions, X, offset)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The R² of `predict`, weighted by `sample_weight`. A fit with an offset needs one here."""
        self._model().require_offset(offset, "score")
        return r2(self.predict, Inputs(X, y, sample_weight, offset))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss not in ("squared_error", "quantile")
        return tags

    def _check_parameters(self) -> None:
        super()._check_parameters()
        loss = Loss.for_numbers(self.loss, self.tweedie_power, self.quantile)
        if self.tweedie_power not in (_USUAL_TWEEDIE_POWER, loss.power):
            raise ValueError(
                f"tweedie_power={self.tweedie_power:g} has no effect with loss={self.loss!r}; "
                "pass loss='tweedie', or leave tweedie_power out"
            )
        if self.quantile != _MEDIAN and self.loss != "quantile":
            raise ValueError(
                f"quantile={self.quantile:g} has no effect with loss={self.loss!r}; "
                "pass loss='quantile', or leave quantile out"
            )
        if self.exposure is not None and loss.link.name != "log":
            raise ValueError(
                f"exposure multiplies the prediction, which does not suit loss={self.loss!r}; "
                "pass loss='poisson', 'gamma' or 'tweedie'"
            )

    def _learn_bins(self, training: Training) -> None:
        """The exposure is left out of the bins, and joins the offset."""
        if self.exposure is None:
            return super()._learn_bins(training)
        dataset, name = training.dataset, type(self).__name__
        names, n_features = dataset.summaries[0].names, dataset.summaries[0].n_features
        feature = find_column(names, n_features, self.exposure, "exposure")
        own_bins = lists_by_feature(self.bins, names, n_features, "bins")
        if own_bins.get(feature):
            raise ValueError(
                f"bins has column {self.exposure!r}, the exposure; remove it from bins"
            )
        own_bins[feature] = []
        by_name = {f if names is None else names[f]: items for f, items in own_bins.items()}
        training.learn_bins(self._binning()._replace(bins=by_name), name)
        if feature in dataset.schema.categories or feature in dataset.schema.units:
            raise ValueError(
                f"the exposure, column {self.exposure!r}, must hold plain numbers; convert it"
            )
        dataset.use_exposure(dataset.schema, feature, name)

    def _loss(self, dataset: Dataset) -> Loss:
        return self._loss_of_numbers()

    def _loss_of_numbers(self) -> Loss:
        return Loss.for_numbers(self.loss, self.tweedie_power, self.quantile)
