"""The partitions of X, y and the weights, computed on the cluster and lined up row for row."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence, Sized
from concurrent.futures import CancelledError, wait
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from itertools import pairwise
from typing import Any, NamedTuple

import dask
import numpy as np
from dask.core import flatten
from dask.utils import parse_timedelta
from distributed import Client, Future, get_client, worker_client

from gpustump.inputs.arrays import as_array, is_dask, starts_of, to_host
from gpustump.inputs.partition import Inputs
from gpustump.messages import warn

POLL_SECONDS = 0.25
"""How long any wait goes without checking that it can still end."""

_KEEP_AWAKE_SECONDS = 0.25  # A scheduler checks this often whether it is idle.
_BRIEF_PAUSE_SECONDS = 5.0  # A worker that only has to spill to disk soon carries on.


class Piece(NamedTuple):
    """One partition of X that has rows. Its labels and weights are for exactly those rows."""

    number: int  # among the partitions of X
    n_rows: int
    inputs: Inputs  # each a Future, or else None or one number for every row

    @property
    def X(self) -> Future:
        """The table's partition."""
        return self.inputs.X


@contextmanager
def active_client() -> Iterator[Client]:
    """The client that Dask itself would use.

    A caller that is itself a task gives up its worker's thread, which the partitions may need.
    """
    try:
        client = get_client()
    except ValueError:
        raise RuntimeError(
            "X is a Dask collection, but no dask.distributed Client is active; start one, or "
            "call compute() on X and y to work on this machine"
        ) from None
    if client.asynchronous:
        raise RuntimeError("the Dask Client is asynchronous; use one with asynchronous=False")
    with ExitStack() as exits:
        with suppress(ValueError):  # This is not a task.
            exits.enter_context(worker_client())
        exits.enter_context(_scheduler_kept_awake(client))
        yield client


