"""The kernel that reweights a stump's rows and updates the histogram, and its copies of bins."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np
from numba import int64, uint8, uint64
from numpy.typing import NDArray

from gpustump.backends.adaboost import FILL, IDLE, LIGHTEST_WEIGHT
from gpustump.backends.bins import Entries
from gpustump.backends.numba.compiler import called, compiled, inlined
from gpustump.backends.numba.intrinsics import list_flagged, prefetch
from gpustump.backends.threads import Threads
from gpustump.binning.edges import MAX_BINS
from gpustump.inputs.arrays import Bytes, Floats, Integers, starts_of
from gpustump.inputs.sample import spread
from gpustump.inputs.table import row_slices

Places = NDArray[np.uint16]

_SET_BITS = np.array(
    [sorted(range(8), key=lambda bit: ~byte >> bit & 1) for byte in range(256)], np.uint16
)

_BLOCK_ROWS = 16384
_TILE = 16  # bytes of a row, whose histograms fit the first-level cache
_AHEAD = 32  # rows between asking memory for a row and using it

_NO_BYTES, _NO_INDICES, _NO_STARTS = np.empty(0, "u1"), np.empty(0, "u4"), np.empty(0, "i8")
NO_TABLE = _NO_BYTES.reshape(0, 0)
NOT_SPARSE = Entries(_NO_STARTS, _NO_INDICES, _NO_STARTS, _NO_INDICES, _NO_BYTES, _NO_BYTES)


_BLOCK_CELLS = 1 << 20
_SAMPLE_ROWS = 256
_TRANSPOSED_ROWS = 256  # at a time, so that their cells stay in the first-level cache
_BYTES_PER_ENTRY = 2.5  # of a dense row, that take as long to add as one entry
_ENTRIES_PER_ROW = 5  # what it costs to find a row's entries
_PACKED_SHARE = 0.85  # Packing is worth a copy of the rows if it leaves no more of their bytes.
_PACKED_BLOCK_ROWS = 1 << 15
_MOST_PACKED_BINS = MAX_BINS // 2 + 1
_MOST_TRANSPOSED_FEATURES = 512  # With more, reading one across the rows adds little to a round.


class Packing(NamedTuple):
    """Which features share each byte of a row. Their bins are its digits, the highest first."""

    starts: Integers  # (bytes + 1,): where each byte's features start in the other two
    features: Integers
    bases: Integers  # how many values each of those features has

    @classmethod
    def none(cls, offsets: Integers) -> "Packing":
        """A byte for each feature."""
        n_features = len(offsets) - 1
        return cls(np.arange(n_features + 1), np.arange(n_features), np.diff(offsets))


class Dense(NamedTuple):
    """The bins by row, and perhaps by feature too. Where `Entries` has either, that is read."""

    by_row: Bytes  # (rows, bytes), to add a row
    packing: Packing
    by_feature: Bytes  # (features, rows), to find the rows sooner; needed only beside a packing


NOT_DENSE = Dense(NO_TABLE, Packing(_NO_STARTS, _NO_STARTS, _NO_STARTS), NO_TABLE)


class Scratch(NamedTuple):
    """The arrays that `update_part` works in, with a row for each thread."""

    bin_flags: Bytes
    row_flags: Bytes
    columns: Bytes
    chosen: Places
    changes: Integers
    tiles: Integers


def make_scratch(n_threads: int) -> Scratch:
    """Room for a block of rows, and for what is read or written beyond its end."""
    shape = n_threads, _BLOCK_ROWS + 64
    return Scratch(
        bin_flags=np.empty((n_threads, MAX_BINS), np.uint8),
        row_flags=np.empty(shape, np.uint8),
        columns=np.empty(shape, np.uint8),
        chosen=np.empty(shape, np.uint16),
        changes=np.empty(shape, np.int64),
        tiles=np.zeros((n_threads, _TILE * MAX_BINS), np.int64),
    )


@called
def update_part(
    dense: Dense,
    sparse: Entries,
    offsets: Integers,
    span: Integers,
    feature: int,
    factors: Floats,
    weights: Floats,
    part: int,
    n_parts: int,
    histogram: Integers,
    scratch: Scratch,
    thread: int,
) -> None:
    """Reweight one part of a booster's rows: an equal share of each run of one label.

    Updates `weights` and the part's histogram[label, bin], whose last cell is the label's total.
    """
    if feature == IDLE:
        return
    fill, is_sparse = feature == FILL, len(sparse.feature_starts) > 0
    reads_dense, counted = not (fill or is_sparse), 0.0 if fill else 1.0
    n_bins = 1 if fill else offsets[feature + 1] - offsets[feature]
    bin_flags, row_flags = scratch.bin_flags[thread], scratch.row_flags[thread]
    spare_column, chosen = scratch.columns[thread], scratch.chosen[thread]
    changes, tile = scratch.changes[thread], scratch.tiles[thread]
    for run in range(3):
        label, length = run % 2, span[run + 1] - span[run]
        start = span[run] + length * part // n_parts
        stop = span[run] + length * (part + 1) // n_parts
        if start == stop:
            continue
        changed = _find_changed(factors[label], n_bins, fill, bin_flags)
        for first in range(start, stop if changed.n_runs else start, _BLOCK_ROWS):
            last = min(first + _BLOCK_ROWS, stop)
            column, size = spare_column[: last - first], uint64(0)
            absent_bin = sparse.zero_bins[feature] if is_sparse and not fill else 0
            only_entries = is_sparse and not changed.flags[absent_bin]
            if reads_dense and len(dense.by_feature):
                column = dense.by_feature[feature, first:last]
            elif reads_dense:
                for place in range(len(column)):
                    column[place] = dense.by_row[first + place, feature]
            elif not only_entries:
                for place in range(len(column)):
                    column[place] = absent_bin
            if is_sparse and not fill:
                size = _choose_entries(sparse, feature, first, changed, column, chosen)
            if not only_entries:
                size = _choose_rows(column, changed, row_flags, chosen)
            rows = _Block(chosen, size, column, weights[first + span[4] :], factors[label], counted)
            if len(sparse.row_starts):
                _add_sparse(rows, sparse.row_starts[first:], sparse.cells, histogram[label])
            else:
                by_row, packing = dense.by_row[first:], dense.packing
                _add_dense(rows, by_row, packing, offsets, changes, tile, histogram[label])


class Changed(NamedTuple):
    """The bins whose factor is not 1.

    A threshold's are one run, if the bin for missing values is thought of as beside the first.
    """

    flags: Bytes
    n_runs: int
    first: int  # of the only run
    last: int


@inlined
def _find_changed(factors: Floats, n_bins: int, fill: bool, flags: Bytes) -> Changed:
    """Which bins change: all of them, in a fill. `flags` is overwritten."""
    n_runs, first, last = 0, 0, n_bins - 1
    before = fill or factors[n_bins - 1] != 1.0
    for bin in range(n_bins):
        flags[bin] = changes = fill or factors[bin] != 1.0
        if changes and not before:
            n_runs, first = n_runs + 1, bin
        elif before and not changes:
            last = bin - 1
        before = changes
    return Changed(flags, 1 if before and n_runs == 0 else n_runs, first, last)


@inlined
def _choose_rows(column: Bytes, changed: Changed, flags: Bytes, chosen: Places) -> int:
    """List the places whose bin changes, and count them. Nothing here branches on a row."""
    n_rows = uint64(len(column))
    if changed.n_runs == 1:  # Bytes wrap around, as the run does.
        first, length = uint8(changed.first), uint8(changed.last - changed.first)
        for place in range(n_rows):
            flags[place] = uint8(column[place] - first) <= length
    else:
        for place in range(n_rows):
            flags[place] = changed.flags[column[place]]
    for place in range(n_rows, n_rows + uint64(8)):
        flags[place] = 0
    count = uint64(0)
    for group in range((len(column) + 7) // 8):
        count = list_flagged(flags, 8 * group, chosen, count, _SET_BITS)
    return count


@inlined
def _entry_at(sparse: Entries, feature: int, row: int) -> int:
    """The feature's first stored entry at or after a row."""
    low, high = sparse.feature_starts[feature], sparse.feature_starts[feature + 1]
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if sparse.rows[middle] < row else (low, middle)
    return low


