"""Measuring a call, and reporting the result."""

import ctypes
import multiprocessing
import platform
from pathlib import Path
from statistics import median
from time import perf_counter

import joblib


def seconds(call):
    """How long one call takes."""
    began = perf_counter()
    call()
    return perf_counter() - began


def median_seconds(call, repeats=5):
    """The median time of some calls, after one to warm up."""
    call()
    return median(seconds(call) for _ in range(repeats))


def processor():
    """The CPU's name, and how many cores this process may use."""
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{next(names, platform.processor())}, {joblib.cpu_count()} cores"


def typical_seconds(call, budget=3.0, most=9):
    """The median time of as many calls as fit in the budget, and at least one."""
    times = [seconds(call)]
    while len(times) < most and sum(times) + times[-1] < budget:
        times.append(seconds(call))
    return median(times)


def interleaved_ratios(ours, theirs, budget=6.0, fewest=3, most=9):
    """Their time over ours, from calls made in turn, so that a busy spell slows both."""
    began, ratios = perf_counter(), []
    while len(ratios) < fewest or (len(ratios) < most and perf_counter() - began < budget):
        ratios.append(seconds(theirs) / seconds(ours))
    return ratios


def median_and_range(ratios):
    return f"{median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})"


def with_peak_bytes(call):
    """The call's result, and how far it raised the process's resident memory. Linux only."""

    def peak():
        status = Path("/proc/self/status").read_text()
        return 1024 * int(status.partition("VmHWM:")[2].split()[0])

    ctypes.CDLL(None).malloc_trim(0)  # Memory that is free but resident would hide a rise.
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from now.
    before = peak()
    return call(), peak() - before


def in_new_process(call, limit=None):
    """The call's result, or None after `limit` seconds.

    It runs in a forked child, so that no library's threads or memory linger.
    """
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    child = context.Process(target=lambda: writer.send(call()))
    child.start()
    writer.close()
    try:
        return reader.recv() if reader.poll(limit) else None
    finally:
        child.kill()
        child.join()


def print_row(*cells):
    """One row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*titles):
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))
