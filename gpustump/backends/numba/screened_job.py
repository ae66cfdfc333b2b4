"""Giving a job a screen, if that is quicker than keeping its histograms up to date."""

import math

import numpy as np

from gpustump.backends.numba.compiler import inlined, kernel_address
from gpustump.backends.numba.job import BOUND, WRITE_LEADS, Job, booster_histograms
from gpustump.backends.numba.scan import NOMINAL
from gpustump.backends.numba.screen import (
    MOST_ROWS,
    N_LANES,
    Screen,
    bound_features,
    scan_screened,
    write_leads,
)
from gpustump.backends.numba.update import NOT_SPARSE
from gpustump.backends.plans import IDLE
from gpustump.backends.sparse import Entries
from gpustump.data.edges import MAX_BINS

_MOST_ENTRIES = 1 << 24  # Sorting them takes about 20 bytes each.

# Rough nanoseconds in a round, on one thread.
_ADD_CELL, _ADD_ENTRY, _UNPACK_BIN, _SCAN_BIN = 0.08, 0.12, 0.8, 0.5  # for each booster's histogram
_BOUND_ENTRY, _BOUND_FEATURE = 0.7, 15.0  # for each group of a screen
_SCREEN_ROW, _SCREEN_FEATURE = 4.0, 2.0  # for each booster of a screen
_SORT_ENTRY = 10.0  # only once
_WORTHWHILE = 0.8
_LEAST_SAVING = 20_000  # which spares the smallest tables the wait for the screen to compile


def repays_screen(job: Job, n_playing: int, n_rounds: int) -> bool:
    """Whether a job can have a screen, and the rounds of so many boosters would then be quicker."""
    n_boosters, n_rows = len(job.spans), int(job.spans[0, 3])
    n_features, n_bins = len(job.offsets) - 1, int(job.offsets[-1])
    has_entries = len(job.sparse.row_starts) > 0
    n_entries = len(job.sparse.cells) if has_entries else n_rows * n_features
    # The bound is for the error of thresholds only.
    if job.search.exponential or NOMINAL in job.search.kinds:
        return False
    if n_rows > MOST_ROWS or n_entries > _MOST_ENTRIES:
        return False

    if has_entries:
        adding = _ADD_ENTRY * n_entries
    else:
        sizes = np.diff(job.offsets)
        adding = _ADD_CELL * job.dense.by_row.size + _UNPACK_BIN * sizes[sizes < MAX_BINS].sum()
    with_histograms = n_playing * (adding + _SCAN_BIN * n_bins)
    n_groups = math.ceil(n_boosters / N_LANES)
    screened = (
        n_groups * (_BOUND_ENTRY * n_entries + _BOUND_FEATURE * n_features)
        + n_playing * (_SCREEN_ROW * n_rows + _SCREEN_FEATURE * n_features)
        + _SORT_ENTRY * n_entries / n_rounds
    )
    return screened + _LEAST_SAVING < _WORTHWHILE * with_histograms


def with_screen(job: Job) -> Job:
    """The same job with a screen, and one shard. It takes over the old job's histograms."""
    n_boosters, n_bins = len(job.spans), int(job.offsets[-1])
    if len(job.sparse.row_starts):
        entries, totals = job.sparse, job.shards[..., -1]
    else:
        entries, totals = _every_cell(job), job.shards[..., : job.offsets[1]].sum(axis=-1)
    shape = n_boosters, 1, 2, n_bins + 1
    shards = job.shards.ravel()[: math.prod(shape)].reshape(shape)
    shards[:, 0, :, -1] = totals.sum(axis=1)

    # With no entries in any row, an update changes only the weights and the totals.
    empty_rows = np.zeros_like(entries.row_starts)
    return job._replace(
        screen=Screen.of(entries.row_starts, entries.cells, job.offsets, n_boosters),
        screen_kernel=kernel_address(do_screen_task, job, BOUND, 0, 0),
        sparse=entries._replace(row_starts=empty_rows, cells=np.empty(0, np.uint32)),
        shards=shards,
    )


def _every_cell(job: Job) -> Entries:
    """A dense table's cells as entries, by row."""
    n_features = len(job.offsets) - 1
    is_packed = job.dense.by_row.shape[1] < n_features
    by_row = job.dense.by_feature.T if is_packed else job.dense.by_row
    cells = by_row.astype(np.uint32, order="C")
    cells += job.offsets[:-1].astype(np.uint32)
    return NOT_SPARSE._replace(
        row_starts=np.arange(len(cells) + 1) * n_features,
        cells=cells.ravel(),
        zero_bins=np.zeros(n_features, np.uint8),
    )


def do_screen_task(job: Job, phase: int, task: int, thread: int) -> None:
    """`do_task`, for the phases after the update."""
    n_boosters = len(job.spans)
    if phase == WRITE_LEADS:
        for booster in range(n_boosters):
            if _has_changed(job, booster):
                histograms = booster_histograms(job, booster)
                write_leads(job.screen, task, booster, job.spans[booster], job.weights, histograms)
    elif phase == BOUND:
        group, chunk = divmod(task, len(job.chunks) - 1)
        n_changed = 0
        for booster in range(group * N_LANES, min((group + 1) * N_LANES, n_boosters)):
            n_changed += _has_changed(job, booster)
        if n_changed:
            first, stop = job.chunks[chunk], job.chunks[chunk + 1]
            bound_features(job.screen, job.offsets, job.sparse.zero_bins, group, first, stop)
    elif _has_changed(job, task):
        scan_screened(
            job.screen, task, job.spans[task], job.weights, booster_histograms(job, task),
            job.search, job.lowest[task], job.sums[thread], job.costs[thread],
        )  # fmt: skip


@inlined
def _has_changed(job: Job, booster: int) -> bool:
    """Whether a booster's latest scan is out of date. That of one which has ended never is."""
    now, then = job.scales[booster], job.screen.scales[booster]
    return job.features[booster] != IDLE or now[0] != then[0] or now[1] != then[1]