@inlined
def _choose_entries(
    sparse: Entries, feature: int, first: int, changed: Changed, column: Bytes, chosen: Places
) -> int:
    """As `_choose_rows`, among the stored entries from row `first` on. Writes their bins."""
    count = uint64(0)
    stop = _entry_at(sparse, feature, first + len(column))
    for entry in range(_entry_at(sparse, feature, first), stop):
        chosen[count] = place = sparse.rows[entry] - first
        column[place] = bin = sparse.bins[entry]
        count += changed.flags[bin]
    return count


class _Block(NamedTuple):
    """The rows of a block whose weights change. Places count from the block's first row."""

    chosen: Places
    size: int  # of `chosen`
    column: Bytes  # by place
    weights: Floats  # by place
    factors: Floats  # by bin
    counted: float  # the share of their weights that the histogram holds: 0 in a fill, or else 1


@inlined
def _multiply(rows: _Block, k: int) -> int:
    """Multiply one row's weight, and return the change in what the histogram counts for it."""
    prefetch(rows.weights, rows.chosen[k + uint64(_AHEAD)])
    place = rows.chosen[k]
    before = rows.weights[place]
    rows.weights[place] = after = max(before * rows.factors[rows.column[place]], LIGHTEST_WEIGHT)
    return math.ceil(after) - math.ceil(before * rows.counted)


