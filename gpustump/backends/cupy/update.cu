// Reweights the rows that a stump changes, and adds each change to the row's bin of every feature.
//
// TILE     16 or 32: features whose histogram a block holds in shared memory at a time
// THREADS  per block
//
// A block owns a slice of each label's rows. Each of its warps sifts rows into a queue, and
// whenever 32 are waiting takes them off, one to a lane.

#include "plan.cuh"

constexpr int SIFT = 4;                    // rows that a lane tests at a time
constexpr int QUEUE = (SIFT + 1) * WARP;   // one sifting on top of an incomplete batch
constexpr int WORDS = TILE / 4;

// UpdateShape.shared_bytes in kernels.py mirrors the size of this.
struct Shared {
    // A 64-bit atomic add on shared memory is a compare-and-swap loop; two 32-bit adds are native.
    uint32 low[MAX_BINS * TILE], high[MAX_BINS * TILE];  // [bin][feature]
    double factors[MAX_BINS];
    uint32 changed[MAX_BINS / WARP];     // a bit per bin
    uint32 queues[THREADS / WARP][QUEUE];  // index in the slice << 8 | bin
};

#ifndef DYNAMIC_SHARED
#define DYNAMIC_SHARED(name) extern __shared__ uint4 name[]
#endif

// A block's share of one label's rows. Label 0 lies on both sides of label 1, hence the gap.
struct Slice {
    uint32 first, gap_at, gap;
    int size;

    __device__ Slice(const Span& span, int label) {
        const uint32 positives = span.last - span.first;
        const uint32 total = label ? positives : uint32(span.stop - span.start) - positives;
        const uint32 share = (total + gridDim.x - 1) / gridDim.x;
        const uint32 skipped = min(total, share * blockIdx.x);
        first = (label ? span.first : span.start) + skipped;
        size = min(share, total - skipped);
        gap_at = span.first;
        gap = label ? 0 : positives;
    }

    __device__ uint32 row(int index) const {
        return first + index + (first + index >= gap_at ? gap : 0);
    }
};

// Adds `change` to one row's bins. At step s a lane serves feature s ^ lane, so the lanes of a warp
// always touch different banks, however skewed the bins are.
__device__ inline void add_row(Shared& shared, const uint4* __restrict__ row_bins, int64 change) {
    const int lane = threadIdx.x % TILE;
    uint32 words[WORDS];
#pragma unroll
    for (int i = 0; i < WORDS / 4; ++i) {
        const uint4 part = row_bins[i ^ (lane / 16)];
        words[4 * i] = part.x, words[4 * i + 1] = part.y;
        words[4 * i + 2] = part.z, words[4 * i + 3] = part.w;
    }
    // Registers cannot be indexed at run time, so swap word w ^ (lane / 4) into place w.
#pragma unroll
    for (int bit = 1; bit <= 2; bit *= 2) {
        const bool swap = (lane / 4) & bit;
#pragma unroll
        for (int w = 0; w < WORDS; ++w) {
            if (w & bit) continue;
            const uint32 lower = words[w], upper = words[w | bit];
            words[w] = swap ? upper : lower;
            words[w | bit] = swap ? lower : upper;
        }
    }
    const uint32 low = uint32(change), high = uint32(change >> 32);
#pragma unroll
    for (int w = 0; w < WORDS; ++w) {
        const uint32 bins = __byte_perm(words[w], 0, 0x3210 ^ 0x1111 * (lane % 4));
        uint32 cells[4], before[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            // In this order, the compiler cannot keep s ^ lane in a register for every s.
            cells[i] = ((bins >> 8 * i & 0xff) * TILE + lane) ^ (4 * w + i);
            before[i] = atomicAdd(&shared.low[cells[i]], low);
        }
#pragma unroll
        for (int i = 0; i < 4; ++i) atomicAdd(&shared.high[cells[i]], high + (before[i] + low < low));
    }
}

