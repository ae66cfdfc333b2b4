// The cost of every candidate split: a block per feature and booster, and a thread per bin.

#include "plan.cuh"

constexpr int64 EXPONENTIAL = 1;  // is_exponential() in backends/adaboost.py
constexpr int WARPS = MAX_BINS / WARP;

// Integer weights of both labels.
struct Sums {
    int64 negative, positive;

    __device__ Sums operator+(Sums other) const {
        return {negative + other.negative, positive + other.positive};
    }
    __device__ Sums operator-(Sums other) const {
        return {negative - other.negative, positive - other.positive};
    }
};

struct Cheapest {
    double cost;
    int64 index;

    __device__ void consider(Cheapest other) {
        if (other.cost < cost || (other.cost == cost && other.index < index)) *this = other;
    }
};

// What the host reads of a booster besides the costs. REPORT in backends/adaboost.py mirrors it.
struct Report {
    int64 leader;  // the cheapest feature
    int64 histogram[2][MAX_BINS];
    double costs[2 * MAX_BINS];
};

__device__ inline double infinity() { return __longlong_as_double(0x7ff0000000000000); }

__device__ inline double branch_cost(Sums sums, const double* scales, int64 criterion) {
    const double negative = double(sums.negative) * scales[0];
    const double positive = double(sums.positive) * scales[1];
    return criterion == EXPONENTIAL ? sqrt(negative * positive) : fmin(negative, positive);
}

// Has the sign of the change in label 1's share of the weight, from the left branch to the right.
__device__ inline double rise(Sums left, Sums right, const double* scales, double smoothing) {
    const auto weight = [&](int64 sum, int label) { return double(sum) * scales[label] + smoothing; };
    return weight(right.positive, 1) * weight(left.negative, 0) -
           weight(left.positive, 1) * weight(right.negative, 0);
}

// The sum over this thread and those before it; `total` gets the sum over the block.
__device__ inline Sums running_sum(Sums sums, Sums& total) {
    __shared__ Sums of_warp[WARPS];
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    for (int distance = 1; distance < WARP; distance *= 2) {
        const Sums before = {__shfl_up_sync(ALL_LANES, sums.negative, distance),
                             __shfl_up_sync(ALL_LANES, sums.positive, distance)};
        if (lane >= distance) sums = sums + before;
    }
    if (lane == WARP - 1) of_warp[warp] = sums;
    __syncthreads();
    total = {};
    for (int other = 0; other < int(blockDim.x) / WARP; ++other) {
        if (other == warp) sums = sums + total;
        total = total + of_warp[other];
    }
    return sums;
}

__device__ inline Cheapest cheapest_in_block(Cheapest mine) {
    __shared__ Cheapest of_warp[WARPS];
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        mine.consider({__shfl_xor_sync(ALL_LANES, mine.cost, distance),
                       __shfl_xor_sync(ALL_LANES, mine.index, distance)});
    if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = mine;
    __syncthreads();
    for (int other = 0; other < int(blockDim.x) / WARP; ++other) mine.consider(of_warp[other]);
    return mine;
}

// Copies one booster's feature costs, and its cheapest feature in full, to the host.
// Other blocks wrote them during this launch, so the loads bypass this block's cache.
__device__ inline void report_to_host(const double* feature_costs, const double* costs,
                                      const int64* histogram, const int64* offsets,
                                      double* __restrict__ host_costs, Report& report) {
    const int n_features = gridDim.x;
    Cheapest leader = {infinity(), 0};
#pragma unroll 4
    for (int feature = threadIdx.x; feature < n_features; feature += blockDim.x) {
        const double cost = __ldcg(&feature_costs[feature]);
        host_costs[feature] = cost;
        leader.consider({cost, feature});
    }
    leader = cheapest_in_block(leader);
    const int64 offset = offsets[leader.index], n_bins = offsets[leader.index + 1] - offset;
    const int bin = threadIdx.x;
    if (bin == 0) report.leader = leader.index;
    if (bin >= n_bins) return;
    for (int half = 0; half < 2; ++half) {
        const int64* sums = histogram + half * (offsets[n_features] + 1) + offset;
        report.histogram[half][bin] = __ldcg(&sums[bin]);
        report.costs[half * n_bins + bin] = __ldcg(&costs[2 * offset + half * n_bins + bin]);
    }
}

