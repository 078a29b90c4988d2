// The screen of a join on a distance. cpu/screen/form.rs explains the forms and proves the bounds.
//
// A pair's score is the product of the two forms, less the row's offset. `products` has a row for each of the rows, and a
// column for each query.
#include "element.cuh"

constexpr double TINY = 1e-30, HUGE_SQUARE = 1e36;

// A score is within the row's `error`, plus the query's, of a number that ranks the query's pairs as their distances do.
struct RowTerms {
    float offset, error;
};

__device__ __forceinline__ float infinity() { return __uint_as_float(0x7f800000); }

// A team writes the form and the terms of one row, as `Forms` does on the CPU.
extern "C" __global__ void write_forms(
    u32 rows, u32 lanes, const void* vectors, u32 element, const u8* present, u32 width, u32 metric, const double* centre,
    float sign, float slack, u32 wants_undefined, float* forms, RowTerms* terms) {
    const Team team(lanes);
    const u32 row = team.position;
    if (row >= rows) return;
    double scale = 1, share = metric == Metric::L2;
    const auto shifted = [&](u32 k) { return load_float(vectors, element, row * width + k) * scale - centre[k] * share; };
    const auto squared_length = [&] {
        double sum = 0;
        for (u32 k = team.lane; k < width; k += lanes) sum += shifted(k) * shifted(k);
        return team.sum(sum);
    };

    double squared = squared_length();
    bool is_undefined = is_absent(present, row) || squared != squared, is_bounded = squared < HUGE_SQUARE && slack <= 0.1f;
    if (metric == Metric::COSINE && squared == 0) {
        u32 others = 0;
        for (u32 k = team.lane; k < width; k += lanes) others += shifted(k) != 0;
        is_undefined |= team.sum(others) == 0;
    }
    if (metric == Metric::COSINE && (is_bounded &= squared >= TINY)) {
        scale = 1 / sqrt(squared), share = 1;
        squared = squared_length();
    }

    const bool has_form = is_bounded && !is_undefined;
    for (u32 k = team.lane; k < width; k += lanes) forms[row * width + k] = has_form ? shifted(k) : 0;
    if (team.lane > 0) return;
    if (!has_form) {
        terms[row] = is_undefined && !wants_undefined ? RowTerms{infinity(), 0} : RowTerms{-infinity(), infinity()};
    } else if (metric == Metric::INNER_PRODUCT) {
        terms[row] = {(float)(-slack * sqrt(squared)), (float)(3.0 * slack * sqrt(squared))};
    } else {
        terms[row] = {(float)(((double)sign - slack) * squared / 2), (float)(3.0 * slack * squared)};
    }
}

// The rows are dealt in turn to `groups` groups. A thread finds the best score that one group is sure to have for one query.
extern "C" __global__ void best_of_groups(
    u32 rows, u32 queries, const float* products, const RowTerms* terms, u32 groups, float* bests) {
    const u32 group = thread_index() / queries, query = thread_index() % queries;
    if (group >= groups) return;
    float best = -infinity();
    // A row with no form gives NaN, which `fmaxf` ignores.
    for (u32 row = group; row < rows; row += groups) {
        best = fmaxf(best, products[row * queries + query] - terms[row].offset - terms[row].error);
    }
    bests[query * groups + group] = best;
}

// A warp finds the `k`-th largest of one query's `bests`, a bit at a time. At least `k` rows are that good, so no row that is
// sure to be below the query's floor is among its nearest.
extern "C" __global__ void find_floors(
    u32 queries, u32 groups, const u32* bests, u32 k, const float* query_errors, float* floors) {
    constexpr u32 TOP = 1u << 31;
    const Team team(WARP);
    const u32 query = team.position;
    if (query >= queries) return;
    u32 key = 0;
    for (u32 bit = TOP; bit > 0; bit /= 2) {
        u32 reaching = 0;
        for (u32 group = team.lane; group < groups; group += WARP) {
            reaching += (u32)total_order(bests[query * groups + group], TOP) >= (key | bit);
        }
        if (team.sum(reaching) >= k) key |= bit;
    }
    if (team.lane == 0) floors[query] = __uint_as_float(key & TOP ? key ^ TOP : ~key) - 2 * query_errors[query];
}

// Appends, in no order, the number of each pair that reaches its query's threshold, and its floor unless `floors` is null.
extern "C" __global__ void list_survivors(
    u32 rows, u32 queries, const float* products, const RowTerms* terms, const float* thresholds, const float* floors,
    u32* survivors, u32* count) {
    const u32 pair = thread_index(), row = pair / queries, query = pair % queries;
    if (row >= rows) return;
    const float score = products[pair] - terms[row].offset;
    if (score >= thresholds[query] && (!floors || score + terms[row].error >= floors[query])) {
        survivors[atomicAdd(count, 1u)] = pair;
    }
}
