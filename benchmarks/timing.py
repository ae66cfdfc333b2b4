"""Timing a call, and naming the machine that ran it."""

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