// Grid: (features, boosters). Block: whole warps, enough for the feature with the most bins.
// `zero_bins` is null for a dense table; for a sparse one, those bins are brought up to date.
// Writes costs[booster][bin][side] and feature_costs[booster][feature]. A booster's last block to
// finish then fills host_costs and reports, which are pinned host memory: that is the read-back.
extern "C" __global__ void __launch_bounds__(MAX_BINS, 1)
scan(const Plan* __restrict__ plans, int64* histograms, const int64* __restrict__ offsets,
     const byte* __restrict__ zero_bins, const bool* __restrict__ nominal,
     const bool* __restrict__ allowed, const int64* __restrict__ directions, double smoothing,
     int64 criterion, double* costs, double* feature_costs, uint32* finished, double* host_costs,
     Report* reports) {
    __shared__ double branch_costs[MAX_BINS];
    __shared__ bool is_last;
    const int64 feature = blockIdx.x, n_features = gridDim.x, booster = blockIdx.y;
    const int64 all_bins = offsets[n_features], offset = offsets[feature];
    const int bin = threadIdx.x, n_bins = offsets[feature + 1] - offset;
    int64* negatives = histograms + 2 * booster * (all_bins + 1);
    int64* positives = negatives + all_bins + 1;
    const double* scales = plans[booster].scales;
    costs += 2 * booster * all_bins;
    feature_costs += booster * n_features;

    const auto sums_at = [&](int64 cell) -> Sums { return {negatives[cell], positives[cell]}; };
    const bool inside = bin < n_bins;
    const double direction = directions && inside ? double(directions[offset + bin]) : 0.0;
    const auto split_cost = [&](Sums left, Sums total) {
        if (direction * rise(left, total - left, scales, smoothing) < 0.0) return infinity();
        return branch_cost(left, scales, criterion) + branch_cost(total - left, scales, criterion);
    };
    Sums mine = inside ? sums_at(offset + bin) : Sums{};
    const Sums missing = sums_at(offset + n_bins - 1);
    const bool allows[2] = {inside && allowed[2 * (offset + bin)], inside && allowed[2 * (offset + bin) + 1]};
    const bool is_nominal = nominal[feature];
    double cost[2] = {infinity(), infinity()};

    Sums total;
    Sums below = running_sum(mine, total);
    if (zero_bins) {  // Whatever the bins lack of the total belongs to rows with no entry.
        const Sums absent = sums_at(all_bins) - total;
        total = total + absent;
        if (bin >= zero_bins[feature]) below = below + absent;
        if (bin == zero_bins[feature]) {
            mine = mine + absent;
            negatives[offset + bin] = mine.negative, positives[offset + bin] = mine.positive;
        }
    }
    if (is_nominal) {  // `total` becomes that of the categories that share a branch.
        branch_costs[bin] = allows[0] ? branch_cost(mine, scales, criterion) : 0.0;
        __syncthreads();  // Every thread has finished with the first running sum.
        running_sum(allows[0] ? Sums{} : mine, total);
    }
    if (!is_nominal) {
        if (allows[0]) cost[0] = split_cost(below, total);
        if (allows[1]) cost[1] = split_cost(below + missing, total);
    } else if (__syncthreads_or(allows[0]) && bin == 0) {
        // One thread adds the branches in order, because every backend must round alike.
        double sum = 0.0;
        for (int b = 0; b < n_bins; ++b) sum += branch_costs[b];
        cost[0] = sum + branch_cost(total, scales, criterion);
    }
    if (inside) costs[2 * (offset + bin)] = cost[0], costs[2 * (offset + bin) + 1] = cost[1];

    __threadfence();
    const Cheapest best = cheapest_in_block({fmin(cost[0], cost[1]), 0});
    if (bin == 0) {
        feature_costs[feature] = best.cost;
        __threadfence();
        is_last = atomicInc(&finished[booster], n_features - 1) == n_features - 1;  // wraps to 0
        __threadfence();
    }
    __syncthreads();
    if (is_last)
        report_to_host(feature_costs, costs, negatives, offsets, host_costs + booster * n_features,
                       reports[booster]);
}