@contextmanager
def _scheduler_kept_awake(client: Client) -> Iterator[None]:
    """Submit empty tasks until the context ends.

    Boosting rounds are calls to actors, which a scheduler does not count as work. Without
    tasks, it would shut down after its `idle_timeout`.
    """
    ended = threading.Event()

    def submit_tasks() -> None:
        with suppress(Exception):  # If the client closes, the caller's next call says so.
            while not ended.wait(_KEEP_AWAKE_SECONDS):
                client.submit(_keep_awake, pure=False).release()

    thread = threading.Thread(target=submit_tasks, name="gpustump-keep-awake", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def _keep_awake() -> None:
    """The empty task, under a name that explains it on Dask's dashboard."""


def whole_rows(collection: Any) -> Any:
    """The collection, with no array's row divided between chunks."""
    is_divided = max(getattr(collection, "numblocks", ())[1:], default=1) > 1
    return collection.rechunk({1: -1}) if is_divided else collection


@contextmanager
def computed_pieces(client: Client, inputs: Inputs, suffix: str = "") -> Iterator[list[Piece]]:
    """Compute the partitions, and keep them until the context ends. `suffix` ends their names."""
    y = inputs.y
    if y is None:
        raise ValueError(f"this requires y{suffix} to be passed, but the target y{suffix} is None")
    if not _has_rows(y):
        raise ValueError(f"y{suffix} should be a 1d array with a label for each row, but is {y!r}")
    given = {name: value for name, value in inputs._asdict().items() if _has_rows(value)}
    with ExitStack() as exits:

        def held(futures: list[Future]) -> list[Future]:
            for future in futures:  # A traceback that refers to one must not keep its data.
                exits.callback(future.release)
            return futures

        table, *columns = map(held, _compute(client, list(given.values())))
        lengths = lengths_of(client, table)
        if not any(lengths):
            raise ValueError(f"X{suffix} has 0 rows, while a minimum of 1 is required")
        parts = {"X": table}
        for name, column in zip(list(given)[1:], columns, strict=True):
            parts[name] = held(_recut(client, name + suffix, column, lengths))
        pieces = []
        for number, n_rows in enumerate(lengths):
            own = inputs._replace(**{name: futures[number] for name, futures in parts.items()})
            if n_rows:
                pieces.append(Piece(number, n_rows, own))
        yield pieces


def _has_rows(given: Any) -> bool:
    """Whether it is a collection, rather than one number or None."""
    return bool(getattr(given, "ndim", isinstance(given, Sized)))


def _compute(client: Client, inputs: list[Any]) -> list[list[Future]]:
    """Each input's partitions. One that is in memory is a single partition.

    Optimised apart, X and y would each repeat the shuffle or merge that they share, which need
    not put the rows in the same order twice. So they run as one graph, as it was written.
    """
    lazy = [whole_rows(x) if is_dask(x) else dask.delayed(x, traverse=False) for x in inputs]
    graph = {key: task for each in lazy for key, task in each.__dask_graph__().items()}
    return client.get(graph, [list(flatten(each.__dask_keys__())) for each in lazy], sync=False)


def lengths_of(client: Client, partitions: Sequence[Future]) -> list[int]:
    """The rows of each partition, once all have been computed."""
    return results_of(client, client.map(_length, partitions, pure=False))


def _length(partition: Any) -> int:
    """A sparse matrix has no len(), and a list no shape."""
    return partition.shape[0] if getattr(partition, "shape", ()) else len(partition)


def results_of(client: Client, futures: list[Future]) -> list[Any]:
    """Wait for some small results, for as long as there are workers. It releases the futures."""
    together = client.submit(list, futures, pure=False)
    try:
        return wait_for(client, together, check=WorkerWatch(client).check)
    except CancelledError as error:
        workers_of(client)  # Losing the scheduler cancels everything too.
        raise RuntimeError(
            "some partitions of the data are gone, and Dask cannot compute them again: they were "
            "cancelled, or scattered to a worker that has died. Build the collection from files "
            "or functions, which Dask can read or call again"
        ) from error
    finally:
        for future in (together, *futures):
            future.release()


def wait_for(client: Client, future: Awaitable[Any], check: Callable[[], object]) -> Any:
    """The result of a task or of an actor's call. `check` is polled, and raises to end the wait.

    Polling with `future.result(timeout)` would leak. Dask leaves each TimeoutError in a reference
    cycle with the callers' frames, so the user's collections would stay on the workers until
    Python next collects garbage.
    """

    async def result() -> Any:
        return await future

    _require_running(client)
    waiting = asyncio.run_coroutine_threadsafe(result(), client.loop.asyncio_loop)
    try:
        while not waiting.done():
            if wait([waiting], POLL_SECONDS).not_done:
                check()
    finally:
        waiting.cancel()
    if (error := waiting.exception()) is not None:
        raise copy_to_raise(error)
    return waiting.result()


def copy_to_raise(error: BaseException) -> BaseException:
    """A copy of an error from the cluster, or the error itself if it has no faithful copy.

    Raising an error attaches the callers' frames to it, and Dask keeps the original in a reference
    cycle. Those frames hold the user's collections, which would then stay on the workers.
    """
    try:
        twin = copy(error)
    except Exception:
        return error
    if str(twin) != str(error):
        return error
    twin.__cause__ = error.__cause__
    return twin.with_traceback(error.__traceback__)


def _require_running(client: Client) -> None:
    if client.status != "running":
        raise RuntimeError("the Dask Client has closed, or has lost its scheduler")


def workers_of(client: Client) -> list[str]:
    """The addresses of the workers that the scheduler has now."""
    _require_running(client)
    return list(client.nthreads())


def running_workers(client: Client) -> list[str]:
    """The workers that take new tasks. One that Dask has paused for lack of memory does not."""
    _require_running(client)
    return list(client.sync(client.scheduler.ncores_running))


class WorkerWatch:
    """Keeps one wait from being endless without a word."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._last_had_workers = self._last_unhindered = time.monotonic()
        self._has_warned = False

    def check(self) -> None:
        """Raise if there have long been no workers, and warn if paused ones hold up the work."""
        now, workers = time.monotonic(), workers_of(self._client)
        if workers:
            self._last_had_workers = now
        patience = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
        if now - self._last_had_workers > patience:  # Until then, one may be restarting.
            raise RuntimeError(
                f"the Dask cluster has had no workers for {patience:g} s; start some, and wait "
                "for them with client.wait_for_workers"
            )
        paused = sorted(set(workers) - set(running_workers(self._client)))
        has_tasks = self._client.processing(paused).values() if paused else ()
        if not paused or (len(paused) < len(workers) and not any(has_tasks)):
            self._last_unhindered = now
        elif now - self._last_unhindered > _BRIEF_PAUSE_SECONDS and not self._has_warned:
            self._has_warned = True
            warn(
                f"waiting for the Dask workers at {', '.join(paused)}, which are paused for lack "
                "of memory; free some, add workers or raise memory_limit"
            )

    def wait_for_running_workers(self) -> list[str]:
        """Their addresses, as soon as there are any."""
        while not (workers := running_workers(self._client)):
            self.check()
            time.sleep(POLL_SECONDS)
        return workers


def _recut(client: Client, name: str, partitions: list[Future], wanted: list[int]) -> list[Future]:
    """The same rows, in partitions of the wanted lengths."""
    if (lengths := lengths_of(client, partitions)) == wanted:
        return partitions
    if sum(lengths) != sum(wanted):
        raise ValueError(
            f"{name} has {sum(lengths):,} rows but the table has {sum(wanted):,}; "
            "give one value for each row"
        )
    starts, cuts = starts_of(lengths), []
    for start, stop in pairwise(starts_of(wanted).tolist()):
        first, last = starts.searchsorted(start, "right") - 1, starts.searchsorted(stop)
        sources = [partitions[i] for i in range(first, last) if lengths[i]]
        cuts.append(client.submit(_cut, sources, start - starts[first], stop - start, pure=False))
    return cuts


def _cut(partitions: list[Any], start: int, n_rows: int) -> Any:
    """Some rows from consecutive partitions."""
    parts = []
    for partition in partitions:
        parts.append(getattr(partition, "iloc", partition)[start : start + n_rows])
        start, n_rows = 0, n_rows - len(parts[-1])
    if len(parts) > 1:
        return np.concatenate([to_host(as_array(part)) for part in parts])
    return parts[0] if parts else []
