// The weight update over a sparse table: a changed row costs only its stored entries.
//
// Such a histogram is too wide for shared memory, so changes go straight to global memory.

#include "plan.cuh"

constexpr int THREADS = 256;

// A row's bin, from one feature's entries: `rows[low..high)` rise, and `bins` lies beside them.
__device__ inline int bin_of(int64 row, const uint32* __restrict__ rows,
                             const byte* __restrict__ bins, int64 low, int64 high, int zero_bin) {
    while (low < high) {
        const int64 middle = (low + high) / 2, found = rows[middle];
        if (found == row) return bins[middle];
        if (found < row) low = middle + 1;
        else high = middle;
    }
    return zero_bin;
}

// Grid: (rows / THREADS, boosters). A lane reweights a row, then its warp adds that row's entries.
// The six arrays after `spans` are those of `Entries` in backends/bins.py.
// Updates weights and histograms[booster][label][bin], whose last cell is the label's total.
extern "C" __global__ void __launch_bounds__(THREADS)
update_sparse(const Plan* __restrict__ plans, const Span* __restrict__ spans,
              const int64* __restrict__ row_starts, const uint32* __restrict__ cells,
              const int64* __restrict__ feature_starts, const uint32* __restrict__ rows,
              const byte* __restrict__ bins, const byte* __restrict__ zero_bins, int64 n_bins,
              double* __restrict__ weights, uint64* __restrict__ histograms) {
    const Plan& plan = plans[blockIdx.y];
    const Span& span = spans[blockIdx.y];
    const int64 feature = plan.feature;
    if (feature == IDLE) return;
    const bool fill = feature == FILL;
    const int lane = threadIdx.x % WARP;
    const int64 row = span.start + int64(blockIdx.x) * THREADS + threadIdx.x;
    const int label = span.first <= row && row < span.last;
    histograms += 2 * blockIdx.y * (n_bins + 1);

    int64 change = 0;
    if (row < span.stop) {
        const int bin = fill ? 0 : bin_of(row, rows, bins, feature_starts[feature],
                                          feature_starts[feature + 1], zero_bins[feature]);
        const double factor = plan.factors[label][bin];
        if (fill || factor != 1.0) {
            double& weight = weights[row + span.weight_shift];
            const Reweighted after = reweighted(weight, factor, fill);
            weight = after.weight, change = after.change;
        }
    }

    int64 total = 0;  // Lanes 0 and 1 each keep one label's.
    for (uint32 waiting = __ballot_sync(ALL_LANES, change != 0); waiting; waiting &= waiting - 1) {
        const int owner = __ffs(waiting) - 1, its_label = __shfl_sync(ALL_LANES, label, owner);
        const int64 its_change = __shfl_sync(ALL_LANES, change, owner), its_row = row - lane + owner;
        uint64* histogram = histograms + its_label * (n_bins + 1);
        for (int64 entry = row_starts[its_row] + lane; entry < row_starts[its_row + 1]; entry += WARP)
            atomicAdd(&histogram[cells[entry]], uint64(its_change));
        if (lane == its_label) total += its_change;
    }
    if (total) atomicAdd(&histograms[lane * (n_bins + 1) + n_bins], uint64(total));
}
