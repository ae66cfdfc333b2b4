"""The kernels compile for every supported GPU, to code free of two slow patterns. Needs no GPU."""

import os
import re
import shutil
import subprocess
from functools import cache
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from tempfile import NamedTemporaryFile

import pytest

from gpustump.backends.cupy.kernels import OPTIONS, KernelSource, all_sources

nvrtc = pytest.importorskip("cuda.bindings.nvrtc")

ARCHITECTURES = (75, 80, 86, 89, 90, 100, 120)
CUPY_OPTIONS = ("-ftz=true", "--device-as-default-execution-space")

COMPARE_AND_SWAP = re.compile(r"\bATOM\w*(?:\.\w+)*\.CAST?\b.*;")
LOCAL_MEMORY = re.compile(r"\b(?:LDL|STL)\b.*;")

WIDE_SHARED_ADD = """
extern "C" __global__ void add(unsigned long long* values) {
    __shared__ unsigned long long sums[32];
    sums[threadIdx.x % 32] = 0;
    __syncthreads();
    atomicAdd(&sums[values[threadIdx.x] % 32], values[threadIdx.x]);
    __syncthreads();
    values[threadIdx.x] = sums[threadIdx.x % 32];
}"""

TOO_MANY_LIVE_VALUES = """
extern "C" __global__ void __launch_bounds__(1024) reverse(volatile double* values) {
    double held[48];  // 96 registers, where a block this large leaves each thread 64
#pragma unroll
    for (int i = 0; i < 48; ++i) held[i] = values[i];
#pragma unroll
    for (int i = 0; i < 48; ++i) values[i] = held[47 - i];
}"""


def checked(result: tuple):
    status, *values = result
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, status
    return values[0] if values else None


# An old NVRTC does not know the newest architectures.
SUPPORTED = [own for own in ARCHITECTURES if own <= max(checked(nvrtc.nvrtcGetSupportedArchs()))]
every_architecture = pytest.mark.parametrize("architecture", SUPPORTED, ids="sm_{}".format)


def compile_cubin(code: str, architecture: int) -> bytes:
    options = [o.encode() for o in (*OPTIONS, *CUPY_OPTIONS, f"-arch=sm_{architecture}")]
    program = checked(nvrtc.nvrtcCreateProgram(code.encode(), b"kernel.cu", 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = bytes(checked(nvrtc.nvrtcGetProgramLogSize(program)))
            checked(nvrtc.nvrtcGetProgramLog(program, log))
            raise ValueError(log.decode())
        cubin = bytes(checked(nvrtc.nvrtcGetCUBINSize(program)))
        checked(nvrtc.nvrtcGetCUBIN(program, cubin))
        return cubin
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@cache
def disassembler() -> str | None:
    """nvdisasm from NVIDIA's wheel, or else from the PATH."""
    wheels = find_spec("nvidia")
    roots = wheels.submodule_search_locations if wheels else []
    folders = [str(folder) for root in roots for folder in Path(root).glob("*/bin")]
    return shutil.which("nvdisasm", path=os.pathsep.join([*folders, *os.get_exec_path()]))


def machine_code(code: str, architecture: int) -> str:
    """The SASS of every kernel in the code."""
    cubin = compile_cubin(code, architecture)
    if disassembler() is None:
        pytest.skip("it compiles, but nvdisasm is not installed")
    with NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [disassembler(), "--print-code", "--no-dataflow", file.name]
        sass = subprocess.check_output(command, text=True)
    assert "EXIT" in sass
    return sass


def source_id(source: KernelSource) -> str:
    return "-".join([source.file, *(f"{name}={value}" for name, value in source.macros)])


# One test makes both checks, so that parallel workers do not each compile the source.
@every_architecture
@pytest.mark.parametrize("source", all_sources(), ids=source_id)
def test_compiles_without_compare_and_swap_or_local_memory(source, architecture):
    sass = machine_code(source.code(), architecture)
    assert not COMPARE_AND_SWAP.findall(sass), "an atomic became a compare-and-swap loop"
    assert not LOCAL_MEMORY.findall(sass), "registers spill, or an array is indexed at run time"


def test_every_file_of_kernels_is_compiled():
    names = {file.name for file in files("gpustump.backends.cupy").iterdir()}
    assert {source.file for source in all_sources()} == {n for n in names if n.endswith(".cu")}


def test_a_compile_error_is_seen():
    with pytest.raises(ValueError, match="undeclared_name"):
        compile_cubin('extern "C" __global__ void broken() { undeclared_name(); }', 90)


@every_architecture
def test_a_compare_and_swap_loop_is_seen(architecture):
    assert COMPARE_AND_SWAP.search(machine_code(WIDE_SHARED_ADD, architecture))


@every_architecture
def test_a_spill_is_seen(architecture):
    assert LOCAL_MEMORY.search(machine_code(TOO_MANY_LIVE_VALUES, architecture))
