"""The AdaBoost estimator."""

from collections.abc import Iterator
from copy import deepcopy
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_random_state

from gpustump.adaboost.calibration import class_weight_shift
from gpustump.adaboost.fit import Settings, Validation, fit_adaboost
from gpustump.adaboost.sample import ClassSample, draw_by_class
from gpustump.adaboost.special import fit_with_special_values
from gpustump.adaboost.staged import (
    history_of,
    staged_accuracies,
    staged_scores,
    staged_weights,
)
from gpustump.adaboost.stopping import HeldOut
from gpustump.additive.losses import Loss
from gpustump.backends.by_class import check_weight_count
from gpustump.binning.dataset import Dataset
from gpustump.estimators.base import Classifier
from gpustump.estimators.boosted import BoostedEstimator
from gpustump.estimators.parameters import (
    check_parameters,
    resolve_class_weights,
    resolve_directions,
    without_base_estimator,
)
from gpustump.inputs.arrays import Array, Floats
from gpustump.inputs.labels import ClassTotals
from gpustump.inputs.partition import Inputs
from gpustump.model.additive import AdditiveModel
from gpustump.model.link import drop_single_output, likeliest
from gpustump.model.words import Split, describe_history
from gpustump.report.plots import draw_errors
from gpustump.training import Training


