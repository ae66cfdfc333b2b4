"""The AdaBoost estimator."""

from collections.abc import Callable
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_random_state

from gpustump.backends.choice import open_backend
from gpustump.base import warn_of_new_gaps
from gpustump.boosting.fit import Settings, Validation, fit_ensemble
from gpustump.boosting.start import Training, bin_table
from gpustump.data.arrays import Array, Floats, is_dask
from gpustump.data.categories import Binning
from gpustump.data.examples import Examples, Sample, read_weights
from gpustump.data.labels import read_labels
from gpustump.data.source import open_source
from gpustump.explain import AdditiveClassifier
from gpustump.model.ensemble import Ensemble
from gpustump.model.features import Features
from gpustump.model.probability import (
    drop_single_booster,
    in_blocks,
    likeliest,
    log_probabilities,
    probabilities,
)
from gpustump.model.split import Split
from gpustump.parameters import (
    check_parameters,
    resolve_class_weights,
    resolve_directions,
    without_base_estimator,
)

Given: TypeAlias = tuple[Any, Any, Any] | None
"""The X, y and weights of the validation rows."""


class AdaBoostClassifier(AdditiveClassifier):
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
            A weight counts as that many repeats of its row.
        X_val, y_val, sample_weight_val : default=None
            The rows that early stopping watches, in place of `validation_fraction`.
        """
        given = X_val, y_val, sample_weight_val
        if any(part is not None for part in given) and (X_val is None or not self.early_stopping):
            raise ValueError("validation rows need X_val, y_val and early_stopping=True")
        fit = self._fit_on_cluster if is_dask(X) else self._fit_here
        model, backend = fit(X, y, sample_weight, None if X_val is None else given)
        features = model.features.with_labels_only_for(model.additive.bin_scores)
        self._finish_fit(self._with_features(model, features), backend)
        return self

    @staticmethod
    def _with_features(model: Ensemble, features: Features) -> Ensemble:
        return replace(model, additive=replace(model.additive, features=features))

    def _fit_here(self, X: Any, y: Any, sample_weight: Any, given: Given) -> tuple[Ensemble, str]:
        source, examples = self._read_training(X, y, sample_weight)
        held_out = None
        if self.early_stopping and not given:
            random = check_random_state(self.random_state or 0)
            if self.warm_start:  # Every fit must then hold out the same rows.
                random = deepcopy(random)
            examples, held_out = examples.hold_out(self.validation_fraction, random)
        rounds = self.n_estimators * examples.census.n_boosters
        with self._fitting_backend(source, rounds) as backend:
            binned = bin_table(backend, source, examples, self._binning())
            watched = held_out.sample(binned.table) if held_out else self._watched(binned, given)
            return fit_ensemble(backend, binned, self._settings(binned, watched)), backend.name

    def _fit_on_cluster(self, X: Any, y: Any, weights: Any, given: Given) -> tuple[Ensemble, str]:
        from gpustump.cluster.rows import ClusterRows
        from gpustump.cluster.training import ClusterTraining

        check_parameters(self.get_params(deep=False))
        if self.early_stopping and not given:
            raise ValueError(
                "validation_fraction cannot hold rows out of a Dask collection; for "
                "early_stopping pass X_val and y_val, in memory or as Dask collections"
            )
        # The client only scores bounded samples, so it needs neither a compiler nor a GPU.
        with (
            open_backend("numpy", None) as here,
            ClusterRows.open(X, y, weights, self.n_jobs) as rows,
        ):
            binning, parallel = self._binning(), here.threads.map
            training = ClusterTraining(rows, binning, parallel, self.backend, self.n_estimators)
            settings = self._settings(training, self._watched(training, given))
            return fit_ensemble(here, training, settings), training.backend

    def _binning(self) -> Binning:
        keeps_levels = self.monotonic_cst is not None
        return Binning(
            self.categorical_features, self.max_bins, keeps_levels, self.min_samples_leaf
        )

    def _watched(self, training: Training, given: Given) -> Sample | None:
        """The sample of the given validation rows."""
        if given is None:
            return None
        (X, y, weights), schema, classes = given, training.schema, training.census.classes
        if is_dask(X):
            from gpustump.cluster.rows import validation_sample

            return validation_sample(X, y, weights, schema, classes, self.n_jobs)
        table, _ = schema.encode(open_source(X), np.arange(schema.n_features), type(self).__name__)
        labels = read_labels(y, table.n_rows, "y_val").recode(classes, "y_val")
        weights = read_weights(weights, table.n_rows, "sample_weight_val")
        return Examples.group(labels, weights).sample(table)

    def _settings(self, training: Training, watched: Sample | None) -> Settings:
        earlier = vars(self).get("model_") if self.warm_start else None
        if earlier is not None and earlier.n_rounds > self.n_estimators:
            raise ValueError(
                f"n_estimators={self.n_estimators} is below the {earlier.n_rounds} rounds already "
                "fitted; raise it, or set warm_start=False"
            )
        census = training.census
        return Settings(
            n_rounds=self.n_estimators,
            learning_rate=float(self.learning_rate),
            algorithm=self.algorithm,
            min_leaf=self.min_samples_leaf,
            directions=resolve_directions(self.monotonic_cst, training.schema, len(census.classes)),
            class_weights=resolve_class_weights(self.class_weight, census),
            validation=None if watched is None else Validation(watched, self.n_iter_no_change),
            earlier=earlier,
            verbose=bool(self.verbose),
        )

    def decision_function(self, X: Any) -> Array:
        """The sum of the stumps: (rows,), positive for `classes_[1]`; or (rows, classes)."""
        return self._from_scores(X, drop_single_booster)

    def predict(self, X: Any) -> NDArray[Any]:
        """Each row's most likely class, as a NumPy array."""
        return self._from_scores(X, partial(likeliest, self.classes_))

    def predict_proba(self, X: Any) -> Array:
        """The probability of each class, (rows, classes)."""
        return self._from_scores(X, partial(probabilities, scale=self.probability_scale_))

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`."""
        return self._from_scores(X, partial(log_probabilities, scale=self.probability_scale_))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of `predict`, weighted by `sample_weight`."""
        if not is_dask(X):
            return super().score(X, y, sample_weight)
        from gpustump.cluster.scoring import cluster_accuracy

        self._fitted()
        return cluster_accuracy(self.score, X, y, sample_weight)

    @property
    def n_estimators_(self) -> int:
        """The number of rounds in the model."""
        return self._model().n_rounds

    @property
    def stumps_(self) -> list[Split] | list[list[Split]]:
        """Each round's stump. With more than two classes, a list of them for each class."""
        model = self._model()
        return model.splits[0] if len(model.splits) == 1 else model.splits

    @property
    def estimator_weights_(self) -> Floats:
        """Each stump's weight, (rounds,) or (rounds, classes); 0 once a class ends."""
        return self._by_round("weight", after_end=0.0)

    @property
    def estimator_errors_(self) -> Floats:
        """Each stump's weighted error, (rounds,) or (rounds, classes); 0.5 once a class ends."""
        return self._by_round("error", after_end=0.5)

    @property
    def intercept_(self) -> Any:
        """The mean score of the training rows: a float, or one per class."""
        intercept = self._model().additive.intercept
        return float(intercept[0]) if len(intercept) == 1 else intercept.copy()

    @property
    def feature_importances_(self) -> Floats:
        """Each feature's share of the mean absolute contribution to the training scores."""
        return self._model().additive.importances()

    @property
    def probability_scale_(self) -> float:
        """The k for which probability is sigmoid(k x score)."""
        return self._model().probability_scale

    def _by_round(self, field: str, after_end: float) -> Floats:
        model = self._model()
        table = np.full((model.n_rounds, len(model.stumps)), after_end)
        for booster, stumps in enumerate(model.stumps):
            table[: len(stumps), booster] = [getattr(stump, field) for stump in stumps]
        return drop_single_booster(table)

    def _from_scores(self, X: Any, finish: Callable[[Array], Array]) -> Array:
        """`finish` of the (rows, boosters) scores."""
        additive = self._model().additive
        if is_dask(X):
            from gpustump.cluster.scoring import score_lazily

            # The copy keeps this model, even if the estimator is fitted again before it is used.
            score = partial(copy(self)._from_scores, finish=finish)
            return score_lazily(X, score, finish, len(additive.intercept), self.classes_)
        steps = additive.steps
        table, columns = self._read_features(X, steps.features)
        with self._scoring_backend(table, columns) as backend:
            scores, saw_missing = backend.predict(table, columns, steps)
            result = in_blocks(finish, scores, backend.threads.map)
        warn_of_new_gaps(additive.features, steps.features, saw_missing)
        return result
