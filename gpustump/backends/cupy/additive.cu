// Gradient boosting's passes over the rows. Arrays are [output][row][bag], and a thread takes one
// bag of one row at a time. The derivatives repeat additive/losses.py, operation for operation.

#include "plan.cuh"

constexpr int THREADS = 256;
constexpr int64 LOGISTIC = 1, SOFTMAX = 2, TWEEDIE = 3, PINBALL = 4;  // each loss's `cuda_number`
constexpr double CORNER_WIDTH = 0.2, FAR_RESIDUAL = 2.0;
constexpr int SHARED_SUMS = 4096;  // enough for the gradients and hessians of 256 cells and 8 bags

__device__ inline double exp_series(double x) {
    const double small = fmin(fmax(x, -60.0), 60.0) * (1.0 / 256);
    double series = 1.0 + small * (1.0 / 8);
#pragma unroll
    for (int divisor = 7; divisor > 0; --divisor) series = 1.0 + small * (1.0 / divisor) * series;
#pragma unroll
    for (int i = 0; i < 8; ++i) series = series * series;
    return series;
}

// Moves the changes into the scores, and writes the derivatives there.
extern "C" __global__ void __launch_bounds__(THREADS)
refresh(int64 family, double parameter, const double* __restrict__ targets,
        const double* __restrict__ weights, const byte* __restrict__ held_out_by, int64 n_outputs,
        int64 n_rows, int64 n_bags, double* __restrict__ scores, float* __restrict__ gradients,
        float* __restrict__ hessians, float* __restrict__ changes) {
    const int64 place = int64(blockIdx.x) * THREADS + threadIdx.x, size = n_rows * n_bags;
    if (place >= size) return;
    const int64 row = place / n_bags, bag = place % n_bags, end = n_outputs * size;
    const double target = targets[row], weight = held_out_by[row] == bag ? 0.0 : weights[row];

    double top = -1e308, total = 0.0;
    for (int64 i = place; i < end; i += size) {
        scores[i] += double(changes[i]);
        changes[i] = 0.0f;
        top = fmax(top, scores[i]);
    }
    if (family == SOFTMAX)
        for (int64 i = place; i < end; i += size) total += exp_series(scores[i] - top);

    for (int64 output = 0; output < n_outputs; ++output) {
        const int64 i = output * size + place;
        const double score = scores[i];
        double gradient = target - score, hessian = 1.0;
        if (family == LOGISTIC) {
            const double probability = 1.0 / (1.0 + exp_series(-score));
            gradient = target - probability;
            hessian = probability * (1.0 - probability);
        } else if (family == SOFTMAX) {
            const double probability = exp_series(score - top) / total;
            gradient = (target == double(output) ? 1.0 : 0.0) - probability;
            hessian = 2.0 * probability * (1.0 - probability);
        } else if (family == TWEEDIE) {
            const double observed = target * exp_series((1.0 - parameter) * score);
            const double expected = exp_series((2.0 - parameter) * score);
            gradient = observed - expected;
            hessian = (parameter - 1.0) * observed + (2.0 - parameter) * expected;
        } else if (family == PINBALL) {
            const double slope = target < score ? 1.0 - parameter : parameter;
            const double far = FAR_RESIDUAL * (1.0 + fabs(score));
            const double residual = fmin(fmax(target - score, -far), far);
            hessian = slope / (CORNER_WIDTH + fabs(residual));
            gradient = hessian * residual;
        }
        gradients[i] = float(rint(fmin(fmax(gradient * weight, -0x1p46), 0x1p46)));
        hessians[i] = float(ceil(fmin(hessian * weight, 0x1p46)));
    }
}

// The bins of a term's features, and what turns them into its cells. A lone feature's second map
// is all zeros.
struct Cells {
    const byte *first, *second;
    const int* maps;  // [2][MAX_BINS]

    __device__ int of(int64 row) const { return maps[first[row]] + maps[MAX_BINS + second[row]]; }
};

// A 64-bit atomic add on shared memory is a compare-and-swap loop; two 32-bit adds are native.
__device__ inline void add_shared(uint32* low, uint32* high, int64 value) {
    const uint32 low_part = uint32(value), before = atomicAdd(low, low_part);
    atomicAdd(high, uint32(value >> 32) + (before + low_part < low_part));
}

// Grid: (any number of blocks, outputs). `places[output]` and `places[outputs + output]` are the
// output's place in `step_values` and in `sums`, or -1 if it has none.
// Adds step_values[place][cell][bag] to the changes, and the derivatives to sums[place][2][cell][bag].
extern "C" __global__ void __launch_bounds__(THREADS)
add_and_sum(const float* __restrict__ gradients, const float* __restrict__ hessians,
            float* __restrict__ changes, int64 n_rows, int n_bags, const int* __restrict__ places,
            const byte* step_first, const byte* step_second, const int* __restrict__ step_maps,
            int n_step_cells, const float* __restrict__ step_values, const byte* first,
            const byte* second, const int* __restrict__ maps, int n_cells,
            uint64* __restrict__ sums) {
    __shared__ uint32 low[SHARED_SUMS], high[SHARED_SUMS];
    const int64 output = blockIdx.y, in_step = places[output], in_sums = places[gridDim.y + output];
    if (in_step < 0 && in_sums < 0) return;
    const Cells step_cells = {step_first, step_second, step_maps}, cells = {first, second, maps};
    const int n_slots = n_cells * n_bags;
    const bool uses_shared = in_sums >= 0 && 2 * n_slots <= SHARED_SUMS;
    if (uses_shared) {
        for (int slot = threadIdx.x; slot < 2 * n_slots; slot += THREADS) low[slot] = high[slot] = 0;
        __syncthreads();
    }

    // A thread keeps to one bag. The last few threads of a block may have none.
    const int rows_per_block = THREADS / n_bags, bag = threadIdx.x % n_bags;
    const int own_row = threadIdx.x / n_bags;
    int64 row = own_row < rows_per_block ? int64(blockIdx.x) * rows_per_block + own_row : n_rows;
    for (; row < n_rows; row += int64(gridDim.x) * rows_per_block) {
        const int64 i = (output * n_rows + row) * n_bags + bag;
        float change = changes[i];
        if (in_step >= 0) {
            change += step_values[(in_step * n_step_cells + step_cells.of(row)) * n_bags + bag];
            changes[i] = change;
        }
        if (in_sums < 0) continue;
        const float hessian = hessians[i];
        const int64 parts[2] = {int64(rintf(gradients[i] - hessian * change)), int64(hessian)};
#pragma unroll
        for (int part = 0; part < 2; ++part) {
            const int slot = part * n_slots + cells.of(row) * n_bags + bag;
            if (uses_shared) add_shared(&low[slot], &high[slot], parts[part]);
            else atomicAdd(&sums[2 * in_sums * n_slots + slot], uint64(parts[part]));
        }
    }

    if (!uses_shared) return;
    __syncthreads();
    for (int slot = threadIdx.x; slot < 2 * n_slots; slot += THREADS) {
        const uint64 sum = uint64(high[slot]) << 32 | low[slot];
        if (sum) atomicAdd(&sums[2 * in_sums * n_slots + slot], sum);
    }
}
