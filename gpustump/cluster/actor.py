"""The Dask actor that keeps a shard on a worker."""

import traceback
import weakref
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, TypeAlias

from distributed import get_worker
from scipy import sparse

from gpustump.backends.shard import Shard
from gpustump.data.arrays import as_array, to_host
from gpustump.data.hashing import hash_values
from gpustump.data.partition import Inputs, Partition
from gpustump.data.sample import spread

Request: TypeAlias = Callable[[Shard], Any]

_CHECKED_ROWS = 16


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


class Actor:
    """Dask runs all of a worker's actors on one thread, so a backend stays open between calls."""

    def __init__(self, pieces: Sequence[Sequence[Any]], n_jobs: int | None) -> None:
        inputs = {number: Inputs(*parts) for number, *parts in pieces}
        self._shard = Shard(inputs, n_jobs or get_worker().state.nthreads)
        self._n_steps = 0
        # A client that never reached the actor cannot close it, and only has Dask drop it.
        weakref.finalize(self, self._shard.forget)

    def answer(self, call: Call) -> Reply:
        """Take the steps that are new, so that a call which arrives twice does no harm."""
        if call.first > self._n_steps:
            raise LookupError("the shard has been started afresh, and needs the earlier steps")
        try:
            with ExitStack() as on_error:
                on_error.push(self._shard.exits)  # The backend explains a shortage of memory.
                for step in call.steps[self._n_steps - call.first :]:
                    step(self._shard)
                    self._n_steps += 1
                answer = call.question(self._shard)
                on_error.pop_all()
        except Exception as error:
            trace = "".join(traceback.format_tb(error.__traceback__))
            error.add_note(f"\nOn the Dask worker at {get_worker().address}:\n{trace}")
            return Reply(None, error.with_traceback(None))
        return Reply(answer)

    def close(self) -> None:
        """Free the threads and the memory now, rather than when they are collected."""
        self._shard.exits.close()


def ask_each_partition(shard: Shard, request: Callable[[Partition], Any]) -> dict[int, Any]:
    """Put a request to every partition, naming the partition in any complaint."""
    answers = {}
    for partition in shard.partitions:
        try:
            answers[partition.number] = request(partition)
        except (TypeError, ValueError, RuntimeError) as error:
            if type(error) in (TypeError, ValueError, RuntimeError):
                error.args = (f"partition {partition.number}: {error}",)
            raise
    return answers


def checksum(partition: Partition) -> int:
    """Of a few rows of the table, and all that comes with it, as they were given."""
    X, *others = partition.inputs
    if sparse.issparse(X):
        raise TypeError(
            "a Dask array with sparse chunks cannot be trained on; make them dense with "
            "map_blocks, or call compute() and fit on one machine"
        )
    rows = getattr(X, "iloc", X)[spread(len(X), _CHECKED_ROWS)]
    total = zlib.crc32(repr(to_host(as_array(rows)).tolist()).encode())
    for given in others:
        total = zlib.crc32(hash_values(given).tobytes(), total)
    return total


def verify(partition: Partition, checksums: Mapping[int, int]) -> None:
    """Raise if the partition, computed again after a loss, is not what it was."""
    if partition.derived(checksum) != checksums[partition.number]:
        raise RuntimeError(
            "it was lost with its worker, and has other rows now that Dask has computed it "
            "again; seed whatever is random in the data, or write it to files and read those"
        )
