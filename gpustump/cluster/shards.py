"""Speaking to all the shards at once, and replacing any that is lost.

A shard's state is its partitions and the steps taken on them. Dask can compute the partitions
again, and the client keeps a journal of the steps. So a new shard is only one that lags behind,
and each call brings a shard up to date from wherever it is.
"""

import time
import traceback
import weakref
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from operator import methodcaller
from typing import Any, TypeAlias, TypeVar

from distributed import Client, get_worker
from scipy import sparse

from gpustump.backends.shard import Shard, Shards
from gpustump.cluster.pieces import (
    Piece,
    WorkerWatch,
    active_client,
    computed_pieces,
    copy_to_raise,
    lengths_of,
    running_workers,
    wait_for,
    workers_of,
)
from gpustump.inputs.arrays import as_array, to_host
from gpustump.inputs.hashing import hash_values
from gpustump.inputs.partition import Inputs, Partition
from gpustump.inputs.sample import spread

Request: TypeAlias = Callable[[Shard], Any]

_CHECKED_ROWS = 16

Answer = TypeVar("Answer")

_MOST_ATTEMPTS = 8  # at one call. A death can cost two, if the scheduler is slow to see it.
_CLOSING_SECONDS = 2.0


@contextmanager
def open_cluster_shards(
    inputs: Inputs, n_jobs: int | None, suffix: str
) -> Iterator["ClusterShards"]:
    """Put the rows on the workers, until the context ends. `suffix` ends the inputs' names."""
    with (
        active_client() as client,
        computed_pieces(client, inputs, suffix) as pieces,
        closing(ClusterShards(client, pieces, n_jobs)) as shards,
    ):
        shards.tell(Shard.use_device_of_table)
        found = shards.ask_partitions(methodcaller("derived", checksum))
        checksums = dict(zip([piece.number for piece in pieces], found, strict=True))
        shards.tell_partitions(partial(verify, checksums=checksums))
        yield shards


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


class ClusterShards(Shards):
    """Every piece is in exactly one shard, and normally each worker has one shard."""

    local: Shard | None = None

    def __init__(self, client: Client, pieces: list[Piece], n_jobs: int | None) -> None:
        self._client, self._n_jobs = client, n_jobs
        self._connections: list[Connection] = []
        self._homeless = pieces
        self._journal: list[Request] = []

    def tell(self, step: Request) -> None:
        """Add a step, which travels with the next question."""
        self._journal.append(step)

    def tell_partitions(self, step: Callable[[Partition], None]) -> None:
        """Add a step for every partition."""
        self.tell(partial(ask_each_partition, request=step))

    def ask(self, question: Callable[[Shard], Answer]) -> list[Answer]:
        """Each shard's answer, once it has taken every step."""
        for _ in range(_MOST_ATTEMPTS):
            self._settle()
            replies, failures = self._call(question)
            for reply in replies:
                if reply.error is not None:
                    raise copy_to_raise(reply.error)
            if not failures:
                return [reply.answer for reply in replies]
            for connection in failures:
                self._recover(connection)
        raise RuntimeError(
            f"Dask's workers were lost {_MOST_ATTEMPTS} times in a row. If their logs show that "
            "memory ran out, add workers or raise memory_limit"
        ) from failures.popitem()[1]

    def ask_partitions(self, question: Callable[[Partition], Answer]) -> list[Answer]:
        """Each partition's answer, in the order of the rows."""
        by_shard: list[dict[int, Answer]] = self.ask(partial(ask_each_partition, request=question))
        answers = {number: answer for own in by_shard for number, answer in own.items()}
        return [answers[number] for number in sorted(answers)]

    def close(self) -> None:
        """Take the shards off the workers."""
        while self._connections:
            self._connections.pop().close()

    def _call(self, question: Request) -> tuple[list[Reply], dict["Connection", Exception]]:
        """Dask reports a lost actor by many kinds of error. The shards' own come as replies."""
        replies, failures = [], {}
        for connection in self._connections:
            try:
                connection.send(self._journal, question)
            except Exception as error:
                failures[connection] = _drop_traceback(error)
        reached = [connection for connection in self._connections if connection not in failures]
        for connection in reached:
            try:
                replies.append(connection.receive())
                connection.n_steps = len(self._journal)
            except Exception as error:
                failures[connection] = _drop_traceback(error)
        return replies, failures

    def _recover(self, connection: "Connection") -> None:
        if connection.is_alive():
            # There is no telling what arrived. The shard skips the steps that it has taken.
            connection.n_steps = 0
        else:
            self._connections.remove(connection)
            self._homeless = self._homeless + connection.pieces
            connection.close()

    def _settle(self) -> None:
        """Give the pieces that are in no shard to new ones."""
        if not self._homeless:
            return
        tables = [piece.X for piece in self._homeless]
        lengths_of(self._client, tables)
        loads = dict.fromkeys(WorkerWatch(self._client).wait_for_running_workers(), 0)
        for connection in self._connections:
            if connection.worker in loads:
                loads[connection.worker] += sum(piece.n_rows for piece in connection.pieces)
        who_has = self._client.who_has(tables)
        holders = [who_has.get(table.key, ()) for table in tables]
        for worker, pieces in share_out(self._homeless, holders, loads).items():
            self._connections.append(Connection(self._client, worker, pieces, self._n_jobs))
        self._homeless = []


