"""The methods that show a boosted model as it stood after each round."""

from collections.abc import Iterator
from itertools import islice, zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.backends.interface import Scores
from gpustump.base import Classifier, warn_of_new_gaps
from gpustump.data.arrays import Array, Floats, namespace, to_host
from gpustump.data.device import device_of
from gpustump.data.examples import read_weights
from gpustump.data.labels import read_labels
from gpustump.data.source import open_source
from gpustump.model.ensemble import Ensemble
from gpustump.model.probability import drop_single_booster, likeliest, probabilities, winners
from gpustump.model.running import RunningScores, bin_numbers
from gpustump.model.steps import Steps


class StagedClassifier(Classifier):
    """A classifier whose model is a sequence of rounds."""

    def staged_decision_function(self, X: Any) -> Iterator[Array]:
        """Yield `decision_function` as it stood after each round."""
        return map(drop_single_booster, self._staged_scores(X))

    def staged_predict(self, X: Any) -> Iterator[NDArray[Any]]:
        """Yield `predict` as it stood after each round."""
        return (likeliest(self.classes_, scores) for scores in self._staged_scores(X))

    def staged_predict_proba(self, X: Any) -> Iterator[Array]:
        """Yield `predict_proba` after each round, with the final model's probability scale."""
        scale = self._model().probability_scale
        return (probabilities(scores, scale) for scores in self._staged_scores(X))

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
            yield drop_single_booster(np.exp(logs))

    def _model(self) -> Ensemble:
        return self._fitted()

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