// Adds the tile to the booster's histogram. Four lanes in a row serve four bins in a row, which is
// one sector of global memory.
__device__ inline void flush(const Shared& shared, const int64* __restrict__ offsets, int width,
                             uint64* __restrict__ histogram) {
    const int feature = threadIdx.x / 4 % TILE;
    if (feature >= width) return;
    const int64 offset = offsets[feature];
    const int n_bins = offsets[feature + 1] - offset;
    for (int bin = threadIdx.x / (4 * TILE) * 4 + threadIdx.x % 4; bin < n_bins; bin += THREADS / TILE) {
        const int cell = bin * TILE + feature;
        const uint64 sum = uint64(shared.high[cell]) << 32 | shared.low[cell];
        if (sum) atomicAdd(&histogram[offset + bin], sum);
    }
}

// Grid: (slices, boosters, layers); a slice has fewer than 2^24 rows, and the table than 2^32.
// by_row[row][row_bytes] and by_feature[feature][row] hold the same bins.
// Updates weights and histograms[booster][label][bin], whose spare last cell it leaves alone.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
update(const Plan* __restrict__ plans, const Span* __restrict__ spans,
       const byte* __restrict__ by_row, uint32 row_bytes, const byte* __restrict__ by_feature,
       int64 n_rows, int n_features, const int64* __restrict__ offsets,
       double* __restrict__ weights, uint64* __restrict__ histograms) {
    DYNAMIC_SHARED(memory);
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    const Plan& plan = plans[blockIdx.y];
    if (plan.feature == IDLE) return;
    const bool fill = plan.feature == FILL;
    const byte* column = by_feature + (fill ? 0 : plan.feature) * n_rows;
    const Span& span = spans[blockIdx.y];
    weights += span.weight_shift;
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    uint32* queue = shared.queues[warp];

    // With two layers of blocks each takes one label; with one, it takes both in turn.
    for (int label = blockIdx.z; label < 2; label += gridDim.z) {
        const Slice slice(span, label);
        if (slice.size == 0) continue;
        if (threadIdx.x < MAX_BINS) {
            const double factor = plan.factors[label][threadIdx.x];
            const uint32 changed = __ballot_sync(ALL_LANES, fill || factor != 1.0);
            shared.factors[threadIdx.x] = factor;
            if (lane == 0) shared.changed[warp] = changed;
        }
        // Every tile derives the changes from the old weights, so only the last stores the new.
        for (int tile = 0; tile < n_features; tile += TILE) {
            const bool last_tile = tile + TILE >= n_features;
            for (int i = threadIdx.x; i < 2 * MAX_BINS * TILE / 4; i += THREADS) memory[i] = {};
            __syncthreads();

            int waiting = 0;
            for (int base = warp * SIFT * WARP; base < slice.size; base += SIFT * THREADS) {
                uint32 bins[SIFT];
#pragma unroll
                for (int i = 0; i < SIFT; ++i) {
                    const int index = base + i * WARP + lane;
                    bins[i] = index < slice.size ? column[slice.row(index)] : 0;
                }
#pragma unroll
                for (int i = 0; i < SIFT; ++i) {
                    const uint32 index = base + i * WARP + lane;
                    const bool changes = index < slice.size &&
                                         (shared.changed[bins[i] / WARP] >> (bins[i] % WARP) & 1);
                    const uint32 chosen = __ballot_sync(ALL_LANES, changes);
                    if (changes)
                        queue[waiting + __popc(chosen & ((1u << lane) - 1))] = index << 8 | bins[i];
                    waiting += __popc(chosen);
                }
                __syncwarp();

                const int batch = base + SIFT * THREADS < slice.size ? WARP : 1;
                while (waiting >= batch) {
                    const int taken = min(waiting, WARP);
                    waiting -= taken;
                    if (lane >= taken) continue;
                    const uint32 entry = queue[waiting + lane];
                    const uint64 row = slice.row(entry >> 8);
                    double& weight = weights[row];
                    const Reweighted after = reweighted(weight, shared.factors[entry & 0xff], fill);
                    add_row(shared, reinterpret_cast<const uint4*>(by_row + row * row_bytes + tile),
                            after.change);
                    if (last_tile) weight = after.weight;
                }
                __syncwarp();
            }
            __syncthreads();
            flush(shared, offsets + tile, min(TILE, n_features - tile),
                  histograms + (2 * blockIdx.y + label) * (offsets[n_features] + 1));
            __syncthreads();
        }
    }
}
