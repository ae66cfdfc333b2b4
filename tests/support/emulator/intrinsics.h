// CUDA's keywords, vector types and built-in functions, for g++.
#pragma once

#include <math.h>

#include <cstring>
#include <type_traits>

#include "fibers.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(bytes) alignas(bytes)

struct alignas(4) uchar4 { unsigned char x, y, z, w; };
struct alignas(8) int2 { int x, y; };
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) int4 { int x, y, z, w; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(16) float4 { float x, y, z, w; };
struct alignas(16) double2 { double x, y; };
struct alignas(16) longlong2 { long long x, y; };
struct alignas(16) ulonglong2 { unsigned long long x, y; };

namespace emulator {

template <class To, class From>
To bits_as(From from) {
    To to{};
    memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
    return to;
}

template <class T>
T shuffle(unsigned mask, T value, int source) {
    static_assert(std::is_arithmetic_v<T>);
    return bits_as<T>(exchange(Exchange::SHUFFLE, mask, bits_as<uint64_t>(value), source));
}

}  // namespace emulator

// Barriers. Blocks run one at a time, so a fence has nothing to order.

inline void __syncthreads(int line = __builtin_LINE()) { emulator::barrier(false, line); }
inline int __syncthreads_count(int vote, int line = __builtin_LINE()) {
    return emulator::barrier(vote, line);
}
inline int __syncthreads_or(int vote, int line = __builtin_LINE()) {
    return emulator::barrier(vote, line) > 0;
}
inline int __syncthreads_and(int vote, int line = __builtin_LINE()) {
    return emulator::barrier(!vote, line) == 0;
}
inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __threadfence_system() {}

// Warp exchanges.

inline void __syncwarp(unsigned mask = ~0u) {
    emulator::exchange(emulator::Exchange::SYNC, mask, 0);
}
inline unsigned __ballot_sync(unsigned mask, int vote) {
    return emulator::exchange(emulator::Exchange::BALLOT, mask, vote);
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

template <class T>
unsigned __match_any_sync(unsigned mask, T value) {
    return emulator::exchange(emulator::Exchange::MATCH, mask, emulator::bits_as<uint64_t>(value));
}
template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
    return emulator::shuffle(mask, value, (emulator::lane() & -width) | (source & (width - 1)));
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, int distance, int width = 32) {
    const int lane = emulator::lane();
    return emulator::shuffle(mask, value, lane % width >= distance ? lane - distance : lane);
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, int distance, int width = 32) {
    const int lane = emulator::lane();
    return emulator::shuffle(mask, value, lane % width + distance < width ? lane + distance : lane);
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flips, int width = 32) {
    const int lane = emulator::lane(), source = lane ^ flips;
    return emulator::shuffle(mask, value, source / width <= lane / width ? source : lane);
}

// Atomics. No other fiber runs in the middle of one.

#define EMULATED_ATOMIC(name, after)                        \
    template <class T>                                      \
    T name(T* address, std::common_type_t<T> value) {       \
        const T before = *address;                          \
        *address = after;                                   \
        return before;                                      \
    }
EMULATED_ATOMIC(atomicAdd, before + value)
EMULATED_ATOMIC(atomicSub, before - value)
EMULATED_ATOMIC(atomicExch, value)
EMULATED_ATOMIC(atomicMin, value < before ? value : before)
EMULATED_ATOMIC(atomicMax, value > before ? value : before)
EMULATED_ATOMIC(atomicAnd, before & value)
EMULATED_ATOMIC(atomicOr, before | value)
EMULATED_ATOMIC(atomicInc, before >= value ? 0 : before + 1)
long long atomicAdd(long long*, long long) = delete;  // CUDA has only the unsigned one.

// Loads and stores with cache hints.

template <class T> T __ldg(const T* address) { return *address; }
template <class T> T __ldcg(const T* address) { return *address; }
template <class T> T __ldcs(const T* address) { return *address; }
template <class T> void __stcg(T* address, std::common_type_t<T> value) { *address = value; }
template <class T> void __stcs(T* address, std::common_type_t<T> value) { *address = value; }

// Arithmetic.

template <class A, class B, class T = std::common_type_t<A, B>>
T min(A a, B b) { return T(b) < T(a) ? b : a; }
template <class A, class B, class T = std::common_type_t<A, B>>
T max(A a, B b) { return T(b) > T(a) ? b : a; }

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
inline int __ffs(int bits) { return __builtin_ffs(bits); }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
    const uint64_t bytes = uint64_t(high) << 32 | low;
    unsigned picked = 0;
    for (int i = 0; i < 4; ++i) picked |= (bytes >> 8 * (selectors >> 4 * i & 7) & 0xff) << 8 * i;
    return picked;
}

inline long long __double2ll_ru(double value) {  // saturates, where a C++ cast is undefined
    return value >= 0x1p63 ? INT64_MAX : value > -0x1p63 ? (long long)ceil(value) : INT64_MIN;
}
inline double __longlong_as_double(long long bits) { return emulator::bits_as<double>(bits); }
inline long long __double_as_longlong(double value) { return emulator::bits_as<long long>(value); }
inline float __int_as_float(int bits) { return emulator::bits_as<float>(bits); }
inline int __float_as_int(float value) { return emulator::bits_as<int>(value); }
