// What the host tells the kernels. Both structs mirror backends/adaboost.py.

using int64 = long long;
using uint64 = unsigned long long;
using uint32 = unsigned int;
using byte = unsigned char;

constexpr int MAX_BINS = 256;
constexpr int WARP = 32;
constexpr uint32 ALL_LANES = 0xffffffffu;

constexpr int64 IDLE = -1;
constexpr int64 FILL = -2;

struct Plan {
    double factors[2][MAX_BINS];
    double scales[2];
    int64 feature;  // or IDLE, or FILL
};

struct Span {
    int64 start, first, last, stop;  // rows from first to last have label 1
    int64 weight_shift;              // a row's weight is weights[row + weight_shift]
};

struct Reweighted {
    double weight;
    int64 change;  // of the weight rounded up, which is what the histogram holds
};

__device__ inline Reweighted reweighted(double weight, double factor, bool fill) {
    const double after = fmax(weight * factor, 0x1p-1000);  // LIGHTEST_WEIGHT
    return {after, __double2ll_ru(after) - (fill ? 0 : __double2ll_ru(weight))};
}
