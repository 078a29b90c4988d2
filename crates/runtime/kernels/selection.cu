// Narrows the selection. A filter or a top-k gives each position a mark, and `compact` then lists the rows that
// stay, in their order.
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

// Each block marks the first `k` of its `span` positions, and tallies them. It is a radix select, from the most significant
// digit down, which stops once every row that is still tied is wanted.
extern "C" __global__ void top_k(
    const u32* selection, const u32* count, u32 capacity, const void* values, u32 element, const u8* present,
    u32 descending, u32 absent_first, u32 k, u32 keep_ties, u32 span, u8* marks, u32* tallies) {
    __shared__ u32 histogram[RADIX];
    // The digit of the last row that is wanted, and how many tied rows have a smaller one and the same one.
    __shared__ u32 boundary, ahead, level;
    const u32 rows = selected_count(count, capacity), bin = threadIdx.x;
    const u32 start = min(blockIdx.x * span, rows), end = min(start + span, rows);
    const auto digit_at = [&](u32 position, u32 digit) {
        return sort_digit(values, element, present, descending, absent_first, row_at(selection, position), digit);
    };
    for (u32 position = start + threadIdx.x; position < end; position += THREADS) marks[position] = TIED;

    u32 wanted = k, tied = end - start;
    const int highest = element_bytes(element) - 1;
    for (int digit = present ? PRESENCE : highest; digit >= 0 && wanted > 0 && tied > wanted; digit = min(digit - 1, highest)) {
        histogram[bin] = 0;
        __syncthreads();
        for (u32 position = start + threadIdx.x; position < end; position += THREADS) {
            if (marks[position] == TIED) atomicAdd(&histogram[digit_at(position, digit)], 1u);
        }
        __syncthreads();
        u64 total;
        const u32 here = histogram[bin], before = sum_before(here, total);
        if (before < wanted && wanted <= before + here) boundary = bin, ahead = before, level = here;
        __syncthreads();
        for (u32 position = start + threadIdx.x; position < end; position += THREADS) {
            if (marks[position] != TIED) continue;
            const u32 own = digit_at(position, digit);
            marks[position] = own < boundary ? KEPT : own == boundary ? TIED : DROPPED;
        }
        wanted -= ahead, tied = level;
    }

    const u32 staying = keep_ties ? tied : min(tied, wanted);
    if (threadIdx.x == 0) tallies[blockIdx.x] = k - wanted + staying;
    u64 earlier = 0, total;
    for (u32 first = start; staying < tied && first < end; first += THREADS, earlier += total) {
        const u32 position = first + threadIdx.x;
        const bool is_tied = position < end && marks[position] == TIED;
        if (earlier + sum_before(is_tied, total) >= staying && is_tied) marks[position] = DROPPED;
    }
}

// Each block tallies the rows that stay among `span` consecutive positions.
extern "C" __global__ void count_marks(const u32* count, u32 capacity, const u8* marks, u32 span, u32* tallies) {
    const u32 rows = selected_count(count, capacity), start = blockIdx.x * span;
    u64 tally = 0, total;
    for (u32 position = start + threadIdx.x; position < start + span && position < rows; position += THREADS) {
        tally += marks[position] != DROPPED;
    }
    sum_before(tally, total);
    if (threadIdx.x == 0) tallies[blockIdx.x] = total;
}

// Lists the rows that are not dropped. It has the grid that made the tallies, and `span` is a multiple of the block size.
extern "C" __global__ void compact(
    const u32* selection, const u32* count, u32 capacity, const u8* marks, u32 span, const u32* tallies,
    u32* new_selection, u32* new_count) {
    const u32 rows = selected_count(count, capacity), start = blockIdx.x * span;
    u64 share = 0, earlier, total;
    for (u32 block = threadIdx.x; block < blockIdx.x; block += THREADS) share += tallies[block];
    sum_before(share, earlier);
    for (u32 first = start; first < start + span && first < rows; first += THREADS, earlier += total) {
        const u32 position = first + threadIdx.x;
        const bool stays = position < rows && marks[position] != DROPPED;
        const u32 slot = earlier + sum_before(stays, total);
        if (stays) new_selection[slot] = row_at(selection, position);
    }
    if (blockIdx.x == gridDim.x - 1 && threadIdx.x == 0) *new_count = earlier;
}
