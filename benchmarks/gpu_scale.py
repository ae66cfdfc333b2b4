"""AdaBoost on tables that fill much of a card, with the time of each phase.

Run as `python -m benchmarks.gpu_scale`. The time for a million rows should not grow with the table.
"""

import argparse
import faulthandler
from contextlib import ExitStack
from time import perf_counter
from unittest.mock import patch

import cupy
import numpy as np

from benchmarks import tables
from gpustump import AdaBoostClassifier
from gpustump.adaboost import fit
from gpustump.inputs.dataset import Dataset
from gpustump.training import Training

N_FEATURES, N_ROUNDS = 28, 500
BLOCK_ROWS = 1_000_000
BYTES_PER_ROW = 4 * N_FEATURES + 1 + 80  # its floats and its label, then what the fit holds
STALLED_SECONDS = 30

PHASES = {
    "read the labels": (Dataset, "__init__"),
    "choose the edges": (Training, "learn_bins"),
    "bin and sort the rows": (fit, "weigh_shards"),
    "the rounds": (fit, "play_all"),
    "calibrate": (fit.Calibrator, "fit"),
}


def table_on_device(n_rows):
    """Copies of one block of rows, each stretched a little so that its values are new."""
    block, labels = map(cupy.asarray, tables.dense(min(n_rows, BLOCK_ROWS), N_FEATURES))
    X, y = cupy.empty((n_rows, N_FEATURES), np.float32), cupy.empty(n_rows, bool)
    for number, start in enumerate(range(0, n_rows, BLOCK_ROWS)):
        height = min(BLOCK_ROWS, n_rows - start)
        X[start : start + height] = block[:height] * np.float32(1 + 1e-4 * number)
        y[start : start + height] = labels[:height] == 1
    return X, y


def reported(name, function, n_rows):
    """The function, made to print its time as soon as the device has finished."""

    def timed(*arguments, **options):
        began = perf_counter()
        result = function(*arguments, **options)
        cupy.cuda.Device().synchronize()
        seconds = perf_counter() - began
        print(f"{name:>24}: {seconds:7.3f} s, {seconds / n_rows * 1e9:6.2f} ms a million rows")
        return result

    return timed


def report_size(n_rows, n_rounds):
    print(f"\n{n_rows:,} x {N_FEATURES}, {n_rounds} rounds", flush=True)
    cupy.get_default_memory_pool().free_all_blocks()
    needed, (free, _) = n_rows * BYTES_PER_ROW, cupy.cuda.Device().mem_info
    if needed > free:
        print(f"skipped: it needs {needed / 1e9:.1f} GB, and the card has {free / 1e9:.1f} GB free")
        return
    X, y = reported("make the table", table_on_device, n_rows)(n_rows)
    with ExitStack() as patches:
        for name, (owner, attribute) in PHASES.items():
            timed = reported(name, getattr(owner, attribute), n_rows)
            patches.enter_context(patch.object(owner, attribute, timed))
        reported("whole fit", AdaBoostClassifier(n_rounds, backend="cupy").fit, n_rows)(X, y)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[10**7, 8 * 10**7, 25 * 10**7])
    parser.add_argument("--rounds", type=int, default=N_ROUNDS)
    options = parser.parse_args()
    warm_up = table_on_device(min(*options.rows, BLOCK_ROWS))
    AdaBoostClassifier(2, backend="cupy").fit(*warm_up)
    for n_rows in options.rows:
        faulthandler.dump_traceback_later(STALLED_SECONDS, repeat=True)  # A stall shows its place.
        report_size(n_rows, options.rounds)
    faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    main()
