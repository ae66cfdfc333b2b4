"""The emulator computes what CUDA defines, and objects to what CUDA or CuPy would not accept.

These tests use the stand-in without installing it, so they can run beside the real CuPy.
"""

import gc
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

if sys.platform != "linux" or shutil.which("g++") is None:
    pytest.skip("the emulator needs Linux and g++", allow_module_level=True)

from tests.support.emulator import KernelError, card
from tests.support.emulator import standin as cupy
from tests.support.emulator.compiler import SANITIZED
from tests.support.emulator.standin.memory import POISON

CODE = """
extern "C" __global__ void __launch_bounds__(64) add(int* values, int amount) {
    values[blockIdx.x * blockDim.x + threadIdx.x] += amount;
}
extern "C" __global__ void rotate(int* out, int distance, bool wait) {
    __shared__ int slots[1024];
    slots[threadIdx.x] = threadIdx.x + wait;  // What an earlier launch left here will not do.
    if (wait) __syncthreads(); else __syncwarp();
    out[threadIdx.x] = slots[threadIdx.x ^ distance];
}
extern "C" __global__ void draw_tickets(unsigned long long* next, long long* tickets) {
    tickets[blockIdx.x * blockDim.x + threadIdx.x] = atomicAdd(next, 1);
}
extern "C" __global__ void exchange(long long* out) {
    const int lane = threadIdx.x % 32;
    out += threadIdx.x * 8;
    out[0] = __shfl_up_sync(~0u, lane, 3);
    out[1] = __shfl_down_sync(~0u, double(lane), 3);
    out[2] = __shfl_xor_sync(~0u, lane, 5);
    out[3] = __shfl_sync(~0u, lane, 2, 8);
    out[4] = __ballot_sync(~0u, lane % 2);
    out[5] = __match_any_sync(~0u, lane / 8);
    out[6] = __syncthreads_count(lane < 5);
    out[7] = __byte_perm(0x33221100, 0x77665544, 0x0527) + __ffs(8);
}
extern "C" __global__ void diverge(int way) {
    const bool odd = threadIdx.x % 2;
    if (way == 0 && odd) return;
    if (way == 1 && odd) __syncwarp();
    if (way == 2 && odd) { __syncthreads(); return; }
    __syncthreads();
}
extern "C" __global__ void touch_shared(unsigned char* before, int index) {
    DYNAMIC_SHARED(memory);
    unsigned char& cell = reinterpret_cast<unsigned char*>(memory)[index];
    before[blockIdx.x] = cell;
    cell = 1;
}"""


def kernel(name):
    return cupy.RawModule(code=CODE).get_function(name)


@pytest.fixture(autouse=True)
def _fresh_card():
    card.reset()
    yield
    card.reset()


def test_a_missing_barrier_is_seen():
    out, expected = cupy.empty(1024, np.int32), np.arange(1024) ^ 32
    for wait in (True, False):
        kernel("rotate")((1,), (1024,), (out, np.int32(32), np.bool_(wait)))
        assert np.array_equal(out.get(), expected + wait) == wait