class AdaBoostClassifier(Classifier, BoostedEstimator):
    """AdaBoost over decision stumps. It gives the same model, bit for bit, on every backend.

    Parameters
    ----------
    n_estimators : int, default=200
        The most rounds. A round adds one stump, or with more than two classes one per class.
    learning_rate : float, default=1.0
        Multiplies each stump's weight.
    algorithm : {"discrete", "real"}, default="discrete"
        Whether each branch votes -1 or +1, or outputs half its log odds.
    max_bins : int, default=255
        The most bins for a feature's values, from 2 to 255. Missing values have one more.
    min_samples_leaf : int, default=None
        The fewest rows in a branch, counted by sample weight. None means 1 for "discrete", and
        20 for "real" (less under 500 rows).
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
        For two classes only.
    class_weight : "balanced" or dict, default=None
        Multiplies each class's odds, by shifting the intercept.
    early_stopping : bool, default=False
        Stop when the validation log loss stops falling, and keep the rounds up to its lowest.
    validation_fraction : float, default=0.1
        The share of each class held out for early stopping, if `fit` gets no `X_val`.
    n_iter_no_change : int, default=50
        How many rounds without a new lowest loss end the fit.
    warm_start : bool, default=False
        Keep the stumps of the previous fit on the same data, and add more up to `n_estimators`.
    backend : {"auto", "cupy", "numba", "numpy"}, default="auto"
        Where to train. A named backend that cannot run raises an error.
    n_jobs : int, default=None
        The most CPU threads. None means as many as the work and the machine's limits allow.
    random_state : int or RandomState, default=None
        Picks the rows held out for early stopping; None is the same as 0. Nothing else is random.
    verbose : bool, default=False
        Show a progress bar with the training error.

    Examples
    --------
    >>> income = [[20], [35], [50], [90], [120], [150]]
    >>> model = AdaBoostClassifier().fit(income, ["risky"] * 3 + ["safe"] * 3)
    >>> model.stumps_
    [x[0] <= 70: -1; x[0] > 70: +1 (error 0)]
    >>> model.predict([[100]]).tolist()
    ['safe']
    """

    _weights_are_repeats = True

    @without_base_estimator(TypeError)
    def __init__(
        self,
        n_estimators: int = 200,
        *,
        learning_rate: float = 1.0,
        algorithm: str = "discrete",
        max_bins: int = 255,
        min_samples_leaf: int | None = None,
        categorical_features: Any = "auto",
        bins: Any = None,
        special_values: Any = None,
        handle_unknown: str = "warn",
        monotonic_cst: Any = None,
        class_weight: Any = None,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 50,
        warm_start: bool = False,
        backend: str = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.algorithm = algorithm
        self.max_bins = max_bins
        self.min_samples_leaf = min_samples_leaf
        self.categorical_features = categorical_features
        self.bins = bins
        self.special_values = special_values
        self.handle_unknown = handle_unknown
        self.monotonic_cst = monotonic_cst
        self.class_weight = class_weight
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.warm_start = warm_start
        self.backend = backend
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @without_base_estimator(ValueError)
    def set_params(self, **parameters: Any) -> Self:
        """Set parameters by name."""
        return super().set_params(**parameters)

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Boost stumps on a table. If the fit fails, the estimator stays as it was.

        Parameters
        ----------
        X : array, list of rows, data frame or sparse matrix of shape (rows, features)
            A Dask array or data frame is trained on by the workers of the active Client.
        y : labels of shape (rows,)
        sample_weight : numbers of shape (rows,), default=None
            A weight counts as that many repeats of its row. Calibration and early stopping hold
            a row out together with its repeats, unless the table is one of counts.
        X_val, y_val, sample_weight_val : default=None
            The rows that early stopping watches, in place of `validation_fraction`.
        """
        check_parameters(self.get_params(deep=False))
        given = any(part is not None for part in (X_val, y_val, sample_weight_val))
        if given and (X_val is None or not self.early_stopping):
            raise ValueError("validation rows need X_val, y_val and early_stopping=True")

        name, inputs = type(self).__name__, Inputs(X, y, sample_weight)
        with Training.open(
            inputs, self.n_jobs, has_classes=True, weights_are_repeats=self._weights_are_repeats
        ) as training:
            held_out = None
            if self.early_stopping and not given:
                held_out = HeldOut(training, self.validation_fraction, self._random_state())
            training.shards.tell(check_weight_count)
            n_boosters = len(training.dataset.totals.scored_classes)
            training.open_backends(self.backend, self.n_estimators * n_boosters)
            self._bin(training)
            if held_out is not None and held_out.redraw_for_repeats():
                self._bin(training)

            watched = None if held_out is None else held_out.sample()
            del held_out  # Its rows may be on the GPU, whose memory is freed as this block ends.
            if given:
                validation_inputs = Inputs(X_val, y_val, sample_weight_val)
                with training.open_validation(validation_inputs, name) as validation:
                    watched = draw_by_class(validation)
            settings = self._settings(training.dataset, watched)
            if training.dataset.schema.special is None:
                model = fit_adaboost(training, settings)
            else:
                model = fit_with_special_values(training, settings)
            model = training.with_score_bands(model)
        self._finish_boosting(model, training)
        return self

    def _bin(self, training: Training) -> None:
        name, earlier = type(self).__name__, self._earlier_model()
        if earlier is not None and earlier.features.schema.has_old_bins:
            training.use_bins(earlier.features, name)  # Today's rules would choose others.
        else:
            training.learn_bins(self._binning(), name)

    def _earlier_model(self) -> AdditiveModel | None:
        return vars(self).get("model_") if self.warm_start else None

    def _random_state(self) -> np.random.RandomState:
        random = check_random_state(self.random_state or 0)
        # With a warm start, every fit must hold out the same rows.
        return deepcopy(random) if self.warm_start else random

    def _loss(self, dataset: Dataset) -> Loss:
        """The loss that `simplify` refits by: each class against the rest, as in boosting."""
        return Loss.for_classes(2)

    def _class_weight_shift(self, totals: ClassTotals) -> Floats | float:
        weights = resolve_class_weights(self.class_weight, totals)
        return 0.0 if weights is None else class_weight_shift(weights, totals.weights())

    def _settings(self, dataset: Dataset, watched: ClassSample | None) -> Settings:
        earlier = self._earlier_model()
        if earlier is not None and self.n_estimators_ > self.n_estimators:
            raise ValueError(
                f"n_estimators={self.n_estimators} is below the {self.n_estimators_} rounds "
                "already fitted; raise it, or set warm_start=False"
            )
        n_classes = len(dataset.totals.classes)
        return Settings(
            n_rounds=self.n_estimators,
            learning_rate=float(self.learning_rate),
            algorithm=self.algorithm,
            min_leaf=self.min_samples_leaf,
            directions=resolve_directions(self.monotonic_cst, dataset.schema, n_classes),
            class_weights=resolve_class_weights(self.class_weight, dataset.totals),
            validation=None if watched is None else Validation(watched, self.n_iter_no_change),
            earlier=earlier,
            verbose=bool(self.verbose),
        )

    def decision_function(self, X: Any) -> Array:
        """The score: (rows,), positive for `classes_[1]`; or (rows, classes)."""
        return self._scorer().score(self._model(), drop_single_output, X)

    def predict(self, X: Any) -> NDArray[Any]:
        """Each row's most likely class, as a NumPy array."""
        return self._scorer().score(self._model(), partial(likeliest, self.classes_), X)

    def predict_proba(self, X: Any) -> Array:
        """The probability of each class, (rows, classes)."""
        model = self._model()
        return self._scorer().score(model, model.link.probabilities, X)

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`."""
        model = self._model()
        return self._scorer().score(model, model.link.log_probabilities, X)

    def staged_decision_function(self, X: Any) -> Iterator[Array]:
        """Yield `decision_function` as it stood after each round."""
        return map(drop_single_output, staged_scores(self._model(), self._scorer(), X))

    def staged_predict(self, X: Any) -> Iterator[NDArray[Any]]:
        """Yield `predict` as it stood after each round."""
        stages = staged_scores(self._model(), self._scorer(), X)
        return (likeliest(self.classes_, scores) for scores in stages)

    def staged_predict_proba(self, X: Any) -> Iterator[Array]:
        """Yield `predict_proba` after each round, with the final model's calibration."""
        model = self._model()
        return map(model.link.probabilities, staged_scores(model, self._scorer(), X))

    def staged_score(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
        """Yield the accuracy after each round."""
        return staged_accuracies(self._model(), self._scorer(), X, y, sample_weight)

    def staged_sample_weights(
        self, X: Any, y: Any, sample_weight: Any = None, *, normalize: bool = True
    ) -> Iterator[Floats]:
        """Yield the weight of each row after each round: (rows,), or (rows, classes).

        Each round multiplies a row's weight by exp(-y w f(x)). With `normalize` the weights then
        sum to 1; without, they are the running product, starting from `sample_weight`.
        """
        return staged_weights(self._model(), self._scorer(), X, y, sample_weight, normalize)

    @property
    def n_estimators_(self) -> int:
        """The number of rounds in the model."""
        return history_of(self._model()).n_rounds

    @property
    def stumps_(self) -> list[Split] | list[list[Split]]:
        """Each round's stump. With more than two classes, a list of them for each class."""
        model = self._model()
        splits = describe_history(model, history_of(model))
        return splits[0] if len(splits) == 1 else splits

    @property
    def estimator_weights_(self) -> Floats:
        """Each stump's weight, (rounds,) or (rounds, classes); 0 once a class ends."""
        return self._by_round("weight", after_end=0.0)

    @property
    def estimator_errors_(self) -> Floats:
        """Each stump's weighted error, (rounds,) or (rounds, classes); 0.5 once a class ends."""
        return self._by_round("error", after_end=0.5)

    @property
    def probability_scale_(self) -> float:
        """The k for which probability is sigmoid(k x score)."""
        return self._model().link.scale

    def _by_round(self, field: str, after_end: float) -> Floats:
        history = history_of(self._model())
        table = np.full((history.n_rounds, len(history.stumps)), after_end)
        for output, stumps in enumerate(history.stumps):
            table[: len(stumps), output] = [getattr(stump, field) for stump in stumps]
        return drop_single_output(table)

    def _plot_errors(self, X: Any, y: Any, outputs: list[int]) -> Any:
        model = self._model()
        errors = None if X is None else [1 - accuracy for accuracy in self.staged_score(X, y)]
        return draw_errors(model, history_of(model), outputs, errors)
