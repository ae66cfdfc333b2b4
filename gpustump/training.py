"""The steps that every fit starts with, on one machine or on a cluster, and its progress bar."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, Self

from gpustump.backends.backend import Backend
from gpustump.backends.choice import host_backend_name, open_backend
from gpustump.backends.shard import LocalShards, Shard, Shards
from gpustump.binning.dataset import Binning, Dataset
from gpustump.inputs.arrays import is_dask, to_host
from gpustump.inputs.partition import Inputs
from gpustump.inputs.sample import spread
from gpustump.model.additive import AdditiveModel
from gpustump.model.features import Features
from gpustump.model.score_bands import BANDED_ROWS, ScoreBands


@contextmanager
def open_shards(inputs: Inputs, n_jobs: int | None, suffix: str = "") -> Iterator[Shards]:
    """The inputs as shards, until the context ends. `suffix` ends their names in messages."""
    if is_dask(inputs.X):
        from gpustump.cluster.shards import open_cluster_shards

        with open_cluster_shards(inputs, n_jobs, suffix) as shards:
            yield shards
    else:
        shard = Shard({0: inputs}, n_jobs)
        with shard.exits:
            shard.use_device_of_table()
            yield LocalShards(shard)


class Training:
    """A table that is being fitted.

    Attributes
    ----------
    shards
        Where the rows are.
    dataset
        What is known of them as a whole.
    backend
        A backend in this process, for work on samples. On one machine it is the shard's own.
    backend_name
        The backend that most shards use.
    """

    backend: Backend
    backend_name: str

    def __init__(
        self, shards: Shards, dataset: Dataset, n_jobs: int | None, exits: ExitStack
    ) -> None:
        self.shards, self.dataset = shards, dataset
        self._n_jobs, self._exits = n_jobs, exits

    @classmethod
    @contextmanager
    def open(
        cls, inputs: Inputs, n_jobs: int | None, has_classes: bool, weights_are_repeats: bool
    ) -> Iterator[Self]:
        """Read the inputs and find the classes. The rows stay in place until the context ends."""
        with ExitStack() as exits:
            shards = exits.enter_context(open_shards(inputs, n_jobs))
            dataset = Dataset(shards, has_classes)
            dataset.learn_classes(weights_are_repeats)
            yield cls(shards, dataset, n_jobs, exits)

    def open_backends(self, name: str, rounds: int, upload: bool = True) -> None:
        """Start each shard's backend. "auto" weighs the job as this many rounds of AdaBoost."""
        self.shards.tell(partial(Shard.open_backend, name=name, rounds=rounds, upload=upload))
        names = sorted(self.shards.ask(Shard.backend_name))
        self.backend_name = max(names, key=names.count)
        if self.shards.local is not None:
            self.backend = self.shards.local.backend
        else:  # A client sees only samples, so it needs neither a compiler nor a GPU.
            self.backend = self._exits.enter_context(open_backend("numpy", None))

    def open_host_backend(self) -> Backend:
        """A backend for the host's own share of the work, which lasts as long as the fit."""
        name = host_backend_name(self.backend_name)
        return self._exits.enter_context(open_backend(name, self._n_jobs))

    def open_empty_shard(self) -> Shard:
        """A shard in this process, with a backend but no rows, which lasts as long as the fit."""
        shard = Shard({}, self._n_jobs)
        self._exits.enter_context(shard.exits)
        shard.open_backend(host_backend_name(self.backend_name), rounds=0, upload=False)
        return shard

    def learn_bins(self, binning: Binning, estimator: str) -> None:
        """Decide what each column is, convert the rows to numbers, and choose the bin edges."""
        self.dataset.encode(self.dataset.learn_schema(binning), estimator)
        self.dataset.learn_edges(binning, self.backend.threads.map)
        self.shards.tell(Shard.move_to_backend)

    def use_bins(self, features: Features, estimator: str) -> None:
        """Convert the rows to numbers, with an earlier model's columns and bin edges."""
        self.dataset.encode(features.schema, estimator)
        self.dataset.edges = features.edges
        self.shards.tell(Shard.move_to_backend)

    def with_score_bands(self, model: AdditiveModel) -> AdditiveModel:
        """The fitted model, with a record of how it scores the sample that binning took."""
        if (sample := self.dataset.sample) is None:
            return model
        rows = spread(sample.table.n_rows, BANDED_ROWS)
        table, columns = sample.table.narrow(model.steps.all_features)
        scores = self.backend.predict(table.excerpt(rows), columns, model.steps).values
        weights = None if sample.weights is None else sample.weights[rows]
        return replace(model, score_bands=ScoreBands.of(to_host(scores), weights))

    @contextmanager
    def open_validation(self, inputs: Inputs, estimator: str) -> Iterator[Dataset]:
        """Other rows, read with the training rows' classes and columns."""
        with open_shards(inputs, self._n_jobs, "_val") as shards:
            validation = Dataset(shards, self.dataset.has_classes, "_val")
            validation.use_classes(self.dataset.totals.classes)
            validation.encode(self.dataset.schema, estimator)
            yield validation


def progress_bar(is_shown: bool, **options: Any) -> AbstractContextManager[Any]:
    """A context that gives a tqdm bar with these options, or None if none is to be shown."""
    if not is_shown:
        return nullcontext()
    from tqdm.auto import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # tqdm's monitoring thread would outlive the fit.

    return Bar(miniters=1, **options)