def test_blocks_and_threads_run_in_an_order_that_the_seed_decides():
    def tickets(seed):
        card.seed, out = seed, cupy.empty((16, 32), np.int64)
        kernel("draw_tickets")((16,), (32,), (cupy.zeros(1, np.uint64), out))
        return out.get()

    first, other = tickets(1), tickets(2)
    assert np.array_equal(np.sort(first, axis=None), np.arange(512))
    assert np.array_equal(first, tickets(1))
    assert not np.array_equal(first // 32, other // 32)
    assert not np.array_equal(first % 32, other % 32)


def test_intrinsics_follow_their_definitions():
    out = cupy.empty((64, 8), np.int64)
    kernel("exchange")((1,), (64,), (out,))
    for thread, row in enumerate(out.tolist()):
        lane = thread % 32
        up, down = lane - 3 if lane >= 3 else lane, lane + 3 if lane < 29 else lane
        assert row[:4] == [up, down, lane ^ 5, lane // 8 * 8 + 2]
        assert row[4:] == [0xAAAAAAAA, 0xFF << lane // 8 * 8, 10, 0x00552277 + 4]


@pytest.mark.parametrize(("way", "message"), [(0, "returned"), (1, "warp"), (2, "divergent")])
def test_a_barrier_that_some_threads_miss_raises_and_spoils_no_later_launch(way, message):
    with pytest.raises(KernelError, match=message):
        kernel("diverge")((2,), (64,), (np.int32(way),))
    kernel("diverge")((2,), (64,), (np.int32(3),))


def test_dynamic_shared_memory_is_poisoned_for_every_block():
    before = cupy.zeros(3, np.uint8)
    kernel("touch_shared")((3,), (1,), (before, np.int32(99)), shared_mem=100)
    assert before.tolist() == [POISON] * 3


@pytest.mark.skipif(SANITIZED, reason="the sanitizer would end the process")
def test_a_write_past_dynamic_shared_memory_raises():
    with pytest.raises(KernelError, match="past the end"):
        kernel("touch_shared")((1,), (1,), (cupy.empty(1, np.uint8), np.int32(100)), shared_mem=100)


def test_large_shared_memory_needs_opting_in_within_the_limit():
    touch, arguments = kernel("touch_shared"), (cupy.empty(1, np.uint8), np.int32(0))
    card.shared_limit = 64 << 10
    with pytest.raises(RuntimeError, match="shared memory"):
        touch((1,), (1,), arguments, shared_mem=50 << 10)
    with pytest.raises(RuntimeError, match="shared memory"):
        touch.max_dynamic_shared_size_bytes = 65 << 10
    touch.max_dynamic_shared_size_bytes = 50 << 10
    touch((1,), (1,), arguments, shared_mem=50 << 10)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda values: (values,), "2 arguments"),
        (lambda values: (values, 1), "NumPy int32"),
        (lambda values: (values, np.int64(1)), "NumPy int32"),
        (lambda values: (values, np.float32(1)), "NumPy int32"),
        (lambda values: (values, values), "NumPy int32"),
        (lambda values: (values.get(), np.int32(1)), "device array"),
        (lambda values: (values[::2], np.int32(1)), "contiguous"),
        (lambda values: (values.astype(np.int64), np.int32(1)), "array of int32"),
        (lambda values: (np.uint64(values.get().ctypes.data), np.int32(1)), "neither"),
    ],
)
def test_wrong_arguments_are_refused(spoil, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        kernel("add")((1,), (4,), spoil(cupy.zeros(8, np.int32)))


@pytest.mark.parametrize(("grid", "block"), [((0,), (1,)), ((1, 65_536), (1,)), ((1,), (65,))])
def test_a_launch_beyond_the_limits_is_refused(grid, block):
    with pytest.raises(RuntimeError, match=r"grid|block"):
        kernel("add")(grid, block, (cupy.zeros(128, np.int32), np.int32(1)))


def test_threads_launch_at_once_each_on_its_own_device_and_stream():
    def work(device_id):
        with cupy.cuda.Device(device_id), cupy.cuda.Stream() as stream:
            add, values = kernel("add"), cupy.zeros(640, np.int32)
            for _ in range(50):
                add((10,), (64,), (values, np.int32(1)))
            assert (values == 50).all()
        return device_id, stream

    with ThreadPoolExecutor(4) as pool:
        places = set(pool.map(work, [0, 1, 0, 1]))
    assert {(launch.device_id, launch.stream) for launch in card.launches} == places
    assert card.kernel_launches == 200


def test_a_graph_copies_and_launches_only_when_replayed_and_keeps_nothing_alive():
    add, values, runtime = kernel("add"), cupy.zeros(1, np.int32), cupy.cuda.runtime
    host = np.frombuffer(cupy.cuda.alloc_pinned_memory(4), np.int32, 1)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        kind = runtime.memcpyHostToDevice
        runtime.memcpyAsync(values.data.ptr, host.ctypes.data, 4, kind, stream.ptr)
        add((1,), (1,), (values, np.int32(1)))
        graph = stream.end_capture()
    assert values.item() == 0
    host[0] = 41
    graph.launch()
    assert values.item() == 42
    del values
    with pytest.raises(RuntimeError, match="freed"):
        graph.launch()


@pytest.mark.parametrize(
    "action",
    [
        lambda values: cupy.empty(1),
        lambda values: values.get(),
        lambda values: values + 1,
        lambda values: values.data.copy_from_host_async(0, 0),
    ],
)
def test_capture_refuses_what_a_graph_cannot_hold(action):
    values = cupy.zeros(1)
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        try:
            with pytest.raises(RuntimeError, match="capturing"):
                action(values)
        finally:
            stream.end_capture()


@pytest.mark.parametrize(
    "mix",
    [
        lambda device, host: np.asarray(device),
        lambda device, host: host + device,
        lambda device, host: device * [1, 2, 3],
        lambda device, host: host[device],
        lambda device, host: device[host > 0],
        lambda device, host: np.concatenate([device, host]),
        lambda device, host: np.concatenate(([0], device)),
        lambda device, host: np.searchsorted(host, device),
        lambda device, host: device.__setitem__(..., host),
    ],
)
def test_device_arrays_do_not_mix_with_host_arrays(mix):
    with pytest.raises(TypeError):
        mix(cupy.arange(3), np.arange(3))


@pytest.mark.parametrize(
    "operation",
    [
        lambda x: np.logaddexp(0, -x),
        lambda x: np.stack([x, 2 * x]).T.reshape(-1),
        lambda x: np.unique(x, return_inverse=True)[1],
        lambda x: np.bincount(np.searchsorted(np.sort(x), x), weights=x),
        lambda x: np.where(np.isnan(x), 0, x)[np.array([2, 0])],
        lambda x: x[x > 1].astype(np.float32).view(np.int32),
        lambda x: x.take(np.argsort(x), axis=0),
        lambda x: x.sum(),
        lambda x: x[1],
    ],
)
def test_results_stay_on_the_device_and_equal_numpys(operation):
    host = np.array([3.0, 1.0, 3.0, 2.0])
    result = operation(cupy.asarray(host))
    assert isinstance(result, cupy.ndarray)
    np.testing.assert_array_equal(result.get(), operation(host), strict=True)


def test_an_array_is_usable_only_on_its_own_device():
    with cupy.cuda.Device(1):
        values = cupy.ones(2)
    assert cupy.from_dlpack(values).__dlpack_device__() == (2, 1)
    with pytest.raises(ValueError, match="device 1"):
        values + 1


def test_memory_is_poisoned_limited_and_pooled():
    pool = cupy.get_default_memory_pool()
    gc.collect()
    pool.free_all_blocks()
    before, card.memory_limit = card.bytes_in_use, pool.used_bytes() + 1024
    view = cupy.empty(1000, np.uint8)[:2]
    assert view.tolist() == [POISON] * 2
    assert (card.allocations, card.synchronisations, card.bytes_to_host) == (1, 1, 2)
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.empty(1)
    del view
    assert card.bytes_in_use == before + 1024
    pool.free_all_blocks()
    assert card.bytes_in_use == before
