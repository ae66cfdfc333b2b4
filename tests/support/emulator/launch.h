// Runs a grid, and exports each kernel to Python. Include this ahead of a .cu file.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "intrinsics.h"

// A section of their own lets a block's __shared__ variables be poisoned together. AddressSanitizer
// guards no variable in such a section, so its build goes without.
#ifdef __SANITIZE_ADDRESS__
#define __shared__ static
#else
#define __shared__ static __attribute__((section("block_shared")))
#endif
extern "C" [[gnu::weak]] char __start_block_shared[], __stop_block_shared[];

#define DYNAMIC_SHARED(name) uint4* const name = reinterpret_cast<uint4*>(emulator::dynamic_shared)

namespace emulator {

// Larger than any card's, so that there is always poison beyond the end to check.
alignas(16) static char dynamic_shared[320 << 10];
static const uint64_t* arguments;

struct Configuration {
    dim3 grid, block;
    unsigned shared_bytes, seed;
};

static void run_blocks(unsigned shared_bytes) {
    std::vector<dim3> order;
    for (unsigned z = 0; z < gridDim.z; ++z)
        for (unsigned y = 0; y < gridDim.y; ++y)
            for (unsigned x = 0; x < gridDim.x; ++x) {
                order.push_back({x, y, z});
                std::swap(order.back(), order[random_below(order.size())]);
            }
    for (const dim3& index : order) {
        blockIdx = index;
        std::fill(+__start_block_shared, +__stop_block_shared, char(POISON));
        memset(dynamic_shared, char(POISON), shared_bytes);
        run_block();
        if (failure[0]) return;
    }
}

// Returns what went wrong, or an empty string.
static const char* launch(void (*body)(), const Configuration& shape, const uint64_t* slots) {
    kernel_body = body, arguments = slots;
    gridDim = shape.grid, blockDim = shape.block, random_state = shape.seed * 0x9e3779b97f4a7c15;
    failure[0] = 0;
    char* beyond = dynamic_shared + shape.shared_bytes;
    const size_t n_beyond = sizeof dynamic_shared - shape.shared_bytes;
    memset(beyond, char(POISON), n_beyond);
    ASAN_POISON_MEMORY_REGION(beyond, n_beyond);
    run_blocks(shape.shared_bytes);
    ASAN_UNPOISON_MEMORY_REGION(beyond, n_beyond);
    if (beyond[0] != char(POISON) || memcmp(beyond, beyond + 1, n_beyond - 1))
        return "wrote past the end of dynamic shared memory";
    return failure;
}

template <class... Parameters, size_t... I>
void call(void (*kernel)(Parameters...), std::index_sequence<I...>) {
    kernel(bits_as<Parameters>(arguments[I])...);
}

template <class... Parameters>
void call(void (*kernel)(Parameters...)) {
    call(kernel, std::index_sequence_for<Parameters...>{});
}

// Four characters: '*' for a pointer or '=' for a value, NumPy's kind, the width, and a space.
template <class Parameter, class T = std::remove_cv_t<std::remove_pointer_t<Parameter>>>
char* describe(char* text) {
    constexpr bool pointer = std::is_pointer_v<Parameter>;
    static_assert(pointer || std::is_arithmetic_v<T>, "pass structs by pointer");
    char kind = 'V', width = '0';
    if constexpr (std::is_arithmetic_v<T>) {
        kind = std::is_floating_point_v<T> ? 'f' : std::is_signed_v<T> ? 'i' : 'u';
        width += sizeof(T);
    }
    return text + sprintf(text, "%c%c%c ", pointer ? '*' : '=', kind, width);
}

template <class... Parameters>
const char* signature(void (*)(Parameters...)) {
    static char text[4 * sizeof...(Parameters) + 1];
    [[maybe_unused]] char* end = text;
    ((end = describe<Parameters>(end)), ...);
    return text;
}

constexpr int most_threads(int bound = MOST_THREADS, int = 0) { return bound; }

}  // namespace emulator

// The arguments after the name are those of the kernel's __launch_bounds__.
#define EXPORTED extern "C" [[gnu::visibility("default")]]
#define EXPORT_KERNEL(name, ...)                                                        \
    EXPORTED const char* signature_##name() { return emulator::signature(name); }       \
    EXPORTED int most_threads_##name() { return emulator::most_threads(__VA_ARGS__); }  \
    EXPORTED const char* launch_##name(const emulator::Configuration* shape,            \
                                       const uint64_t* slots) {                         \
        return emulator::launch([] { emulator::call(name); }, *shape, slots);           \
    }
