"""AdaBoost on the CPU: row weights, the cost of every split, and the validation loss."""

import math
from collections.abc import Sequence
from contextlib import closing
from itertools import pairwise

import numpy as np
from numba.extending import register_jitable

from gpustump.backends.adaboost import (
    Plans,
    Profile,
    Span,
    StumpCriterion,
    Tables,
    WeightedRows,
    interpolate,
    lay_out_weights,
    logarithm,
    loss_tables,
    position_of,
)
from gpustump.backends.backend import ValidationSet
from gpustump.backends.bins import DenseBins, SparseBins, with_zero_bins
from gpustump.backends.columns import cached_columns
from gpustump.backends.numba.compiler import inlined, run_compiled
from gpustump.backends.numba.intrinsics import padded_zeros
from gpustump.backends.numba.rounds import CpuRows
from gpustump.backends.numba.scan import Search, make_search
from gpustump.backends.numba.tasks import TaskRunner, Workspace, describe
from gpustump.backends.numba.update import (
    NO_TABLE,
    NOT_DENSE,
    NOT_SPARSE,
    Dense,
    Packing,
    laid_out,
    make_scratch,
    transposed,
    uncommon_entries,
)
from gpustump.backends.splits import Candidates
from gpustump.backends.threads import Threads
from gpustump.binning.edges import MAX_BINS
from gpustump.inputs.arrays import Bytes, Floats, Integers

# Each group has scratch of its own, so very many boosters share groups.
_MOST_GROUPS = 32
_GROUPS_PER_THREAD = 4

_CELLS_PER_THREAD = 250_000  # A round on fewer is quicker than sharing it.
_CELLS_PER_PART_BIN = 8  # Each part adds a histogram that every scan must read.
_FEWEST_PACKED_ROWS = 4096  # in a part, to repay unpacking its sums in every round
_MANY_BOOSTERS = 6  # Just filling their histograms repays listing the uncommon cells.

_NO_SEARCH = Search(
    np.empty(0, np.int8), np.empty((2, 0), bool), np.empty(0, bool), np.empty(0), 0.0, False
)

_interpolate = register_jitable(forceinline=True, error_model="numpy")(interpolate)
_position_of = inlined(position_of)
_logarithm = inlined(logarithm)


class NumbaWeights:
    """Each part of a booster's rows has its own histogram, which one thread updates at a time."""

    def __init__(
        self,
        bins: DenseBins | SparseBins,
        spans: Sequence[Span],
        weights: Floats | None,
        units: Floats,
    ) -> None:
        if isinstance(bins, SparseBins):
            dense, sparse = NOT_DENSE, bins.entries()
        else:
            dense, sparse = Dense(bins.by_row, Packing.none(bins.offsets), NO_TABLE), NOT_SPARSE
        self._threads = bins.threads
        self._prepared = isinstance(bins, SparseBins)
        n_boosters, n_bins = len(spans), int(bins.offsets[-1])
        factors, scales = np.zeros((n_boosters, 2, MAX_BINS)), np.zeros((n_boosters, 2))
        self._plans = Plans(factors, scales, np.zeros(n_boosters, np.int64), units)
        row_weights, span_table = lay_out_weights(np, spans, weights)

        n_rows = max(span.stop for span in spans)
        cells = (dense.by_row.size + len(sparse.cells) + 8 * n_rows) * len(row_weights) // n_rows
        n_threads, n_parts = _share_out(cells, n_boosters, n_bins, self._threads.count)
        self._may_pack = len(dense.by_row) >= _FEWEST_PACKED_ROWS * n_parts
        self._workspace = Workspace(
            dense=dense,
            sparse=sparse,
            offsets=np.array(bins.offsets, np.int64),
            spans=span_table,
            weights=row_weights,
            parts=padded_zeros((n_boosters, n_parts, 2, n_bins + 1)),
            features=self._plans.features,
            factors=factors,
            scales=scales,
            search=_NO_SEARCH,
            chunks=np.zeros(1, np.int64),
            lowest=np.empty((n_boosters, 0)),
            n_tasks=np.empty(0, np.int64),
            board=np.empty(0, np.int64),
            is_helping=np.empty(0, bool),
            scratch=make_scratch(n_threads),
            sums=np.empty((n_threads, 4, MAX_BINS), np.int64),
            costs=np.empty((n_threads, 2, MAX_BINS)),
        )
        if n_boosters >= _MANY_BOOSTERS and not self._has_entries():
            self._list_uncommon_cells()

    def reweight(self, booster: int, feature: int, factors: Floats) -> None:
        if self._plans.is_waiting(booster):
            self._update()
        self._prepare()
        self._plans.reweight(booster, feature, factors)

    def histograms(self) -> Integers:
        self._update()
        parts, zero_bins = self._workspace.parts, self._workspace.sparse.zero_bins
        sums = parts.sum(axis=1) if parts.shape[1] > 1 else parts[:, 0]
        if len(zero_bins):
            return with_zero_bins(sums, self._workspace.offsets, zero_bins)
        return sums[:, :, :-1].copy()

    def scanner(self, candidates: Candidates, criterion: StumpCriterion) -> "NumbaScanner":
        self._prepare()
        return NumbaScanner(self._workspace, self._threads, make_search(candidates, criterion))

    def _update(self) -> None:
        """Apply the waiting updates."""
        with closing(TaskRunner(self._workspace, self._threads)) as updater:
            updater.run_round()

    def _prepare(self) -> None:
        """Lay a dense table out for many rounds, which counting rows for a tree never needs."""
        if self._prepared:
            return
        self._prepared = True
        if len(self._workspace.spans) < _MANY_BOOSTERS:  # Otherwise this was done at the start.
            self._list_uncommon_cells()
        workspace = self._workspace
        if self._has_entries():
            dense = transposed(workspace.dense, self._threads)
        else:
            dense = laid_out(workspace.dense, self._may_pack, self._threads)
        self._workspace = workspace._replace(dense=dense)

    def _has_entries(self) -> bool:
        return len(self._workspace.sparse.row_starts) > 0

    def _list_uncommon_cells(self) -> None:
        """Add a dense table as sparse entries from now on, if it has few enough."""
        workspace, by_row = self._workspace, self._workspace.dense.by_row
        entries = uncommon_entries(by_row, workspace.offsets, self._may_pack, self._threads)
        if len(entries.zero_bins):  # From here on, a common bin is the total minus the others.
            workspace.parts[..., -1] = workspace.parts[..., : workspace.offsets[1]].sum(axis=-1)
            workspace.parts[..., workspace.offsets[:-1] + entries.zero_bins] = 0
            self._workspace = workspace._replace(sparse=entries)


