"""The actor that keeps some partitions on a worker, with their bins and their weights."""

import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from distributed import get_worker

from gpustump.backends.choice import fitting_backend, open_backend
from gpustump.backends.interface import Weights
from gpustump.backends.threads import Threads
from gpustump.boosting.start import Binned, check_weight_count
from gpustump.cluster.partition import Partition
from gpustump.cluster.stack import StackedTable, stack_examples
from gpustump.data.arrays import Floats, Integers
from gpustump.data.edges import Edges
from gpustump.data.schema import Schema

Request: TypeAlias = Callable[["Shard"], Any]


class Update(NamedTuple):
    """The arguments of `Weights.reweight`."""

    booster: int
    feature: int
    factors: Floats


@dataclass(frozen=True, eq=False)
class Call:
    """Steps that change a shard, numbered from `first`, and then a question that does not."""

    first: int
    steps: Sequence[Request]
    question: Request


@dataclass(frozen=True, eq=False)
class Reply:
    """An error is returned, not raised, so that the client can tell it from a lost connection."""

    answer: Any
    error: Exception | None = None


class Shard:
    """Dask runs all of a worker's actors on one thread, so a backend stays open between calls."""

    def __init__(self, pieces: Sequence[Sequence[Any]], n_jobs: int | None) -> None:
        self._n_jobs = n_jobs or get_worker().state.nthreads
        self._exits = ExitStack()
        threads = Threads(self._n_jobs)
        self._exits.callback(threads.close)
        self._partitions = [Partition(number, X, y, w, threads.map) for number, X, y, w in pieces]
        self._n_steps = 0
        self._weights: Weights | None = None
        self._histograms: Integers | None = None
        self._backend: str | None = None

    def answer(self, call: Call) -> Reply:
        """Take the steps that are new, so that a call which arrives twice does no harm."""
        if call.first > self._n_steps:
            raise LookupError("the shard has been started afresh, and needs the earlier steps")
        try:
            with ExitStack() as on_error:
                on_error.push(self._exits)  # The backend explains a shortage of memory.
                for step in call.steps[self._n_steps - call.first :]:
                    step(self)
                    self._n_steps += 1
                answer = call.question(self)
                on_error.pop_all()
        except Exception as error:
            trace = "".join(traceback.format_tb(error.__traceback__))
            error.add_note(f"\nOn the Dask worker at {get_worker().address}:\n{trace}")
            return Reply(None, error.with_traceback(None))
        return Reply(answer)

    def close(self) -> None:
        """Free the threads and the memory now, rather than when they are collected."""
        self._partitions, self._weights = [], None
        self._exits.close()

    def each(self, request: Callable[[Partition], Any]) -> dict[int, Any]:
        """Put a request to every partition, naming the partition in any complaint."""
        answers = {}
        for partition in self._partitions:
            try:
                answers[partition.number] = request(partition)
            except (TypeError, ValueError, RuntimeError) as error:
                if type(error) in (TypeError, ValueError, RuntimeError):
                    error.args = (f"partition {partition.number}: {error}",)
                raise
        return answers

    def weigh(self, schema: Schema, edges: Edges, units: Floats, name: str, rounds: int) -> None:
        """Bin the rows on the named backend, and start the boosters."""
        used = [partition for partition in self._partitions if len(partition.examples.rows)]
        if not used:
            return
        table = StackedTable([partition.table for partition in used])
        examples = stack_examples([partition.examples for partition in used], table.starts)
        check_weight_count(examples)
        cells = table.n_rows * table.n_features
        self._backend = fitting_backend(name, table.device, cells, rounds * len(units))
        backend = self._exits.enter_context(open_backend(self._backend, self._n_jobs, table.device))
        bins = backend.bin(table, edges).take(examples.rows)
        self._weights = Binned(schema, table, edges, examples, bins).weigh(units)
        self.reweight([])

    def reweight(self, updates: Sequence[Update]) -> None:
        """Apply one round's updates."""
        if self._weights is not None:
            for update in updates:
                self._weights.reweight(*update)
            self._histograms = self._weights.histograms()

    def histograms(self) -> Integers | None:
        """The histograms of this shard's rows, unless they all have weight zero."""
        return self._histograms

    def backend(self) -> str | None:
        """The backend that holds the rows."""
        return self._backend
