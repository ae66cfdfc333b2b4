"""Applying a model to a user's table."""

from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gpustump.backends.backend import Backend
from gpustump.backends.choice import open_backend, scoring_backend
from gpustump.inputs.arrays import (
    Array,
    Flags,
    Floats,
    Integers,
    ParallelMap,
    device_of,
    is_dask,
    namespace,
)
from gpustump.inputs.row_values import check_exposures, read_numbers
from gpustump.inputs.schema import Schema
from gpustump.inputs.source import open_source
from gpustump.inputs.table import Table, row_slices
from gpustump.messages import warn
from gpustump.model.additive import AdditiveModel

_BLOCK_CELLS = 1 << 17  # A block's temporaries stay in cache.


@dataclass(frozen=True)
class Scorer:
    """An estimator's parameters, as far as they say how new rows are read and scored."""

    estimator: str  # its name, for messages
    backend: str = "auto"
    n_jobs: int | None = None
    handle_unknown: str = "warn"

    def read(self, schema: Schema, X: Any, features: Integers) -> tuple[Table, Integers]:
        """Some features of X as numbers, and their positions in that table."""
        source = open_source(X)
        once_each = set(features.tolist())  # A feature may be in several terms.
        if len(once_each) == len(features):
            return schema.encode(source, features, self.estimator, self.handle_unknown)
        wanted = np.array(sorted(once_each))
        table, places = schema.encode(source, wanted, self.estimator, self.handle_unknown)
        return table, places[wanted.searchsorted(features)]

    def read_for(
        self, model: AdditiveModel, X: Any, allow_zero_exposure: bool
    ) -> tuple[Table, Integers, Floats | None]:
        """`read` for the features of the model's steps, and then the rows' exposures."""
        schema, features = model.features.schema, model.steps.all_features
        if (exposure := model.fitted_with.exposure) is None:
            return *self.read(schema, X, features), None
        table, columns = self.read(schema, X, np.append(features, exposure))
        exposures = table.columns(columns[-1:], slice(0, table.n_rows))[0].astype(np.float64)
        check_exposures(exposures, schema.name(exposure), allow_zero_exposure)
        return table, columns[:-1], exposures

    def open_backend(self, table: Table, columns: Integers) -> Backend:
        """The backend to score these columns with."""
        name = scoring_backend(self.backend, table.device, table.n_rows * len(columns))
        return open_backend(name, self.n_jobs, table.device)

    def score(
        self, model: AdditiveModel, finish: Callable[[Array], Array], X: Any, offset: Any = None
    ) -> Array:
        """`finish` of the (rows, outputs) scores, times any exposure. It is lazy on Dask."""
        if is_dask(X):
            from gpustump.cluster.scoring import score_lazily

            score = partial(self.score, model, finish)
            return score_lazily(X, offset, score, finish, model.n_outputs, model.classes)
        steps, schema = model.steps, model.features.schema
        table, columns, exposures = self.read_for(model, X, allow_zero_exposure=True)
        with self.open_backend(table, columns) as backend:
            scores, saw_missing = backend.predict(table, columns, steps)
            if offset is not None:
                add_offset(scores, offset)
            result = in_blocks(finish, scores, backend.threads.map)
        if exposures is not None:
            with device_of(result):
                result *= namespace(result).asarray(exposures)
        warn_of_new_gaps(schema, steps.all_features, saw_missing, model.features_without_gaps)
        return result


def in_blocks(finish: Callable[[Array], Array], scores: Array, parallel: ParallelMap) -> Array:
    """`finish(scores)`, for a function that treats each row alone, sharing it among threads."""
    if scores.size <= 2 * _BLOCK_CELLS or not isinstance(scores, np.ndarray):
        return finish(scores)
    like = finish(scores[:2])
    if np.may_share_memory(like, scores):  # A view takes no work.
        return finish(scores)
    result = np.empty_like(like, shape=(len(scores), *like.shape[1:]))

    def fill(rows: slice) -> None:
        result[rows] = finish(scores[rows])

    parallel(fill, row_slices(len(scores), scores.shape[1], _BLOCK_CELLS))
    return result


def add_offset(scores: Array, offset: Any) -> None:
    """Add the user's offset to the (rows, outputs) scores, in place."""
    if scores.shape[1] > 1:
        raise ValueError("offset needs a model with one score: of numbers, or of two classes")
    with device_of(scores):
        scores[:, 0] += read_numbers(offset, len(scores), "offset", namespace(scores))


def warn_of_new_gaps(
    schema: Schema,
    features: Integers,
    saw_missing: Flags,
    without_gaps: Container[int],
    outcome: str = "those cells are scored as the training average",
) -> None:
    """Warn if values are missing in a feature that had none missing in training."""
    with_gaps = dict.fromkeys(features[saw_missing].tolist())
    names = [schema.name(feature) for feature in with_gaps if feature in without_gaps]
    if names:
        warn(f"columns {names} have missing values but had none in training; {outcome}")
