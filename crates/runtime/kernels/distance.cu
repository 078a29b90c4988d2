// Distances between vectors. A team measures one row. `right_stride` is 0 for a constant, else the width.
#include "common.cuh"

// In the order of `Metric`.
enum Metric : u32 { L2, COSINE, INNER_PRODUCT };

template <class Sum>
struct Sums {
    // Of squared differences for L2, else of products.
    Sum main;
    // The squared norms, for a cosine.
    Sum left, right;
};

template <class Sum, class Value>
__device__ __forceinline__ Sums<Sum> add_up(
    const Team& team, u32 metric, const Value* __restrict__ left, const Value* __restrict__ right, u32 width) {
    Sums<Sum> sums = {0, 0, 0};
    for (u32 k = team.lane; k < width; k += team.lanes) {
        const Sum a = left[k], b = right[k];
        // Fused by hand, so that equal sums round alike whatever a compiler would choose.
        sums.main = fma(metric == L2 ? a - b : a, metric == L2 ? a - b : b, sums.main);
        if (metric == COSINE) {
            sums.left = fma(a, a, sums.left);
            sums.right = fma(b, b, sums.right);
        }
    }
    sums.main = team.sum(sums.main);
    if (metric == COSINE) {
        sums.left = team.sum(sums.left);
        sums.right = team.sum(sums.right);
    }
    return sums;
}

// `defined` is written only for a cosine. Every NaN becomes the positive quiet one.
__device__ __forceinline__ void store_distance(u32 metric, Sums<double> sums, u32 row, u64* output, u8* defined) {
    double distance = metric == L2 ? sqrt(sums.main) : sums.main;
    if (metric == COSINE) {
        defined[row] = sums.left != 0.0 && sums.right != 0.0;
        // One root of the product makes a vector's distance to itself exactly 0.
        const double product = sums.left * sums.right;
        const bool is_normal = product >= 0x1p-1022 && product <= 0x1.fffffffffffffp1023;
        distance = 1.0 - sums.main / (is_normal ? sqrt(product) : sqrt(sums.left) * sqrt(sums.right));
        distance = distance < 0.0 ? 0.0 : distance > 2.0 ? 2.0 : distance;
    }
    output[row] = distance != distance ? 0x7ff8000000000000 : __double_as_longlong(distance);
}

__device__ __forceinline__ bool is_trusted(float sum, float smallest) {
    return fabsf(sum) >= smallest && fabsf(sum) < __uint_as_float(0x7f800000);
}

// Sums in f32, and again in f64 if a sum overflowed or is below `smallest_trusted`.
extern "C" __global__ void distance_f32(
    const u32* selection, const u32* count, u32 capacity, u32 lanes, u32 metric, const float* left,
    const float* right, u32 right_stride, u32 width, float smallest_trusted, u64* output, u8* defined) {
    const Team team(lanes);
    if (team.position >= selected_count(count, capacity)) return;
    const u32 row = row_at(selection, team.position);
    left += row * width;
    right += row * right_stride;
    const Sums<float> quick = add_up<float>(team, metric, left, right, width);
    // Beside trusted norms, what a product lost to underflow cannot change a cosine.
    const bool trusted = metric != COSINE ? is_trusted(quick.main, smallest_trusted)
                                          : is_trusted(quick.main, 0.0f) && is_trusted(quick.left, smallest_trusted) &&
                                                is_trusted(quick.right, smallest_trusted);
    Sums<double> sums = {quick.main, quick.left, quick.right};
    if (!trusted) sums = add_up<double>(team, metric, left, right, width);
    if (team.lane == 0) store_distance(metric, sums, row, output, defined);
}

extern "C" __global__ void distance_f64(
    const u32* selection, const u32* count, u32 capacity, u32 lanes, u32 metric, const double* left,
    const double* right, u32 right_stride, u32 width, u64* output, u8* defined) {
    const Team team(lanes);
    if (team.position >= selected_count(count, capacity)) return;
    const u32 row = row_at(selection, team.position);
    const Sums<double> sums = add_up<double>(team, metric, left + row * width, right + row * right_stride, width);
    if (team.lane == 0) store_distance(metric, sums, row, output, defined);
}
