// Adding up the weights of a tree's rows by bin. A block takes one piece of one run.

#include "plan.cuh"

constexpr int THREADS = 256;
constexpr int TILE = 16;  // features whose histograms a block keeps in shared memory

struct Piece {
    int64 run, start, stop;  // the rows order[start..stop) belong to that run
};

// Grid: (pieces, up to as many tiles as there are). by_row is (rows, row_bytes).
// Adds to sums[run][bin], which has offsets[n_features] bins.
extern "C" __global__ void __launch_bounds__(THREADS)
add_dense(const Piece* __restrict__ pieces, const int64* __restrict__ order,
          const int64* __restrict__ weights, const byte* __restrict__ by_row, int64 row_bytes,
          const int64* __restrict__ offsets, int64 n_features, uint64* __restrict__ sums) {
    // Each sum is two halves, since only 32-bit atomic adds are native in shared memory.
    __shared__ uint32 low[MAX_BINS][TILE], high[MAX_BINS][TILE];
    constexpr int TEAMS = THREADS / TILE;  // A team takes a row, and each member one feature.
    const int team = threadIdx.x / TILE, member = threadIdx.x % TILE;
    const Piece piece = pieces[blockIdx.x];
    uint64* histogram = sums + piece.run * offsets[n_features];

    for (int64 first = int64(blockIdx.y) * TILE; first < n_features; first += gridDim.y * TILE) {
        const int64 feature = first + member;
        for (int bin = team; bin < MAX_BINS; bin += TEAMS) low[bin][member] = high[bin][member] = 0;
        __syncthreads();

        if (feature < n_features) {
            for (int64 place = piece.start + team; place < piece.stop; place += TEAMS) {
                const int64 row = order[place], weight = weights[row];
                const int bin = by_row[row * row_bytes + feature];
                const uint32 before = atomicAdd(&low[bin][member], uint32(weight));
                const uint32 carry = uint32(before + uint32(weight)) < before;
                atomicAdd(&high[bin][member], uint32(weight >> 32) + carry);
            }
        }
        __syncthreads();

        // Only the thread that reads a sum here clears it for the next tile.
        for (int bin = team; bin < MAX_BINS; bin += TEAMS) {
            const uint64 sum = uint64(high[bin][member]) << 32 | low[bin][member];
            if (sum) atomicAdd(&histogram[offsets[feature] + bin], sum);
        }
    }
}

// Grid: (pieces). A warp takes a row. row_starts and cells are those of `Entries` in backends/bins.py.
// Adds the stored entries to sums[run][bin], and every row to sums[run][n_bins].
extern "C" __global__ void __launch_bounds__(THREADS)
add_sparse(const Piece* __restrict__ pieces, const int64* __restrict__ order,
           const int64* __restrict__ weights, const int64* __restrict__ row_starts,
           const uint32* __restrict__ cells, int64 n_bins, uint64* __restrict__ sums) {
    const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    const Piece piece = pieces[blockIdx.x];
    uint64* histogram = sums + piece.run * (n_bins + 1);

    uint64 total = 0;
    for (int64 place = piece.start + warp; place < piece.stop; place += THREADS / WARP) {
        const int64 row = order[place];
        const uint64 weight = weights[row];
        for (int64 entry = row_starts[row] + lane; entry < row_starts[row + 1]; entry += WARP)
            atomicAdd(&histogram[cells[entry]], weight);
        total += weight;
    }
    if (lane == 0 && total) atomicAdd(&histogram[n_bins], total);
}