@inlined
def _add_dense(
    rows: _Block,
    by_row: Bytes,
    packing: Packing,
    offsets: Integers,
    changes: Integers,
    spare: Integers,
    sums: Integers,
) -> None:
    """Add the rows' changes to `sums`, a tile of their bytes at a time.

    Adding is quickest if the bytes' histograms lie `MAX_BINS` apart, as those of continuous
    features do. Other tiles are added up in `spare`, which is left all zero again.
    """
    n_bytes = by_row.shape[1]
    for k in range(rows.size):
        prefetch(by_row, rows.chosen[k] * uint64(n_bytes))
        changes[k] = _multiply(rows, k)
    for first in range(0, n_bytes, _TILE):
        width = min(_TILE, n_bytes - first)
        features = packing.features[packing.starts[first] : packing.starts[first + width]]
        is_full = _is_full_tile(features, width, offsets)
        tile_sums = sums[offsets[features[0]] :] if is_full else spare
        _add_tile(rows, changes, by_row, uint64(first), uint64(width), tile_sums)
        if not is_full:
            for byte in range(width):
                _unpack(spare[MAX_BINS * byte :], packing, first + byte, offsets, sums)


@inlined
def _add_tile(
    rows: _Block, changes: Integers, by_row: Bytes, first: int, width: int, sums: Integers
) -> None:
    n_bytes = uint64(by_row.shape[1])
    for k in range(rows.size):
        upcoming = rows.chosen[k + uint64(_AHEAD)] * n_bytes + first
        prefetch(by_row, upcoming)
        prefetch(by_row, upcoming + uint64(2 * _TILE - 1))  # for the next tile
        row, change = rows.chosen[k], changes[k]
        for byte in range(uint64(_TILE)):  # A fixed count lets the loop be unrolled.
            if byte == width:
                break
            sums[uint64(MAX_BINS) * byte + by_row[row, first + byte]] += change


@inlined
def _is_full_tile(features: Integers, width: int, offsets: Integers) -> bool:
    """Whether a tile's features follow one another, each with a byte and `MAX_BINS` bins."""
    first, stop = features[0], features[-1] + 1
    is_run = len(features) == width and stop - first == width
    return is_run and offsets[stop] - offsets[first] == MAX_BINS * width


@inlined
def _unpack(
    by_value: Integers, packing: Packing, byte: int, offsets: Integers, sums: Integers
) -> None:
    """Move the sums by a byte's value to the bins of its features, and leave zeros."""
    first, last = packing.starts[byte], packing.starts[byte + 1] - 1
    n_values = 1
    for place in range(first, last + 1):
        n_values *= packing.bases[place]

    for place in range(first, last):
        # Take off the highest digit. The sums by the other digits collect at the start.
        n_values //= packing.bases[place]
        by_bin = sums[offsets[packing.features[place]] :]
        for value in range(uint64(n_values)):
            by_bin[0] += by_value[value]
        for bin in range(1, packing.bases[place]):
            own, total = by_value[bin * n_values :], 0
            for value in range(uint64(n_values)):
                total += own[value]
                by_value[value] += own[value]
                own[value] = 0
            by_bin[bin] += total

    by_bin = sums[offsets[packing.features[last]] :]
    for bin in range(uint64(n_values)):
        by_bin[bin] += by_value[bin]
        by_value[bin] = 0


@inlined
def _add_sparse(rows: _Block, row_starts: Integers, cells: np.ndarray, sums: Integers) -> None:
    total = 0
    for k in range(rows.size):
        if k + uint64(4) < rows.size:
            prefetch(row_starts, rows.chosen[k + uint64(_AHEAD)])
            upcoming = row_starts[rows.chosen[k + uint64(4)]]
            for line in range(4):
                prefetch(cells, upcoming + 16 * line)
        place, change = uint64(rows.chosen[k]), _multiply(rows, k)
        total += change
        for entry in range(uint64(row_starts[place]), uint64(row_starts[place + uint64(1)])):
            sums[cells[entry]] += change
    sums[-1] += total


def laid_out(dense: Dense, may_pack: bool, threads: Threads) -> Dense:
    """The same bins, also transposed and packed where that pays."""
    n_bins = dense.packing.bases
    unpackable_share = np.mean(n_bins > _MOST_PACKED_BINS)
    if may_pack and unpackable_share <= _PACKED_SHARE:
        return _packed(transposed(dense, threads), threads)
    return transposed(dense, threads) if len(n_bins) <= _MOST_TRANSPOSED_FEATURES else dense


