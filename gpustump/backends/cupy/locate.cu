// Binning and prediction, which both find each cell's place among its feature's edges.
//
// VALUE_BITS  32 or 64: the width of the table's floats
// GROUP       boosters that one thread scores at a time; 1 only if the model has just one
//
// Floats are compared as integers. That keeps float64 arithmetic, which is slow on workstation
// cards, out of the per-cell loop, and keeps float32 subnormals, which CuPy's -ftz would flush.

#include "plan.cuh"

#if VALUE_BITS == 32
using Bits = int;
constexpr Bits MAGNITUDE = 0x7fffffff, INFINITE = 0x7f800000;
#else
using Bits = int64;
constexpr Bits MAGNITUDE = 0x7fffffffffffffff, INFINITE = 0x7ff0000000000000;
#endif

constexpr int ROWS = 128;  // per block, one to a thread
constexpr int WIDTH = 32;  // features per tile

using Tile = Bits[ROWS][WIDTH + 1];  // The spare column spreads a feature over all banks.

// The number of edges below the value, or the last bin if it is NaN. Edges are sort keys.
__device__ inline int locate(Bits value, const Bits* __restrict__ edges, int n_edges) {
    const Bits magnitude = value & MAGNITUDE;
    const Bits key = value < 0 ? -magnitude : magnitude;
    int low = 0, high = n_edges;
    while (low < high) {
        const int middle = (low + high) / 2;
        if (edges[middle] < key) low = middle + 1;
        else high = middle;
    }
    return magnitude > INFINITE ? n_edges + 1 : low;
}

// Copies this block's rows of `width` columns into the tile, reading along the shorter stride.
__device__ inline void load_tile(Tile& tile, const Bits* __restrict__ table, int64 n_rows,
                                 int64 row_stride, int64 column_stride,
                                 const int64* __restrict__ columns, int width) {
    const int64 first_row = int64(blockIdx.x) * ROWS;
    const int height = min(int64(ROWS), n_rows - first_row);
    const Bits* corner = table + first_row * row_stride;
    __syncthreads();
    if (column_stride < row_stride) {
        const int feature = threadIdx.x % WIDTH;
        if (feature < width) {
            const Bits* column = corner + columns[feature] * column_stride;
#pragma unroll 8
            for (int row = threadIdx.x / WIDTH; row < height; row += ROWS / WIDTH)
                tile[row][feature] = column[row * row_stride];
        }
    } else if (int(threadIdx.x) < height) {
        const Bits* row = corner + threadIdx.x * row_stride;
#pragma unroll 8
        for (int feature = 0; feature < width; ++feature)
            tile[threadIdx.x][feature] = row[columns[feature] * column_stride];
    }
    __syncthreads();
}

// Writes bins[row][feature], in rows padded with zeros to a whole number of tiles.
extern "C" __global__ void __launch_bounds__(ROWS)
bin_rows(const Bits* __restrict__ table, int64 n_rows, int64 row_stride, int64 column_stride,
         const int64* __restrict__ columns, int64 n_features, const Bits* __restrict__ edges,
         const int64* __restrict__ starts, uint4* __restrict__ bins) {
    __shared__ Tile tile;
    const int64 row = int64(blockIdx.x) * ROWS + threadIdx.x;
    const int64 n_tiles = (n_features + WIDTH - 1) / WIDTH;
    for (int64 t = blockIdx.y; t < n_tiles; t += gridDim.y) {
        const int64 first = t * WIDTH;
        const int width = min(int64(WIDTH), n_features - first);
        load_tile(tile, table, n_rows, row_stride, column_stride, columns + first, width);
        if (row >= n_rows) continue;
        uint32 words[WIDTH / 4] = {};
#pragma unroll
        for (int f = 0; f < WIDTH; ++f) {
            if (f >= width) continue;
            const int64 start = starts[first + f];
            const uint32 bin = locate(tile[threadIdx.x][f], edges + start, starts[first + f + 1] - start);
            words[f / 4] |= bin << (8 * (f % 4));
        }
        uint4* out = bins + (row * n_tiles + t) * 2;
        out[0] = {words[0], words[1], words[2], words[3]};
        out[1] = {words[4], words[5], words[6], words[7]};
    }
}

// Writes the bin of each stored entry of a sparse table. A thread takes one entry.
extern "C" __global__ void __launch_bounds__(ROWS)
bin_entries(const Bits* __restrict__ values, const int* __restrict__ features, int64 n_entries,
            const Bits* __restrict__ edges, const int64* __restrict__ starts,
            byte* __restrict__ bins) {
    const int64 entry = int64(blockIdx.x) * ROWS + threadIdx.x;
    if (entry >= n_entries) return;
    const int64 start = starts[features[entry]], stop = starts[features[entry] + 1];
    bins[entry] = locate(values[entry], edges + start, stop - start);
}

