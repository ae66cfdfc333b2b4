"""Streams, which do their work at once, and graphs, which keep it for later."""

import os
import threading
from collections.abc import Callable
from typing import TypeAlias
from weakref import WeakValueDictionary

from tests.support.emulator.hardware import N_DEVICES, card
from tests.support.emulator.standin.context import CUDARuntimeError, current_device, require_current

Work: TypeAlias = Callable[["Stream"], None]


class _Current(threading.local):
    def __init__(self) -> None:
        self.entered: list[list[Stream]] = [[] for _ in range(N_DEVICES)]
        self.used: list[Stream | None] = [None] * N_DEVICES
        self.capturing: Stream | None = None


_current = _Current()
_streams: "WeakValueDictionary[int, Stream]" = WeakValueDictionary()


def refuse_in_capture(what: str) -> None:
    if _current.capturing is not None:
        raise CUDARuntimeError(f"{what} is not permitted while a stream is capturing")


def wait() -> None:
    """Note that the host has waited for the device."""
    refuse_in_capture("synchronisation")
    card.count("synchronisations")


class Stream:
    null: "Stream"
    ptds: "Stream"

    def __init__(self, null: bool = False, non_blocking: bool = False, ptds: bool = False) -> None:
        if null or ptds:
            self.ptr, self.device_id = (0 if null else 2), -1
        else:
            self.ptr, self.device_id = id(self), current_device()
        self.is_non_blocking = non_blocking
        self._recorded: list[Work] | None = None
        _streams.setdefault(self.ptr, self)

    def __enter__(self) -> "Stream":
        self._require_device()
        _current.entered[current_device()].append(self)
        _current.used[current_device()] = None
        return self

    def use(self) -> "Stream":
        """As in CuPy, leaving any `with` block afterwards forgets this choice."""
        self._require_device()
        _current.used[current_device()] = self
        return self

    def __exit__(self, *exception: object) -> None:
        self._require_device()
        _current.entered[current_device()].pop()
        _current.used[current_device()] = None

    def synchronize(self) -> None:
        wait()

    def is_capturing(self) -> bool:
        return self._recorded is not None

    def begin_capture(self) -> None:
        refuse_in_capture("a second capture")
        if self.ptr == 0:
            raise CUDARuntimeError("the default stream cannot capture")
        self._recorded, _current.capturing = [], self

    def end_capture(self) -> "Graph":
        if self._recorded is None:
            raise CUDARuntimeError("the stream is not capturing")
        graph = Graph(self._recorded)
        self._recorded = _current.capturing = None
        return graph

    def _require_device(self) -> None:
        if self.device_id != -1:
            require_current(self.device_id, "the stream")


Stream.null = Stream(null=True)
Stream.ptds = Stream(ptds=True)


def default_stream() -> Stream:
    """CuPy reads the variable once. This reads it each time, so that a test can set it."""
    per_thread = os.environ.get("CUPY_CUDA_PER_THREAD_DEFAULT_STREAM") == "1"
    return Stream.ptds if per_thread else Stream.null


def get_current_stream() -> Stream:
    entered = _current.entered[current_device()]
    return _current.used[current_device()] or (entered[-1] if entered else default_stream())


def stream_at(pointer: int) -> Stream:
    if not isinstance(pointer, int) or pointer not in _streams:
        raise CUDARuntimeError(f"{pointer!r} is not the `ptr` of a live stream")
    return _streams[pointer]


def submit(work: Work, stream: Stream | None = None) -> None:
    """Do the work on this stream or the current one, or record it if that is capturing."""
    stream = stream or get_current_stream()
    stream._require_device()
    if stream._recorded is None:
        refuse_in_capture("work on another stream")
        work(stream)
    else:
        stream._recorded.append(work)


class Graph:
    def __init__(self, recorded: list[Work]) -> None:
        self._recorded = recorded
        self._device_id = current_device()

    def launch(self, stream: Stream | None = None) -> None:
        require_current(self._device_id, "the graph")
        card.count("graph_launches")
        for work in self._recorded:
            submit(work, stream)
