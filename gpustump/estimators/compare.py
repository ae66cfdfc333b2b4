"""Timing one fit on each backend."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier

from gpustump.backends.choice import NAMES, require_usable, why_unusable
from gpustump.backends.shard import Shard
from gpustump.estimators.adaboost import AdaBoostClassifier
from gpustump.estimators.additive import AdditiveEstimator
from gpustump.estimators.base import Estimator
from gpustump.estimators.boosted import BoostedEstimator
from gpustump.estimators.parameters import check_parameters
from gpustump.export.format.models import write_model
from gpustump.inputs.arrays import namespace, to_host
from gpustump.inputs.partition import Inputs
from gpustump.inputs.source import refuse_dask
from gpustump.model.link import drop_single_output
from gpustump.training import Training


class Timing(NamedTuple):
    """One backend's times, in seconds. All but `compile` are medians of the warm runs."""

    compile: float  # starting the backend, and what the first run took beyond a warm one
    bin: float  # reading the table, moving it to the device, and binning it
    boost: float  # the rest of the fit
    predict: float  # predict_proba of the same rows, or a regressor's predict

    @property
    def fit(self) -> float:
        """A whole warm fit."""
        return self.bin + self.boost


@dataclass(frozen=True, repr=False)
class Comparison:
    """The result of `compare_backends`. It prints as a table.

    Attributes
    ----------
    timings : dict of str to Timing
        By backend: `compile`, `bin`, `boost`, `fit` and `predict`, in seconds.
    identical : bool
        Whether every backend gave the same model and the same scores, bit for bit.
    unusable : dict of str to str
        Why each backend that was left out cannot run here.
    """

    timings: Mapping[str, Timing]
    identical: bool
    unusable: Mapping[str, str]

    def __repr__(self) -> str:
        slowest = max(timing.fit for timing in self.timings.values())
        titles = "compile", "transfer+bin", "boost", "whole fit", "predict", "fit speed"
        lines = ["seconds" + "".join(f"{title:>14}" for title in titles)]
        for name, timing in self.timings.items():
            seconds = timing.compile, timing.bin, timing.boost, timing.fit, timing.predict
            cells = "".join(f"{value:14.4f}" for value in seconds)
            lines.append(f"{name:7}{cells}{slowest / timing.fit:13.1f}x")
        if len(self.timings) > 1:
            lines.append(f"models identical: {'yes' if self.identical else 'NO'}")
        lines += [f"{name} cannot run here: {reason}" for name, reason in self.unusable.items()]
        return "\n".join(lines)


def compare_backends(
    X: Any,
    y: Any,
    estimator: Estimator | None = None,
    *,
    backends: Sequence[str] | None = None,
    repeats: int = 3,
    sample_weight: Any = None,
    offset: Any = None,
) -> Comparison:
    """Fit and predict on each backend, timing every phase and checking that the models agree.

    Parameters
    ----------
    X, y, sample_weight, offset
        As for `fit`. Only the additive estimators take an offset.
    estimator : a gpustump estimator, default=None
        Copies of it are fitted. None means `AdaBoostClassifier()`.
    backends : list of str, default=None
        None means all that can run here. A named backend that cannot run raises an error.
    repeats : int, default=3
        The timed runs on each backend, after one to warm up.
    """
    check_parameters({"repeats": repeats})
    estimator = AdaBoostClassifier() if estimator is None else estimator
    if not isinstance(estimator, Estimator):
        raise TypeError(f"estimator must be a gpustump estimator, not {type(estimator).__name__}")
    if backends is not None and not (len(backends) and set(backends) <= set(NAMES)):
        raise ValueError(f"backends must be a list drawn from {list(NAMES)}, not {backends!r}")
    if offset is not None and not isinstance(estimator, AdditiveEstimator):
        raise ValueError(f"offset must be None for {type(estimator).__name__}, which takes none")

    refuse_dask(X)  # Its phases happen on its workers.
    inputs = Inputs(X, y, sample_weight, offset)
    timings, unusable, results = {}, {}, []
    for name in NAMES if backends is None else backends:
        began = perf_counter()
        if backends is None and (reason := why_unusable(name)):
            unusable[name] = reason
            continue
        require_usable(name)
        model = clone(estimator).set_params(backend=name)
        _fit(model, inputs)
        _predict(model, X)
        first_run = perf_counter() - began
        runs = [_time(clone(model), inputs) for _ in range(repeats)]
        warm = [median(phase) for phase in zip(*runs, strict=True)]
        timings[name] = Timing(max(0.0, first_run - sum(warm)), *warm)
        results.append(_fingerprint(model, X))
    return Comparison(timings, all(result == results[0] for result in results), unusable)


def _time(model: Estimator, inputs: Inputs) -> tuple[float, float, float]:
    """The seconds taken to bin, to boost and to predict."""
    began = perf_counter()
    _bin(model, inputs)
    binned = perf_counter()
    _fit(model, inputs)
    fitted = perf_counter()
    _predict(model, inputs.X)
    fitting = fitted - binned
    binning = min(binned - began, fitting)
    return binning, fitting - binning, perf_counter() - fitted


def _fit(model: Estimator, inputs: Inputs) -> None:
    offset = {} if inputs.offset is None else {"offset": inputs.offset}
    model.fit(inputs.X, inputs.y, inputs.sample_weight, **offset)


def _predict(model: Estimator, X: Any) -> None:
    predict: Any = getattr(model, "predict_proba", model.predict)
    if (xp := namespace(predict(X))) is not np:
        xp.cuda.get_current_stream().synchronize()


def _bin(model: Estimator, inputs: Inputs) -> None:
    """The first part of a fit, on its own."""
    has_classes = is_classifier(model)
    weights_are_repeats = not isinstance(model, AdditiveEstimator)
    with Training.open(inputs, model.n_jobs, has_classes, weights_are_repeats) as training:
        training.open_backends(model.backend, rounds=1)
        training.learn_bins(model._binning(), type(model).__name__)
        training.shards.ask(partial(Shard.bin, edges=training.dataset.edges))


def _fingerprint(model: Estimator, X: Any) -> tuple[dict[str, Any], bytes]:
    """All that a model file would hold of the model, and the scores of the rows.

    The scores are taken before the link, whose last bit depends on the device's exp().
    """
    if isinstance(model, BoostedEstimator):
        scores = model._scorer().score(model.model_, drop_single_output, X)
    else:
        scores = model.predict_proba(X)
    return write_model(model.model_), to_host(scores).tobytes()
