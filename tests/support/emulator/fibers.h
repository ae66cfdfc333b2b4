// Runs the threads of a block as fibers, which take turns only where CUDA makes them wait.
//
// Whoever a barrier wakes runs next, in shuffled order. One warp therefore gets as far ahead of the
// others as the code allows, which is what exposes a missing barrier.
#pragma once

#include <sanitizer/asan_interface.h>
#include <ucontext.h>

#include <cstdint>
#include <cstdio>

struct dim3 {
    unsigned x, y, z;
};
static dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

constexpr int MOST_THREADS = 1024, LANES = 32;
constexpr int STACK_BYTES = (64 << 10) + 320;  // The odd size spreads stacks over the cache's sets.
constexpr uint64_t POISON = 0xa5a5a5a5a5a5a5a5;

enum class Exchange { SYNC, BALLOT, SHUFFLE, MATCH };

struct Fiber {
    void* resume[5];
    bool started;
    dim3 index;
    Exchange exchange;  // The rest describes the warp exchange that it is waiting in.
    unsigned mask;
    int source;
    uint64_t value, result;
};

struct Warp {
    unsigned alive, waiting;
};

struct Block {
    int size, alive;
    int at_barrier, barrier_line, votes, tally;
    int n_ready;
    short ready[MOST_THREADS];
    Warp warps[MOST_THREADS / LANES];
};

static Fiber fibers[MOST_THREADS], host;
alignas(64) static char stacks[MOST_THREADS][STACK_BYTES];
static Block block;
static int current;
static void (*kernel_body)();
static uint64_t random_state;
static char failure[200];

static unsigned random_below(unsigned limit) {
    random_state = random_state * 6364136223846793005 + 1442695040888963407;
    return (random_state >> 32) * limit >> 32;
}

static void fiber_main();

// Only a fiber's first turn uses ucontext, whose every switch makes a system call.
[[gnu::noipa, gnu::no_sanitize_address]] static void jump(Fiber& to) {
    if (to.started) __builtin_longjmp(to.resume, 1);
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = stacks[current];
    context.uc_stack.ss_size = STACK_BYTES;
    ASAN_UNPOISON_MEMORY_REGION(stacks[current], STACK_BYTES);
    makecontext(&context, fiber_main, 0);
    setcontext(&context);
}

// Suspends `from` in favour of the next thread that is ready, or else of the host.
[[gnu::noipa]] static void yield(Fiber& from) {
    Fiber* to = &host;
    if (block.n_ready > 0 && !failure[0]) {
        current = block.ready[--block.n_ready];
        to = &fibers[current];
        threadIdx = to->index;
    }
    if (to == &from) return;
    from.started = true;
    if (!__builtin_setjmp(from.resume)) jump(*to);
}

template <class... Values>
static void fail(const char* format, Values... values) {
    snprintf(failure, sizeof failure, format, values...);
    yield(fibers[current]);
}

// Puts a thread at a random place among the `n_woken` that were woken just before it.
static void wake(int thread, int n_woken) {
    short& place = block.ready[block.n_ready - random_below(n_woken + 1)];
    block.ready[block.n_ready++] = place;
    place = thread;
}

static void wake_block() {
    for (int thread = 0; thread < block.size; ++thread) wake(thread, thread);
}

// Waits for the whole block, and returns how many of its threads voted true.
static int barrier(bool vote, int line) {
    if (block.at_barrier > 0 && line != block.barrier_line)
        fail("divergent barrier: threads wait at lines %d and %d", block.barrier_line, line);
    block.barrier_line = line;
    block.votes += vote;
    if (++block.at_barrier == block.size) {
        block.tally = block.votes;
        block.at_barrier = block.votes = 0;
        wake_block();
    }
    yield(fibers[current]);
    return block.tally;
}

template <class Visit>
static void for_each_lane(unsigned lanes, Visit visit) {
    for (; lanes; lanes &= lanes - 1) visit(__builtin_ctz(lanes));
}

// Completes the exchange that a thread waits in, if all the live lanes that it names have joined.
static void try_exchange(int thread) {
    const Fiber& asker = fibers[thread];
    Warp& warp = block.warps[thread / LANES];
    const unsigned group = asker.mask & warp.alive;
    if (group & ~warp.waiting) return;
    const int first = thread / LANES * LANES;
    Fiber* lanes = fibers + first;
    bool agreed = true;
    unsigned ballot = 0;
    for_each_lane(group, [&](int lane) {
        agreed &= lanes[lane].mask == asker.mask && lanes[lane].exchange == asker.exchange;
        ballot |= unsigned(lanes[lane].value != 0) << lane;
    });
    if (!agreed) return;
    int n_woken = 0;
    for_each_lane(group, [&](int lane) {
        Fiber& fiber = lanes[lane];
        fiber.result = asker.exchange == Exchange::BALLOT ? ballot : 0;
        if (asker.exchange == Exchange::SHUFFLE)
            fiber.result = group >> fiber.source & 1 ? lanes[fiber.source].value : POISON;
        if (asker.exchange == Exchange::MATCH)
            for_each_lane(group, [&](int other) {
                fiber.result |= uint64_t(lanes[other].value == fiber.value) << other;
            });
        wake(first + lane, n_woken++);
    });
    warp.waiting &= ~group;
}

static int lane() { return current % LANES; }

static uint64_t exchange(Exchange kind, unsigned mask, uint64_t value, int source = 0) {
    if (!(mask >> lane() & 1)) fail("lane %d is not in its own mask %08x", lane(), mask);
    Fiber& self = fibers[current];
    self.exchange = kind, self.mask = mask, self.value = value, self.source = source;
    block.warps[current / LANES].waiting |= 1u << lane();
    try_exchange(current);
    yield(self);
    return self.result;
}

// A fiber outlives its thread, and serves the same thread of every later block.
static void fiber_main() {
    for (;;) {
        kernel_body();
        --block.alive;
        Warp& warp = block.warps[current / LANES];
        warp.alive &= ~(1u << lane());
        for_each_lane(warp.waiting, [&](int other) {  // They may have waited only for this lane.
            if (warp.waiting >> other & 1) try_exchange(current - lane() + other);
        });
        yield(fibers[current]);
    }
}

// Runs the block at blockIdx to its end, or else fills in `failure`.
static void run_block() {
    block = {};
    for (unsigned z = 0; z < blockDim.z; ++z)
        for (unsigned y = 0; y < blockDim.y; ++y)
            for (unsigned x = 0; x < blockDim.x; ++x, ++block.size) {
                fibers[block.size].index = {x, y, z};
                block.warps[block.size / LANES].alive |= 1u << block.size % LANES;
            }
    block.alive = block.size;
    wake_block();
    yield(host);
    if (block.alive == 0) return;
    if (!failure[0])
        snprintf(failure, sizeof failure,
                 "deadlock: %d threads wait at a barrier (line %d), %d wait for their warp, and %d "
                 "have returned",
                 block.at_barrier, block.barrier_line, block.alive - block.at_barrier,
                 block.size - block.alive);
    for (Fiber& fiber : fibers) fiber.started = false;  // Their stacks are stuck in the kernel.
}

}  // namespace emulator
