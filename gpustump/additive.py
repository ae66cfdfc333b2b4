"""The additive estimators: gradient-boosted stumps over columns and pairs of columns."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import RegressorMixin
from sklearn.utils import check_random_state

from gpustump.base import Classifier
from gpustump.boosted import BoostedEstimator
from gpustump.boosting.gradient.fit import GradientSettings, fit_gradient
from gpustump.boosting.gradient.losses import Loss
from gpustump.boosting.gradient.pairs import default_pair_count
from gpustump.boosting.training import Training
from gpustump.data.arrays import Array, Floats, is_dask, to_host
from gpustump.data.dataset import Dataset
from gpustump.data.drawing import DrawnRows
from gpustump.data.partition import Inputs, Partition
from gpustump.data.row_values import read_numbers, read_weights
from gpustump.data.sample import SAMPLE_ROWS, spread
from gpustump.data.totals import ClassTotals
from gpustump.model.link import drop_single_output, likeliest
from gpustump.parameters import (
    check_parameters,
    resolve_class_weights,
    resolve_directions,
    resolve_pairs,
)

# How "auto" weighs a fit: as this many rounds of AdaBoost, unless the table is tiny.
_EQUIVALENT_ROUNDS = 10_000
_TINY_CELLS = 1000
_CELLS_FOR_A_GPU = 5_000_000


class AdditiveEstimator(BoostedEstimator):
    """What the classifier and the regressor share, which is all but the loss."""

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
        """Boost stumps on a table. If the fit fails, the estimator stays as it was.

        Parameters
        ----------
        X : array, list of rows, data frame or sparse matrix of shape (rows, features)
            A Dask array or data frame is trained on by the workers of the active Client.
        y : of shape (rows,)
        sample_weight : numbers of shape (rows,), default=None
            Only their proportions matter.
        offset : numbers of shape (rows,), default=None
            Added to each row's score, such as the log of its exposure. Pass it again to predict.
        groups : labels of shape (rows,), default=None
            Rows with the same label, such as one customer's, are held out together.
        X_val, y_val, sample_weight_val, offset_val : default=None
            The rows whose loss ends the fit, in place of those that the bags hold out.
        """
        check_parameters(self.get_params(deep=False))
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
            training.learn_bins(self._binning(), name)

            watched = None
            if X_val is not None:
                with training.open_validation(validation, name) as rows:
                    _check_target(rows, loss, "y_val")
                    watched = rows.draw(partial(spread, size=SAMPLE_ROWS))
            shift = self._class_weight_shift(dataset.totals)
            model = fit_gradient(training, self._settings(dataset, loss, inputs, watched))
        model = replace(model, intercept=model.intercept + shift)
        self._finish_fit(self._with_empty_bins_filled(model), training.backend_name)
        return self

    def _settings(
        self, dataset: Dataset, loss: Loss, inputs: Inputs, watched: DrawnRows | None
    ) -> GradientSettings:
        schema = dataset.schema
        directions = resolve_directions(self.monotonic_cst, schema, len(dataset.totals.classes))
        pairs = resolve_pairs(self.interactions, schema, directions)
        return GradientSettings(
            loss=loss,
            pairs=default_pair_count(schema.n_features) if pairs is None else pairs,
            n_bags=None if isinstance(self.n_bags, str) else int(self.n_bags),
            learning_rate=float(self.learning_rate),
            max_rounds=int(self.max_rounds),
            min_leaf=int(self.min_samples_leaf or 1),
            directions=directions,
            seed=int(check_random_state(self.random_state or 0).randint(2**31)),
            has_groups=inputs.groups is not None,
            has_offset=inputs.offset is not None,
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
    interactions : "auto", int or list of pairs, default="auto"
        The most pairs of columns to look for, or the pairs to use. 0 gives one step function for
        each column. "auto" is three for each column, but from 45 to 100.
    n_bags : "auto" or int, default="auto"
        How many models to average, up to 64. "auto" is 8, or 1 above 250,000 rows.
    learning_rate : float, default=0.3
        Multiplies each stump's outputs.
    max_rounds : int, default=50_000
        The most stumps for the columns, and then again with the pairs. A fit usually stops sooner.
    max_bins : int, default=255
        The most bins for a feature's values, from 2 to 255. Missing values have one more.
    min_samples_leaf : int, default=4
        The fewest rows in a branch.
    categorical_features : "auto" or list, default="auto"
        Text and categorical columns always have a branch per category. A list of names, indices
        or flags names other columns that should.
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
        interactions: Any = "auto",
        n_bags: int | str = "auto",
        learning_rate: float = 0.3,
        max_rounds: int = 50_000,
        max_bins: int = 255,
        min_samples_leaf: int = 4,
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
    loss : {"squared_error", "poisson", "gamma", "tweedie"}, default="squared_error"
        With any but the first, the prediction is exp(score), so the terms multiply.
    tweedie_power : float, default=1.5
        For "tweedie": from 1, which is Poisson, to 2, which is gamma.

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
        tweedie_power: float = 1.5,
        interactions: Any = "auto",
        n_bags: int | str = "auto",
        learning_rate: float = 0.3,
        max_rounds: int = 50_000,
        max_bins: int = 255,
        min_samples_leaf: int = 4,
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
        """Each row's predicted mean, (rows,)."""
        model = self._model()
        return self._scorer().score(model, model.link.predictions, X, offset)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The R² of `predict`, weighted by `sample_weight`."""
        predicted = self.predict(X)
        if is_dask(predicted):
            from gpustump.cluster.scoring import cluster_r2

            return cluster_r2(self.predict, X, y, sample_weight)
        from sklearn.metrics import r2_score  # It is slow to import.

        values, weights = (
            read_numbers(y, len(predicted), "y"),
            read_weights(sample_weight, len(predicted)),
        )
        return float(r2_score(values, to_host(predicted), sample_weight=weights))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss != "squared_error"
        return tags

    def _loss(self, dataset: Dataset) -> Loss:
        return Loss.for_numbers(self.loss, self.tweedie_power)