def transposed(dense: Dense, threads: Threads) -> Dense:
    """The same bins, by feature as well as by row."""
    by_row, by_feature = dense.by_row, np.empty(dense.by_row.shape[::-1], np.uint8)
    kernel = compiled(transpose_block, uint8[:, ::1], int64, int64, uint8[:, ::1])
    blocks = row_slices(len(by_row), len(by_feature), _BLOCK_CELLS)
    threads.map(lambda rows: kernel(by_row, rows.start, rows.stop, by_feature), blocks)
    return dense._replace(by_feature=by_feature)


def _packed(dense: Dense, threads: Threads) -> Dense:
    """The same bins with few-valued features sharing a byte, so that one add serves them all."""
    by_feature, bases = dense.by_feature, dense.packing.bases.copy()
    for feature in np.flatnonzero(bases <= _MOST_PACKED_BINS).tolist():
        bases[feature] = int(by_feature[feature].max()) + 1  # The last bins are often empty.
    groups = _share_bytes(bases.tolist())
    if len(groups) > _PACKED_SHARE * len(bases):
        return dense

    by_row = np.empty((by_feature.shape[1], len(groups)), np.uint8)

    def pack(rows: slice) -> None:
        for byte, (highest, *others) in enumerate(groups):
            values = by_feature[highest, rows]
            for feature in others:
                values = values * np.uint8(bases[feature]) + by_feature[feature, rows]
            by_row[rows, byte] = values

    threads.map(pack, row_slices(len(by_row), 1, _PACKED_BLOCK_ROWS))
    features = np.concatenate(groups)
    packing = Packing(starts_of([len(group) for group in groups]), features, bases[features])
    return Dense(by_row, packing, by_feature)


def _share_bytes(bases: list[int]) -> list[list[int]]:
    """Group the feature that has most values with as many of those with fewest as fit."""
    waiting = deque(sorted(range(len(bases)), key=lambda feature: bases[feature]))
    groups = []
    while waiting:
        group = [waiting.pop()]
        n_values = bases[group[0]]
        # A feature with `MAX_BINS` values stays alone, since a byte cannot hold that base.
        while waiting and n_values * bases[waiting[0]] <= MAX_BINS and n_values < MAX_BINS:
            n_values *= bases[waiting[0]]
            group.insert(0, waiting.popleft())
        groups.append(group)
    return sorted(groups)  # update.py needs features that share no byte to stay in order.


def uncommon_entries(by_row: Bytes, offsets: Integers, may_pack: bool, threads: Threads) -> Entries:
    """The cells outside their feature's commonest bin, by row, or none if they are not few.

    So one-hot columns and blank pixels cost as little as they would in a sparse matrix.
    """
    n_rows, n_features = by_row.shape
    n_bytes = np.log2(np.diff(offsets)).sum() / 8 if may_pack else n_features
    if n_bytes <= _BYTES_PER_ENTRY * _ENTRIES_PER_ROW:
        return NOT_SPARSE
    sample = by_row[spread(n_rows, _SAMPLE_ROWS)]
    ranked = np.sort(sample.T, kind="stable")
    # A bin that holds half the rows is the median; short of that, the first is the usual mode.
    first, median = ranked[:, 0], ranked[:, len(sample) // 2]
    common = np.where((sample == first).sum(axis=0) > (sample == median).sum(axis=0), first, median)
    per_row = np.count_nonzero(sample != common) / len(sample)
    if _BYTES_PER_ENTRY * (per_row + _ENTRIES_PER_ROW) > n_bytes:
        return NOT_SPARSE

    blocks, firsts = row_slices(n_rows, n_features, _BLOCK_CELLS), offsets[:-1].astype(np.uint32)
    lengths = threads.map(lambda rows: np.count_nonzero(by_row[rows] != common, axis=1), blocks)
    row_starts = starts_of(np.concatenate(lengths))
    cells = np.empty(row_starts[-1], np.uint32)

    def collect(rows: slice) -> None:
        block, own = by_row[rows], cells[row_starts[rows.start] : row_starts[rows.stop]]
        (block + firsts).ravel().compress((block != common).ravel(), out=own)

    threads.map(collect, blocks)
    return NOT_SPARSE._replace(row_starts=row_starts, cells=cells, zero_bins=common)


def transpose_block(by_row: Bytes, start: int, stop: int, by_feature: Bytes) -> None:
    """Copy these rows into by_feature[feature, row]."""
    for first in range(start, stop, _TRANSPOSED_ROWS):
        for f in range(uint64(by_row.shape[1])):
            for row in range(uint64(first), uint64(min(first + _TRANSPOSED_ROWS, stop))):
                by_feature[f, row] = by_row[row, f]
