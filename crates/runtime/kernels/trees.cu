// Walks a forest, with a thread for each row. lowered/script/forest.rs describes the layout.
//
// A thread first turns each feature into a code of 32 bits that is ordered as the feature is. The nodes compare codes,
// so they choose the same leaves as the CPU, whether the model tests f32 or f64.
#include "script.cuh"

// The codes that fit in a block's shared memory.
constexpr u32 SHARED_CODES = 8192;
// A thread walks this many trees at once, so that it waits for their nodes together.
constexpr u32 ABREAST = 4;

// Above every other code.
constexpr u32 MISSING = ~0u;
constexpr u32 EVERY_OUTPUT = ~0u;
enum Origin : u32 { OPERAND, SOURCE, SOURCE_AS_F32 };
enum NodeFlag : u32 { MISSING_GOES_LEFT = 1, IS_SET = 2 };
constexpr u32 FLAG_BITS = 2;

// A feature that some split tests. In a forest of f64, its thresholds are the `bound_count` words from `bounds` on.
struct Feature {
    u32 origin, index, bounds, bound_count;
};

struct Tree {
    u32 nodes, output;
};

struct Forest {
    const Feature* features;
    const Tree* trees;
    u32 feature_count, feature_bits, tree_count, outputs, single, aggregate;
};

// The keys are those of ir/forest/key.rs. The code of an f32 is its key, and that of an f64 is its place among the thresholds.
__device__ __forceinline__ u32 code_of(double number, bool single, const u64* bounds, u32 bound_count) {
    if (number != number) return MISSING;
    if (single) return total_order((float)number == 0 ? 0 : __float_as_uint((float)number), 1u << 31);
    return lower_bound(bounds, bound_count, 1, total_order(number == 0 ? 0 : as_bits(number), SIGN) ^ SIGN);
}

__device__ __forceinline__ bool goes_left(u32 code, u32 bound, u32 fields, const u64* words) {
    if (code == MISSING) return fields & MISSING_GOES_LEFT;
    if (!(fields & IS_SET)) return code <= bound;
    const u64* set = words + bound;
    const u32 place = lower_bound(set + 1, *set, 1, code);
    return place < *set && set[1 + place] == code;
}

__device__ __forceinline__ double combine(u32 aggregate, double a, double b) {
    return aggregate == Aggregate::MIN ? fmin(a, b) : aggregate == Aggregate::MAX ? fmax(a, b) : a + b;
}

// Combines the row's leaves in the order of the trees, into the registers from `first` on. The thread has the words of
// `codes` that are `stride` apart to itself.
__device__ __forceinline__ void walk(
    const Machine& machine, u32 row, const Source* sources, const Forest& forest, u32 first, u32* codes, u32 stride) {
    const u64* words = machine.words;
    for (u32 number = 0; number < forest.feature_count; number++) {
        const Feature feature = forest.features[number];
        const u64 value = feature.origin == OPERAND
                              ? machine.read(feature.index)
                              : load(sources[feature.index], row, false, feature.origin == SOURCE_AS_F32);
        codes[number * stride] = code_of(as_float(value), forest.single, words + feature.bounds, feature.bound_count);
    }

    // A single score stays out of memory until the end.
    double score = forest.aggregate >= Aggregate::MIN ? as_float(0x7ff8000000000000) : 0.0;
    for (u32 output = 0; output < forest.outputs; output++) machine.at(first + output) = as_bits(score);
    const u32 feature_mask = (1u << forest.feature_bits) - 1;
    for (u32 start = 0; start < forest.tree_count; start += ABREAST) {
        Tree trees[ABREAST];
        u64 nodes[ABREAST];
#pragma unroll
        for (u32 lane = 0; lane < ABREAST; lane++) {
            trees[lane] = forest.trees[min(start + lane, forest.tree_count - 1)];
            nodes[lane] = words[trees[lane].nodes];
        }
        for (bool has_moved = true; has_moved;) {
            has_moved = false;
#pragma unroll
            for (u32 lane = 0; lane < ABREAST; lane++) {
                const u32 bound = nodes[lane], fields = nodes[lane] >> 32;
                const u32 split = fields >> FLAG_BITS >> forest.feature_bits;
                if (split == 0) continue;
                const u32 code = codes[(fields >> FLAG_BITS & feature_mask) * stride];
                nodes[lane] = words[trees[lane].nodes + 2 * split - goes_left(code, bound, fields, words)];
                has_moved = true;
            }
        }
#pragma unroll
        for (u32 lane = 0; lane < ABREAST; lane++) {
            if (start + lane >= forest.tree_count) break;
            const u64* leaf = words + (u32)nodes[lane];
            if (forest.outputs == 1) {
                score = combine(forest.aggregate, score, as_float(*leaf));
                continue;
            }
            const bool has_all = trees[lane].output == EVERY_OUTPUT;
            for (u32 value = 0; value < (has_all ? forest.outputs : 1); value++) {
                u64& total = machine.at(first + (has_all ? value : trees[lane].output));
                total = as_bits(combine(forest.aggregate, as_float(total), as_float(leaf[value])));
            }
        }
    }
    if (forest.outputs == 1) machine.at(first) = as_bits(score);
}

// For a block whose threads have at most SHARED_CODES codes together.
extern "C" __global__ void walk_trees(
    const u32* selection, const u32* count, u32 capacity, const u64* words, u64* registers, const Source* sources,
    const Feature* features, u32 feature_count, u32 feature_bits, const Tree* trees, u32 tree_count, u32 outputs,
    u32 single, u32 aggregate, u32 first, u32*) {
    __shared__ u32 codes[SHARED_CODES];
    const Machine machine = {words, registers, capacity, thread_index()};
    if (machine.position >= selected_count(count, capacity)) return;
    const Forest forest = {features, trees, feature_count, feature_bits, tree_count, outputs, single, aggregate};
    walk(machine, row_at(selection, machine.position), sources, forest, first, codes + threadIdx.x, blockDim.x);
}

// For more features. `codes` has room for those of every position.
extern "C" __global__ void walk_wide_trees(
    const u32* selection, const u32* count, u32 capacity, const u64* words, u64* registers, const Source* sources,
    const Feature* features, u32 feature_count, u32 feature_bits, const Tree* trees, u32 tree_count, u32 outputs,
    u32 single, u32 aggregate, u32 first, u32* codes) {
    const Machine machine = {words, registers, capacity, thread_index()};
    if (machine.position >= selected_count(count, capacity)) return;
    const Forest forest = {features, trees, feature_count, feature_bits, tree_count, outputs, single, aggregate};
    walk(machine, row_at(selection, machine.position), sources, forest, first, codes + machine.position, capacity);
}
