// Narrows the selection. A filter or a top-k gives each position a mark; `count_marks` and `compact` then
// list the rows that stay, in their order.
#include "element.cuh"
#include "scan.cuh"

// One side of a test: the address of a column's values or, where `element` is CONSTANT, a comparison key.
struct Term {
    u64 source, element;
    const u8* present;
};
constexpr u64 CONSTANT = 255;

enum Outcome : u32 { LESS = 1, EQUAL = 2, GREATER = 4, ABSENT = 8 };

// One instruction of a filter: compare, then go to `pass` if the outcome is among `outcomes`, else to `fail`.
struct Test {
    Term left, right;
    u64 outcomes, pass, fail;
};

// Where a program ends. The tests are numbered from FIRST_TEST.
enum Target : u32 { REJECT, ACCEPT, FIRST_TEST };

// An integer that compares as the value does among those of its family.
__device__ __forceinline__ u64 comparison_key(const Term& term, u32 row) {
    const u32 element = term.element;
    if (element == CONSTANT) return term.source;
    u64 bits = load_bits((const void*)term.source, element, row);
    if (element <= I64) return extend_sign(bits, element) ^ SIGN;
    if (element <= U64) return bits;
    if (element == F32) bits = widen_bits(bits);
    return total_order(bits == SIGN ? 0 : bits, SIGN);
}

extern "C" __global__ void filter(
    const u32* selection, const u32* count, u32 capacity, const Test* tests, u32 entry, u8* marks) {
    const u32 position = thread_index();
    if (position >= selected_count(count, capacity)) return;
    const u32 row = row_at(selection, position);
    u32 target = entry;
    while (target >= FIRST_TEST) {
        const Test& test = tests[target - FIRST_TEST];
        u32 outcome = ABSENT;
        if (!is_absent(test.left.present, row) && !is_absent(test.right.present, row)) {
            const u64 left = comparison_key(test.left, row), right = comparison_key(test.right, row);
            outcome = left < right ? LESS : left == right ? EQUAL : GREATER;
        }
        target = test.outcomes & outcome ? test.pass : test.fail;
    }
    marks[position] = target == ACCEPT ? KEPT : DROPPED;
}

// A sort key's digits are the bytes 0 to 7 of the value and, above them, whether there is a value.
constexpr u32 PRESENCE = 8;
constexpr u32 NO_DIGIT = 255;
constexpr u32 RADIX = THREADS;

__device__ __forceinline__ u32 sort_digit(
    const void* values, u32 element, const u8* present, u32 descending, u32 absent_first, u32 row, u32 digit) {
    const bool absent = is_absent(present, row);
    if (digit == PRESENCE) return absent != (absent_first != 0);
    if (absent) return 0;
    const u64 bits = load_bits(values, element, row), sign = 1ull << (8 * element_bytes(element) - 1);
    const u64 key = element <= I64 ? bits ^ sign : element <= U64 ? bits : total_order(bits, sign);
    return (descending ? ~key : key) >> 8 * digit & 255;
}

// What is known before a digit is settled. The host zeroes it, and sets `wanted` in the first.
struct Round {
    // How many of the tied rows have each value of the digit.
    u32 histogram[RADIX];
    // How many of the tied rows are to be kept.
    u64 wanted;
};

// One pass of a radix select, from the most significant digit down. It settles the digit `settling`, which
// the pass before counted into `last`, and counts the digit `counting` of the rows still tied into `next`.
// The first pass settles NO_DIGIT, and the last counts NO_DIGIT.
extern "C" __global__ void top_k_pass(
    const u32* selection, const u32* count, u32 capacity, const void* values, u32 element, const u8* present,
    u32 descending, u32 absent_first, u32 settling, const Round* last, u32 counting, Round* next, u8* marks) {
    __shared__ u32 histogram[RADIX];
    // The digit of the last row wanted, or RADIX if there are too few rows. Each block finds it for itself.
    __shared__ u32 boundary;
    const u32 bin = threadIdx.x;
    histogram[bin] = 0;
    if (bin == 0) boundary = RADIX;
    if (settling != NO_DIGIT) {
        u64 total;
        const u64 here = last->histogram[bin], before = sum_before(here, total);
        if (before < last->wanted && last->wanted <= before + here) {
            boundary = bin;
            if (blockIdx.x == 0) next->wanted = last->wanted - before;
        }
    }
    __syncthreads();

    const u32 rows = selected_count(count, capacity);
    for (u32 position = thread_index(); position < rows; position += gridDim.x * THREADS) {
        if (settling != NO_DIGIT && marks[position] != TIED) continue;
        const u32 row = row_at(selection, position);
        Mark mark = TIED;
        if (settling != NO_DIGIT) {
            const u32 digit = sort_digit(values, element, present, descending, absent_first, row, settling);
            mark = digit < boundary ? KEPT : digit == boundary ? TIED : DROPPED;
        }
        marks[position] = mark;
        if (mark == TIED && counting != NO_DIGIT) {
            atomicAdd(&histogram[sort_digit(values, element, present, descending, absent_first, row, counting)], 1u);
        }
    }
    __syncthreads();
    if (histogram[bin] > 0) atomicAdd(&next->histogram[bin], histogram[bin]);
}

// A tally counts kept rows in its low half and tied rows in its high half, so that one scan sums both.
__device__ __forceinline__ u64 tally_of(u8 mark) { return mark == KEPT ? 1 : mark == TIED ? 1ull << 32 : 0; }

// Each block tallies `span` consecutive positions.
extern "C" __global__ void count_marks(const u32* count, u32 capacity, const u8* marks, u32 span, u64* tallies) {
    const u32 rows = selected_count(count, capacity), start = blockIdx.x * span;
    u64 tally = 0, total;
    for (u32 position = start + threadIdx.x; position < start + span && position < rows; position += THREADS) {
        tally += tally_of(marks[position]);
    }
    sum_before(tally, total);
    if (threadIdx.x == 0) tallies[blockIdx.x] = total;
}

// How many of the tallied rows stay, if only the first `quota` tied ones do.
__device__ __forceinline__ u32 staying(u64 tally, u32 quota) {
    const u32 tied = tally >> 32;
    return (u32)tally + (tied < quota ? tied : quota);
}

// Lists the kept rows and the first `last->wanted` tied ones; all tied ones if `last` is null.
// It has the same grid as `count_marks`, and `span` is a multiple of the block size.
extern "C" __global__ void compact(
    const u32* selection, const u32* count, u32 capacity, const u8* marks, u32 span, const u64* tallies,
    const Round* last, u32* new_selection, u32* new_count) {
    const u32 rows = selected_count(count, capacity), start = blockIdx.x * span;
    const u32 quota = last ? last->wanted : ~0u;
    u64 share = 0, earlier;
    for (u32 block = threadIdx.x; block < blockIdx.x; block += THREADS) share += tallies[block];
    sum_before(share, earlier);
    for (u32 first = start; first < start + span && first < rows; first += THREADS) {
        const u32 position = first + threadIdx.x;
        const u64 own = position < rows ? tally_of(marks[position]) : 0;
        u64 total;
        const u64 before = earlier + sum_before(own, total);
        const u32 slot = staying(before, quota);
        if (staying(before + own, quota) > slot) new_selection[slot] = row_at(selection, position);
        earlier += total;
    }
    if (blockIdx.x == gridDim.x - 1 && threadIdx.x == 0) *new_count = staying(earlier, quota);
}
