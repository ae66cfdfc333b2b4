"""The AdaBoost estimator."""

from collections.abc import Iterator
from itertools import islice, zip_longest
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_random_state

from gpustump.backends.interface import Scores
from gpustump.base import warn_of_new_gaps
from gpustump.boosting.fit import Settings, Validation, fit_ensemble
from gpustump.boosting.start import Binned, bin_table
from gpustump.data.arrays import Array, Floats, namespace, to_host
from gpustump.data.device import device_of
from gpustump.data.examples import Examples, read_weights
from gpustump.data.labels import read_labels
from gpustump.data.source import open_source
from gpustump.explain import AdditiveClassifier
from gpustump.model.probability import log_probabilities, probabilities, winners
from gpustump.model.running import RunningScores, bin_numbers
from gpustump.model.split import Split
from gpustump.model.steps import Steps
from gpustump.parameters import resolve_class_weights, resolve_directions, without_base_estimator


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
        y : labels of shape (rows,)
        sample_weight : numbers of shape (rows,), default=None
            A weight counts as that many repeats of its row.
        X_val, y_val, sample_weight_val : default=None
            The rows that early stopping watches, in place of `validation_fraction`.
        """
        source, examples = self._read_training(X, y, sample_weight)
        given = any(part is not None for part in (X_val, y_val, sample_weight_val))
        if given and not (self.early_stopping and X_val is not None):
            raise ValueError("validation rows need X_val, y_val and early_stopping=True")
        held_out = None
        if self.early_stopping and not given:
            random = check_random_state(self.random_state or 0)
            examples, held_out = examples.hold_out(self.validation_fraction, random)

        n_boosters = 1 if len(examples.classes) == 2 else len(examples.classes)
        with self._fitting_backend(source, self.n_estimators * n_boosters) as backend:
            binned = bin_table(backend, source, examples, self.categorical_features, self.max_bins)
            validation = None
            if held_out is not None:
                validation = Validation(binned.table, held_out, self.n_iter_no_change)
            elif given:
                validation = self._read_validation(binned, X_val, y_val, sample_weight_val)
            model = fit_ensemble(backend, binned, self._settings(binned, validation))
        self.model_, self.backend_ = model, backend.name
        return self

    def _read_validation(self, binned: Binned, X: Any, y: Any, sample_weight: Any) -> Validation:
        features = np.arange(binned.schema.n_features)
        table, _ = binned.schema.encode(open_source(X), features, type(self).__name__)
        labels = read_labels(y, table.n_rows, "y_val").recode(binned.examples.classes, "y_val")
        weights = read_weights(sample_weight, table.n_rows, "sample_weight_val")
        return Validation(table, Examples.group(labels, weights), self.n_iter_no_change)

    def _settings(self, binned: Binned, validation: Validation | None) -> Settings:
        earlier = vars(self).get("model_") if self.warm_start else None
        if earlier is not None and earlier.n_rounds > self.n_estimators:
            raise ValueError(
                f"n_estimators={self.n_estimators} is below the {earlier.n_rounds} rounds already "
                "fitted; raise it, or set warm_start=False"
            )
        n_classes = len(binned.examples.classes)
        return Settings(
            n_rounds=self.n_estimators,
            learning_rate=float(self.learning_rate),
            algorithm=self.algorithm,
            min_leaf=self.min_samples_leaf,
            directions=resolve_directions(self.monotonic_cst, binned.schema, n_classes),
            class_weights=resolve_class_weights(self.class_weight, binned.examples),
            validation=validation,
            earlier=earlier,
            verbose=bool(self.verbose),
        )

    def decision_function(self, X: Any) -> Array:
        """The sum of the stumps: (rows,), positive for `classes_[1]`; or (rows, classes)."""
        return _drop_single_booster(self._scores(X))

    def predict(self, X: Any) -> NDArray[Any]:
        """Each row's most likely class, as a NumPy array."""
        return self._labels(winners(self._scores(X)))

    def predict_proba(self, X: Any) -> Array:
        """The probability of each class, (rows, classes)."""
        return probabilities(self._scores(X), self.probability_scale_)

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`."""
        return log_probabilities(self._scores(X), self.probability_scale_)

    def staged_decision_function(self, X: Any) -> Iterator[Array]:
        """Yield `decision_function` as it stood after each round."""
        return map(_drop_single_booster, self._staged_scores(X))

    def staged_predict(self, X: Any) -> Iterator[NDArray[Any]]:
        """Yield `predict` as it stood after each round."""
        return (self._labels(winners(scores)) for scores in self._staged_scores(X))

    def staged_predict_proba(self, X: Any) -> Iterator[Array]:
        """Yield `predict_proba` after each round, with the final model's probability scale."""
        return (probabilities(scores, self.probability_scale_) for scores in self._staged_scores(X))

    def staged_score(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
        """Yield the accuracy after each round."""
        n_rows = open_source(X).n_rows
        labels = read_labels(y, n_rows)
        weights = read_weights(sample_weight, n_rows)
        code_of = {label: code for code, label in enumerate(self.classes_.tolist())}
        codes = np.array([code_of.get(label, -1) for label in labels.classes.tolist()])
        if codes.max() < 0:
            labels.recode(self.classes_, "y")  # Raises, naming the labels.
        truth = codes[labels.codes]
        for scores in self._staged_scores(X):
            yield float(np.average(to_host(winners(scores)) == truth, weights=weights))

    def staged_sample_weights(
        self, X: Any, y: Any, sample_weight: Any = None, *, normalize: bool = True
    ) -> Iterator[Floats]:
        """Yield the weight of each row after each round: (rows,), or (rows, classes).

        Each round multiplies a row's weight by exp(-y w f(x)). With `normalize` the weights then
        sum to 1; without, they are the running product, starting from `sample_weight`.
        """
        model = self._model()
        n_rows = open_source(X).n_rows
        codes = read_labels(y, n_rows).recode(model.classes, "y").codes
        boosted = np.arange(len(model.classes))[-len(model.stumps) :]
        signs = np.where(codes[:, None] == boosted, 1.0, -1.0)
        weights = read_weights(sample_weight, n_rows)
        with np.errstate(divide="ignore"):
            start = 0.0 if weights is None else np.log(weights)[:, None]
        for scores in self._staged_scores(X):
            logs = start - signs * (to_host(scores) - model.shift)
            if normalize:
                logs -= logs.max(axis=0)
                logs -= np.log(np.exp(logs).sum(axis=0))
            yield _drop_single_booster(np.exp(logs))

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
        return _drop_single_booster(table)

    def _scores(self, X: Any) -> Array:
        additive = self._model().additive
        steps = additive.steps
        table, columns = self._read_features(X, steps.features)
        with self._scoring_backend(table, columns) as backend:
            scores, saw_missing = backend.predict(table, columns, steps)
        warn_of_new_gaps(additive.features, steps.features, saw_missing)
        return scores

    def _staged_scores(self, X: Any) -> Iterator[Array]:
        model = self._model()
        used = model.additive.steps.features
        table, columns = self._read_features(X, used)

        def score(steps: Steps) -> Scores:
            narrow, places = table.narrow(columns[used.searchsorted(steps.features)])
            with self._scoring_backend(narrow, places) as backend:
                return backend.predict(narrow, places, steps)

        def read_bins(feature: int) -> Array:
            return score(bin_numbers(model.features, feature)).values[:, 0].astype(np.uint8)

        final, saw_missing = score(model.additive.steps)
        warn_of_new_gaps(model.features, used, saw_missing)
        xp = namespace(final)
        with device_of(final):
            start = xp.zeros(final.shape[::-1]) + xp.asarray(model.shift[:, None])
        running = RunningScores(model.features, read_bins, start)
        for stumps in islice(zip_longest(*model.stumps), model.n_rounds - 1):
            with device_of(final):
                running.add(stumps)
                scores = running.scores.copy().T
            yield scores
        yield final


def _drop_single_booster(array: Array) -> Array:
    return array[..., 0] if array.shape[-1] == 1 else array
