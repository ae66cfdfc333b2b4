// The loss of the validation rows after each round of a batch. A thread takes one row through all
// the rounds. The formulas repeat backends/adaboost.py, operation for operation.
//
// SPARSE  1 if the rows are those of a sparse table, else 0

#include "plan.cuh"

constexpr int THREADS = 128;
constexpr double LARGEST_LOG_ODDS = 36.0, LOG_2 = 0.6931471805599453;
constexpr int POINTS_PER_UNIT = 256, MANTISSA_POINTS = 1024;
constexpr int LOG_ODDS_POINTS = 2 * int(LARGEST_LOG_ODDS) * POINTS_PER_UNIT;

// A table is [2][last_point + 1]: a function's values, then the rise from each to the next.
__device__ inline double interpolate(const double* table, int last_point, double position) {
    const int point = int(position);
    return table[point] + (position - point) * table[last_point + 1 + point];
}

__device__ inline double at_log_odds(const double* table, double log_odds) {
    const double bounded = fmin(fmax(log_odds, -LARGEST_LOG_ODDS), LARGEST_LOG_ODDS);
    return interpolate(table, LOG_ODDS_POINTS, (bounded + LARGEST_LOG_ODDS) * POINTS_PER_UNIT);
}

__device__ inline double logarithm(const double* table, double number) {
    const int64 bits = __double_as_longlong(number), exponent = (bits >> 52) - 1023;
    const double fraction = (bits & ((1LL << 52) - 1)) * 0x1p-52;
    return interpolate(table, MANTISSA_POINTS, fraction * MANTISSA_POINTS) + exponent * LOG_2;
}

// A row's bin of one feature, from the row's entries: `cells[low..high)` rise.
__device__ inline int sparse_bin(const uint32* cells, int64 low, int64 high, int64 first_cell,
                                 int64 stop_cell, int zero_bin) {
    while (low < high) {
        const int64 middle = (low + high) / 2, cell = cells[middle];
        if (cell < first_cell) low = middle + 1;
        else if (cell >= stop_cell) high = middle;
        else return cell - first_cell;
    }
    return zero_bin;
}

// Adds steps[round][booster][bin] to log_odds[booster][row], and each row's loss to sums[round].
// Without the bound of one block, the compiler spills registers to make room for more blocks.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
add_rounds(
#if SPARSE
    const int64* __restrict__ row_starts, const uint32* __restrict__ cells,
    const int64* __restrict__ offsets, const byte* __restrict__ zero_bins,
#else
    const byte* __restrict__ by_row, int64 row_bytes,
#endif
    const int64* __restrict__ codes, const double* __restrict__ weights, int64 n_rows,
    int n_boosters, const double* __restrict__ sigmoid_table,
    const double* __restrict__ log_loss_table, const double* __restrict__ log_table,
    double* __restrict__ log_odds, int n_rounds, const int64* __restrict__ features,
    const double* __restrict__ steps, uint64* __restrict__ sums) {
    const int64 row = int64(blockIdx.x) * THREADS + threadIdx.x;
    for (int round = 0; round < n_rounds; ++round) {
        int64 weighted_loss = 0;  // A thread past the last row still joins in its warp's sum.
        if (row < n_rows) {
            double latest = 0.0, total = 0.0, own = 0.0;
            for (int booster = 0; booster < n_boosters; ++booster) {
                const int64 stump = int64(round) * n_boosters + booster, feature = features[stump];
#if SPARSE
                const int bin = sparse_bin(cells, row_starts[row], row_starts[row + 1],
                                           offsets[feature], offsets[feature + 1], zero_bins[feature]);
#else
                const int bin = by_row[row * row_bytes + feature];
#endif
                latest = log_odds[booster * n_rows + row] + steps[stump * MAX_BINS + bin];
                log_odds[booster * n_rows + row] = latest;
                if (n_boosters > 1) {
                    const double sigmoid = at_log_odds(sigmoid_table, latest);
                    total += sigmoid;
                    if (booster == codes[row]) own = sigmoid;
                }
            }
            const double loss = n_boosters > 1
                                    ? logarithm(log_table, total / own)
                                    : at_log_odds(log_loss_table, codes[row] == 1 ? latest : -latest);
            weighted_loss = int64(loss * weights[row]);
        }
        for (int distance = WARP / 2; distance > 0; distance /= 2)
            weighted_loss += __shfl_down_sync(ALL_LANES, weighted_loss, distance);
        if (threadIdx.x % WARP == 0) atomicAdd(&sums[round], uint64(weighted_loss));
    }
}
