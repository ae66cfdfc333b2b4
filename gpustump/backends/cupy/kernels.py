"""Which kernels exist, and how each is compiled. Importing this needs no CuPy."""

from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpustump.binning.edges import MAX_BINS, Edges

OPTIONS = ("--std=c++17", "--fmad=false")  # A fused multiply-add would round unlike the CPU.
WARP = 32


@dataclass(frozen=True)
class KernelSource:
    """A .cu file, and the values of the macros that its first comment lists."""

    file: str
    macros: tuple[tuple[str, int], ...] = ()

    def code(self) -> str:
        """The text to compile. The header is pasted in, so CuPy's disk cache sees it change."""
        folder = files("gpustump.backends.cupy")
        defines = "".join(f"#define {name} {value}\n" for name, value in self.macros)
        header = (folder / "plan.cuh").read_text()
        return defines + (folder / self.file).read_text().replace('#include "plan.cuh"', header)


@dataclass(frozen=True)
class UpdateShape:
    """A block of the update kernel."""

    tile: int
    threads: int

    @property
    def shared_bytes(self) -> int:
        """The size of `struct Shared` in update.cu."""
        histogram, factors, changed = 8 * MAX_BINS * self.tile, 8 * MAX_BINS, MAX_BINS // 8
        return histogram + factors + changed + 4 * 5 * self.threads

    @property
    def source(self) -> KernelSource:
        """The update kernel compiled for this shape."""
        return KernelSource("update.cu", (("TILE", self.tile), ("THREADS", self.threads)))


UPDATE_SHAPES = (UpdateShape(32, 1024), UpdateShape(16, 1024), UpdateShape(16, 512))
UPDATE_SPARSE = KernelSource("update_sparse.cu")
ADDITIVE = KernelSource("additive.cu")
SCAN = KernelSource("scan.cu")
TREES = KernelSource("trees.cu")
VALIDATION = KernelSource("validation.cu", (("SPARSE", 0),))
VALIDATION_SPARSE = KernelSource("validation.cu", (("SPARSE", 1),))
SCORE_GROUPS = (1, 8)


def update_shape(shared_limit: int, n_features: int) -> UpdateShape:
    """The largest block that fits the device's shared memory and is not half empty."""
    return next(
        shape
        for shape in UPDATE_SHAPES
        if shape.shared_bytes <= shared_limit and (shape.tile == 16 or n_features > 16)
    )


def locate_source(value_bytes: int, group: int) -> KernelSource:
    """Binning and prediction for floats of this width, scoring `group` boosters at a time."""
    return KernelSource("locate.cu", (("VALUE_BITS", 8 * value_bytes), ("GROUP", group)))


def sort_keys(edges: Edges, dtype: np.dtype[Any]) -> NDArray[np.signedinteger[Any]]:
    """The edges as the integers that locate.cu compares floats of this type with."""
    # Read as sign and magnitude, a float's bits sort as the float does.
    bits = edges.comparable_to(dtype).view(f"i{dtype.itemsize}")
    return np.where(bits < 0, -(bits & np.iinfo(bits.dtype).max), bits)


def all_sources() -> list[KernelSource]:
    """Everything that the backend may compile."""
    locate = [locate_source(width, group) for width in (4, 8) for group in SCORE_GROUPS]
    update = [shape.source for shape in UPDATE_SHAPES]
    others = [UPDATE_SPARSE, SCAN, ADDITIVE, TREES, VALIDATION, VALIDATION_SPARSE]
    return [*locate, *update, *others]
