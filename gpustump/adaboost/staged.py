"""A model as it stood after each round, from its history."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import islice, zip_longest
from typing import Any

import numpy as np

from gpustump.backends.backend import Scores
from gpustump.binning.edges import Edges
from gpustump.inputs.arrays import Array, Floats, device_of, namespace, to_host
from gpustump.inputs.labels import read_labels, scored_classes
from gpustump.inputs.row_values import read_weights
from gpustump.inputs.source import open_source
from gpustump.model.additive import AdditiveModel, Steps
from gpustump.model.features import Features
from gpustump.model.history import History, Stump
from gpustump.model.link import drop_single_output, winners
from gpustump.scoring import Scorer, warn_of_new_gaps


class NoHistoryError(ValueError, AttributeError):
    """A model that has only terms was asked about its rounds."""


def history_of(model: AdditiveModel) -> History:
    """The model's stumps, or an error that says why it has none."""
    if model.history is None:
        # It is also an AttributeError, so that `hasattr(model, "stumps_")` works.
        raise NoHistoryError(
            "this model was simplified or edited, so it is no longer a sequence of rounds; "
            "ask the model that it was made from"
        )
    return model.history


def staged_scores(model: AdditiveModel, scorer: Scorer, X: Any) -> Iterator[Array]:
    """Yield the (rows, outputs) scores after each round."""
    history, schema, used = history_of(model), model.features.schema, model.used_features
    table, columns = scorer.read(schema, X, used)

    def score(steps: Steps) -> Scores:
        narrow, places = table.narrow(columns[used.searchsorted(steps.features)])
        with scorer.open_backend(narrow, places) as backend:
            return backend.predict(narrow, places, steps)

    def read_bins(feature: int) -> Array:
        return score(bin_numbers(model.features, feature)).values[:, 0].astype(np.uint8)

    final, saw_missing = score(model.steps)
    warn_of_new_gaps(schema, used, saw_missing, model.features_without_gaps)
    xp = namespace(final)
    with device_of(final):
        start = xp.zeros(final.shape[::-1]) + xp.asarray(history.shift[:, None])
    running = RunningScores(model.features, read_bins, start)
    for stumps in islice(zip_longest(*history.stumps), history.n_rounds - 1):
        with device_of(final):
            running.add(stumps)
            scores = running.scores.copy().T
        yield scores
    yield final


def staged_accuracies(
    model: AdditiveModel, scorer: Scorer, X: Any, y: Any, sample_weight: Any
) -> Iterator[float]:
    """Yield the accuracy after each round."""
    assert model.classes is not None
    n_rows = open_source(X).n_rows
    labels = read_labels(y, n_rows)
    weights = read_weights(sample_weight, n_rows)
    code_of = {label: code for code, label in enumerate(model.classes.tolist())}
    codes = np.array([code_of.get(label, -1) for label in labels.classes.tolist()])
    if codes.max() < 0:
        labels.recode(model.classes, "y")  # Raises, naming the labels.
    truth = codes[labels.codes]
    for scores in staged_scores(model, scorer, X):
        yield float(np.average(to_host(winners(scores)) == truth, weights=weights))


def staged_weights(
    model: AdditiveModel, scorer: Scorer, X: Any, y: Any, sample_weight: Any, normalize: bool
) -> Iterator[Floats]:
    """Yield the weight of each row after each round."""
    assert model.classes is not None
    n_rows = open_source(X).n_rows
    codes = read_labels(y, n_rows).recode(model.classes, "y").codes
    signs = np.where(codes[:, None] == scored_classes(len(model.classes)), 1.0, -1.0)
    weights = read_weights(sample_weight, n_rows)
    with np.errstate(divide="ignore"):
        start = 0.0 if weights is None else np.log(weights)[:, None]
    for scores in staged_scores(model, scorer, X):
        logs = start - signs * (to_host(scores) - history_of(model).shift)
        if normalize:
            logs -= logs.max(axis=0)
            logs -= np.log(np.exp(logs).sum(axis=0))
        yield drop_single_output(np.exp(logs))


def bin_numbers(features: Features, feature: int) -> Steps:
    """The step function whose score is a value's bin of one feature."""
    edges = Edges.join([features.edges[feature]])
    numbers = np.arange(edges.offsets[-1], dtype=np.float64)
    return Steps(np.array([feature]), edges, numbers[:, None], np.zeros(1))


class RunningScores:
    """Adds stumps to `scores[booster, row]`, which may be on a GPU.

    `read_bins(feature)` gives every row's bin, and is asked at most once for a feature.
    """

    def __init__(
        self, features: Features, read_bins: Callable[[int], Array], scores: Array
    ) -> None:
        self.scores = scores
        self._by_booster = list(scores)
        self._xp = namespace(scores)
        self._features = features
        self._read_bins = cache(read_bins)

    def add(self, stumps: Sequence[Stump | None]) -> None:
        """Take in one round, which has None for a booster that has ended."""
        for scores, stump in zip(self._by_booster, stumps, strict=True):
            if stump is None:
                continue
            if stump.feature is None:
                scores += stump.weight * stump.outputs[0]
                continue
            by_bin = self._features.fill_empty_bins(stump.feature, stump.bin_scores())
            bins = self._read_bins(stump.feature)
            scores += self._xp.take(self._xp.asarray(by_bin, scores.dtype), bins)