class NumbaScanner:
    """Applies all boosters' waiting updates and scans their histograms."""

    def __init__(self, workspace: Workspace, threads: Threads, search: Search) -> None:
        n_boosters, n_parts = workspace.parts.shape[:2]
        chunks = _even_chunks(workspace.offsets, n_parts if n_boosters > 1 else len(workspace.sums))
        lowest = np.empty((n_boosters, len(search.kinds)))
        self.runner = TaskRunner(
            workspace._replace(search=search, chunks=chunks, lowest=lowest), threads
        )
        self.workspace, self.threads = self.runner.workspace, threads

    def scan(self, scales: Sequence[Sequence[float]]) -> Floats:
        self.workspace.scales[:] = scales
        self.runner.run_round()
        return self.workspace.lowest

    def profile(self, booster: int, feature: int) -> Profile:
        histogram, costs = np.empty((2, MAX_BINS), np.int64), np.empty(2 * MAX_BINS)
        run_compiled(describe, self.workspace, booster, feature, histogram, costs)
        n_bins = self.workspace.offsets[feature + 1] - self.workspace.offsets[feature]
        return Profile(histogram[:, :n_bins], costs[: 2 * n_bins])

    def constrain(self, bin: int, direction: int) -> None:
        self.workspace.search.directions[bin] = direction

    def close(self) -> None:
        self.runner.close()

    def groups(self, rows: WeightedRows, n_rounds: int) -> list[WeightedRows]:
        """As `CompilingScanner.groups`.

        Unless a booster's rows are shared among threads, it does best on one thread of its own: it
        waits for no other, and its histograms stay in the cache.
        """
        n_boosters, n_parts = self.workspace.parts.shape[:2]
        if n_boosters == 1 or n_parts > 1:
            return [self._rows_of(rows, rows.boosters)]
        n_groups = min(n_boosters, max(_MOST_GROUPS, _GROUPS_PER_THREAD * self.threads.count))
        bounds = [n_boosters * group // n_groups for group in range(n_groups + 1)]
        groups = [range(first, stop) for first, stop in pairwise(bounds)]
        return [self._for_one_thread(group)._rows_of(rows, group) for group in groups]

    def _rows_of(self, rows: WeightedRows, boosters: range) -> CpuRows:
        return CpuRows(rows, boosters, self, self.runner)

    def _for_one_thread(self, boosters: range) -> "NumbaScanner":
        workspace, own = self.workspace, slice(boosters.start, boosters.stop)
        workspace = workspace._replace(
            spans=workspace.spans[own],
            parts=workspace.parts[own],
            features=workspace.features[own],
            factors=workspace.factors[own],
            scales=workspace.scales[own],
            scratch=make_scratch(1),
            sums=np.empty_like(workspace.sums[:1]),
            costs=np.empty_like(workspace.costs[:1]),
        )
        return NumbaScanner(workspace, self.threads, workspace.search)


class NumbaValidationLoss:
    def __init__(self, rows: ValidationSet) -> None:
        self._labels = rows.codes, rows.weights
        self._column = cached_columns(rows.bins, lambda feature: rows.bins.column(feature).copy())
        self._log_odds = np.zeros((rows.n_boosters, len(rows.codes)))
        self._scratch = np.empty((2, len(rows.codes)))

    def add_rounds(self, features: Integers, steps: Floats) -> Integers:
        used = np.unique(features)
        columns = np.array([self._column(feature) for feature in used.tolist()])
        stumps = columns, used.searchsorted(features), steps
        sums = np.empty(len(features), np.int64)
        state = self._log_odds, self._scratch
        run_compiled(add_rounds, *stumps, *self._labels, loss_tables(), *state, sums)
        return sums


def _even_chunks(offsets: Integers, n_chunks: int) -> Integers:
    """Where to divide the features so that each chunk has about as many bins."""
    n_bins = int(offsets[-1])
    starts = offsets.searchsorted([n_bins * chunk // n_chunks for chunk in range(n_chunks + 1)])
    return np.array(sorted(set(starts.tolist())), np.int64)


def _share_out(cells: int, n_boosters: int, n_bins: int, most_threads: int) -> tuple[int, int]:
    """How many threads a round on this many cells repays, and into how many parts to cut rows."""
    work = cells + 8 * n_boosters * n_bins
    n_threads = max(1, min(most_threads, work // _CELLS_PER_THREAD))
    # The fewest parts that give every thread about the same number of tasks.
    for_equal_shares = n_threads // math.gcd(n_threads, n_boosters)
    for_eight_tasks_each = math.ceil(8 * n_threads / n_boosters)
    worth_scanning = cells // (n_boosters * n_bins * _CELLS_PER_PART_BIN)
    return n_threads, max(1, min(for_equal_shares, for_eight_tasks_each, worth_scanning))


def add_rounds(
    columns: Bytes,
    places: Integers,
    steps: Floats,
    codes: Integers,
    weights: Floats,
    tables: Tables,
    log_odds: Floats,
    scratch: Floats,
    sums: Integers,
) -> None:
    """`ValidationLoss.add_rounds`, where a stump's bins are `columns[places[round, booster]]`.

    Writes log_odds[booster, row] and sums[round]. `scratch` is (2, rows).
    """
    n_boosters, n_rows = log_odds.shape
    for round in range(len(sums)):
        for booster in range(n_boosters):
            bins, step = columns[places[round, booster]], steps[round, booster]
            for row in range(n_rows):
                log_odds[booster, row] += step[bins[row]]
        if n_boosters == 1:
            sums[round] = _two_class_loss(log_odds[0], codes, weights, tables)
        else:
            sums[round] = _many_class_loss(log_odds, codes, weights, tables, scratch)


@inlined
def _two_class_loss(log_odds: Floats, codes: Integers, weights: Floats, tables: Tables) -> int:
    total = 0
    for row in range(len(codes)):
        own = log_odds[row] if codes[row] == 1 else -log_odds[row]
        total += int(_interpolate(tables.log_loss, _position_of(own)) * weights[row])
    return total


@inlined
def _many_class_loss(
    log_odds: Floats, codes: Integers, weights: Floats, tables: Tables, scratch: Floats
) -> int:
    """Arithmetic has loops of its own, apart from the look-ups, so that it can be vectorised."""
    rows, totals, positions = range(len(codes)), scratch[0], scratch[1]
    for row in rows:
        totals[row] = 0.0
    for booster in range(len(log_odds)):
        for row in rows:
            positions[row] = _position_of(log_odds[booster, row])
        for row in rows:
            totals[row] += _interpolate(tables.sigmoid, positions[row])
    for row in rows:
        totals[row] /= _interpolate(tables.sigmoid, _position_of(log_odds[codes[row], row]))
    total = 0
    for row in rows:
        total += int(_logarithm(tables.log, totals[row]) * weights[row])
    return total