// Writes scores[row][booster], adding the features in order, and flags features that held a NaN.
extern "C" __global__ void __launch_bounds__(ROWS)
score_rows(const Bits* __restrict__ table, int64 n_rows, int64 row_stride, int64 column_stride,
           const int64* __restrict__ columns, int64 n_features, const Bits* __restrict__ edges,
           const int64* __restrict__ starts, const double* __restrict__ values,
           const double* __restrict__ intercept, int64 n_boosters, byte* __restrict__ saw_missing,
           double* __restrict__ scores) {
    __shared__ Tile tile;
    const int64 row = int64(blockIdx.x) * ROWS + threadIdx.x;
    const int first_booster = blockIdx.y * GROUP;
    const int n_mine = GROUP == 1 ? 1 : min(int64(GROUP), n_boosters - first_booster);
    if (GROUP == 1) n_boosters = 1;  // It already is, and now the compiler knows.
    double sums[GROUP];
#pragma unroll
    for (int b = 0; b < GROUP; ++b) sums[b] = b < n_mine ? intercept[first_booster + b] : 0.0;

    for (int64 first = 0; first < n_features; first += WIDTH) {
        const int width = min(int64(WIDTH), n_features - first);
        load_tile(tile, table, n_rows, row_stride, column_stride, columns + first, width);
        if (row >= n_rows) continue;
        uint32 stop = starts[first];
        for (int f = 0; f < width; ++f) {
            const uint32 feature = first + f, start = stop;
            stop = starts[feature + 1];
            const int n_edges = stop - start;
            const int bin = locate(tile[threadIdx.x][f], edges + start, n_edges);
            if (bin > n_edges && !saw_missing[feature]) saw_missing[feature] = 1;
            const double* step = values + (start + 2 * feature + bin) * n_boosters + first_booster;
#pragma unroll
            for (int b = 0; b < GROUP; ++b)
                if (b < n_mine) sums[b] += step[b];
        }
    }
    if (row >= n_rows) return;
#pragma unroll
    for (int b = 0; b < GROUP; ++b)
        if (b < n_mine) scores[row * n_boosters + first_booster + b] = sums[b];
}

// Writes parts[row][features[i]][booster] for each used feature i, and flags those that held a NaN.
// A warp's lanes take neighbouring cells of the result.
extern "C" __global__ void __launch_bounds__(ROWS)
contribute_rows(const Bits* __restrict__ table, int64 n_rows, int64 row_stride, int64 column_stride,
                const int64* __restrict__ columns, int64 n_features, const Bits* __restrict__ edges,
                const int64* __restrict__ starts, const double* __restrict__ values,
                const int64* __restrict__ features, int64 n_boosters, byte* __restrict__ saw_missing,
                double* __restrict__ parts, int64 parts_per_row) {
    __shared__ Tile tile;
    const int64 first_row = int64(blockIdx.x) * ROWS;
    const int height = min(int64(ROWS), n_rows - first_row);
    for (int64 first = 0; first < n_features; first += WIDTH) {
        const int width = min(int64(WIDTH), n_features - first);
        load_tile(tile, table, n_rows, row_stride, column_stride, columns + first, width);
        for (int cell = threadIdx.x % WARP; cell < width * n_boosters; cell += WARP) {
            const int f = cell / int(n_boosters), booster = cell % int(n_boosters);
            const int64 feature = first + f, start = starts[feature];
            const int n_edges = starts[feature + 1] - start;
            const double* steps = values + (start + 2 * feature) * n_boosters + booster;
            double* out = parts + first_row * parts_per_row + features[feature] * n_boosters + booster;
            for (int row = threadIdx.x / WARP; row < height; row += ROWS / WARP) {
                const int bin = locate(tile[row][f], edges + start, n_edges);
                if (bin > n_edges && !saw_missing[feature]) saw_missing[feature] = 1;
                out[row * parts_per_row] = steps[bin * n_boosters];
            }
        }
    }
}

// Adds each pair's score, in order, to out[row][slots[pair]][output], and flags axes that held a NaN.
// `columns` and `starts` list both axes of each pair in turn. A thread takes one row.
extern "C" __global__ void __launch_bounds__(ROWS)
add_pairs(const Bits* __restrict__ table, int64 n_rows, int64 row_stride, int64 column_stride,
          const int64* __restrict__ columns, int64 n_axes, const Bits* __restrict__ edges,
          const int64* __restrict__ starts, const double* __restrict__ values,
          const int64* __restrict__ slots, int64 n_outputs, byte* __restrict__ saw_missing,
          double* __restrict__ out, int64 out_per_row) {
    const int64 row = int64(blockIdx.x) * ROWS + threadIdx.x;
    if (row >= n_rows) return;
    for (int64 pair = 0; 2 * pair < n_axes; ++pair) {
        int cell = 0, n_cells = 1;
#pragma unroll 1
        for (int64 axis = 2 * pair; axis < 2 * pair + 2; ++axis) {
            const int n_edges = starts[axis + 1] - starts[axis];
            const Bits value = table[row * row_stride + columns[axis] * column_stride];
            const int bin = locate(value, edges + starts[axis], n_edges);
            if (bin > n_edges && !saw_missing[axis]) saw_missing[axis] = 1;
            cell = cell * (n_edges + 2) + bin;
            n_cells *= n_edges + 2;
        }
        double* own = out + row * out_per_row + slots[pair] * n_outputs;
        for (int64 output = 0; output < n_outputs; ++output)
            own[output] += values[cell * n_outputs + output];
        values += n_cells * n_outputs;
    }
}
