"""The partitions that one process holds, with the backend that works on them."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any, Generic, Protocol, TypeVar, cast

from gpustump.backends.backend import Backend, Bins, RowOrder
from gpustump.backends.choice import fitting_backend, open_backend
from gpustump.backends.threads import Threads
from gpustump.binning.edges import Edges
from gpustump.inputs.arrays import as_array, device_of, on_gpu
from gpustump.inputs.partition import Inputs, Partition, Partitions
from gpustump.inputs.table import SparseTable, StackedTable

Answer = TypeVar("Answer")
State = TypeVar("State")


class Shard:
    """A fit on one machine has one shard, and a fit on a cluster has one for each worker."""

    backend: Backend

    def __init__(self, inputs: Mapping[int, Inputs], n_jobs: int | None) -> None:
        self.state: object = None  # see `ShardStates`
        self.exits = ExitStack()
        self.partitions = [Partition(number, own, self._map) for number, own in inputs.items()]
        self._n_jobs = n_jobs
        self._threads = Threads(n_jobs)
        self.exits.callback(self._threads.close)
        self.exits.callback(self.forget)

    def use_device_of_table(self) -> None:
        """If the table is on a GPU, make that current, so the labels and weights go there too."""
        first = self.partitions[0]
        if on_gpu(first.inputs.X):
            first.inputs = first.inputs._replace(X=as_array(first.inputs.X))
            self.exits.enter_context(device_of(first.inputs.X))

    def open_backend(self, name: str, rounds: int, upload: bool) -> None:
        """Start the backend for a job as large as this many rounds of AdaBoost."""
        cells, devices = 0, []
        for partition in self.partitions:
            source, table = partition.source, partition.source.table
            cells += source.n_rows * source.n_features if table is None else table.n_cells
            devices.append(None if table is None else table.device)
        device = devices[0] if devices and all(own is not None for own in devices) else None
        name = fitting_backend(name, device, cells, rounds, upload)
        self._threads.close()
        self.backend = self.exits.enter_context(open_backend(name, self._n_jobs, device))
        self._threads = self.backend.threads
        self.exits.callback(self.forget)  # The rows must go before the backend empties its pool.

    def move_to_backend(self) -> None:
        """Put the labels and weights where the backend works. A sparse table's stay on the host."""
        for partition in self.partitions:
            if not isinstance(partition.table, SparseTable):
                partition.move_to(self.backend.xp)

    def backend_name(self) -> str:
        """The name of the backend that was opened."""
        return self.backend.name

    def training_partitions(self) -> list[Partition]:
        """The partitions that have a row whose weight is above zero."""
        return [partition for partition in self.partitions if partition.n_training_rows]

    def bin(self, edges: Edges, order: RowOrder | None = None) -> Bins:
        """`Backend.bin` of the training partitions, one below another."""
        tables = [partition.table for partition in self.training_partitions()]
        table = tables[0] if len(tables) == 1 else StackedTable(tables)
        return self.backend.bin(table, edges, order)

    def forget(self) -> None:
        """Let go of the rows. They refer back to the shard, so would wait for a collection."""
        self.partitions, self.state = [], None

    def _map(self, work: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        return self._threads.map(work, items)


class Shards(Partitions, Protocol):
    """All the shards of a table."""

    local: Shard | None
    """The only shard, if it is in this process."""

    def tell(self, step: Callable[[Shard], None]) -> None:
        """Have every shard take a step, at the latest before the next question."""

    def ask(self, question: Callable[[Shard], Answer]) -> list[Answer]:
        """Each shard's answer, in no set order."""

    def start(self, make: Callable[[Shard], State]) -> "ShardStates[State]":
        """Have every shard that has training rows make a state, in place of any earlier one."""
        self.tell(partial(_start, make=make))
        return ShardStates(self)


class LocalShards(Shards):
    """A table in this process: one shard of one partition."""

    def __init__(self, shard: Shard) -> None:
        self.local: Shard | None = shard
        self._shard = shard

    def start(self, make: Callable[[Shard], State]) -> "ShardStates[State]":
        self._shard.state = make(self._shard)  # Its rows may have been gathered from a cluster.
        return ShardStates(self)

    def tell(self, step: Callable[[Shard], None]) -> None:
        step(self._shard)

    def ask(self, question: Callable[[Shard], Answer]) -> list[Answer]:
        return [question(self._shard)]

    def tell_partitions(self, step: Callable[[Partition], None]) -> None:
        self.ask_partitions(step)

    def ask_partitions(self, question: Callable[[Partition], Answer]) -> list[Answer]:
        return [question(partition) for partition in self._shard.partitions]


class ShardStates(Generic[State]):
    """What an algorithm keeps beside each shard's rows, such as their weights.

    A cluster rebuilds a lost state by making it and telling it every step again. So a question must
    change no later answer, and steps and questions must be picklable.
    """

    def __init__(self, shards: Shards) -> None:
        self._shards = shards

    @property
    def local(self) -> State | None:
        """The only state, if it is in this process."""
        shard = self._shards.local
        return None if shard is None else cast(State, shard.state)

    def tell(self, step: Callable[[State], None]) -> None:
        """Have every state take a step, at the latest before the next question."""
        self._shards.tell(partial(_tell, step=step))

    def ask(self, question: Callable[[State], Answer]) -> list[Answer]:
        """Each state's answer, in no set order. An array from a worker may be read-only."""
        by_shard: list[list[Answer]] = self._shards.ask(partial(_ask, question=question))
        return [answer for own in by_shard for answer in own]


def _start(shard: Shard, make: Callable[[Shard], object]) -> None:
    if shard.training_partitions():
        shard.state = make(shard)


def _tell(shard: Shard, step: Callable[[State], None]) -> None:
    _ask(shard, step)


def _ask(shard: Shard, question: Callable[[State], Answer]) -> list[Answer]:
    return [] if shard.state is None else [question(cast(State, shard.state))]