def share_out(
    pieces: Sequence[Piece], holders: Sequence[Sequence[str]], loads: dict[str, int]
) -> dict[str, list[Piece]]:
    """Divide the pieces among workers that already have `loads` rows.

    A round lasts as long as the fullest worker takes. So a piece stays with a worker that holds
    it only while that one has less than its share.
    """
    share = (sum(loads.values()) + sum(piece.n_rows for piece in pieces)) / len(loads)
    loads, surplus = dict(loads), []
    given: dict[str, list[Piece]] = {}

    def give(piece: Piece, workers: Sequence[str]) -> None:
        worker = min(workers, key=loads.__getitem__)
        given.setdefault(worker, []).append(piece)
        loads[worker] += piece.n_rows

    for piece, own in zip(pieces, holders, strict=True):
        if roomy := [w for w in own if w in loads and loads[w] + piece.n_rows / 2 <= share]:
            give(piece, roomy)
        else:
            surplus.append(piece)
    for piece in sorted(surplus, key=lambda piece: -piece.n_rows):
        give(piece, list(loads))
    return given


class Connection:
    """The client's end of one shard."""

    def __init__(
        self, client: Client, worker: str, pieces: list[Piece], n_jobs: int | None
    ) -> None:
        self.worker, self.pieces = worker, pieces
        self.n_steps = 0  # that the shard is known to have taken
        self._client = client
        self._actor: Any = None
        parts = [[piece.number, *piece.inputs] for piece in pieces]
        self.future = client.submit(Actor, parts, n_jobs, actor=True, workers=[worker], pure=False)

    def send(self, journal: Sequence[Request], question: Request) -> None:
        """Start a call."""
        if self._actor is None:
            self._actor = wait_for(self._client, self.future, self._require_alive)
        self._reply = self._actor.answer(Call(self.n_steps, journal[self.n_steps :], question))

    def receive(self) -> Reply:
        """Wait for the call to end."""
        return wait_for(self._client, self._reply, self._require_alive)

    def is_alive(self) -> bool:
        """Whether the shard is on its worker, or on the way there.

        A paused worker still answers calls to a shard that it has, but never starts one.
        """
        if self.future.status == "pending":
            return self.worker in running_workers(self._client)
        return self.worker in workers_of(self._client) and self.future.status == "finished"

    def close(self) -> None:
        """Have the shard free what it holds. One that is busy does so afterwards."""
        if self._client.status != "running":
            return
        deadline = time.monotonic() + _CLOSING_SECONDS

        def require_time_left() -> None:
            if time.monotonic() > deadline:
                raise TimeoutError

        try:
            if self._actor is not None and self.is_alive():
                wait_for(self._client, self._actor.close(), require_time_left)
        except Exception as error:  # The shard is busy, or is lost, which frees everything.
            _drop_traceback(error)
        self.future.cancel()

    def _require_alive(self) -> None:
        if not self.is_alive():
            raise ConnectionError(f"the worker at {self.worker} was lost")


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
        total = zlib.crc32(to_host(hash_values(given)).tobytes(), total)
    return total


def verify(partition: Partition, checksums: Mapping[int, int]) -> None:
    """Raise if the partition, computed again after a loss, is not what it was."""
    if partition.derived(checksum) != checksums[partition.number]:
        raise RuntimeError(
            "it was lost with its worker, and has other rows now that Dask has computed it "
            "again; seed whatever is random in the data, or write it to files and read those"
        )


def _drop_traceback(error: Exception) -> Exception:
    """Make an error safe to keep.

    Its traceback holds the callers' frames. If one of those holds the error in turn, the cycle
    keeps the user's collections on the workers until Python next collects garbage.
    """
    return error.with_traceback(None)
