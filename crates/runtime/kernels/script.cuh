// What the kernels of a script share.
//
// Each value has a register of 64 bits, an f64 or an i64, for each position. A register's positions lie side by side.
// `words` holds the script itself: its constants, tables, instructions and trees.
#pragma once
#include "element.cuh"

// An operand is a register or, with this bit, a constant among the words.
constexpr u32 CONSTANT = 1u << 31;

struct Machine {
    const u64* words;
    u64* registers;
    u32 capacity, position;

    __device__ __forceinline__ u64& at(u32 number) const { return registers[number * capacity + position]; }
    __device__ __forceinline__ u64 read(u32 operand) const {
        return operand & CONSTANT ? words[operand ^ CONSTANT] : at(operand);
    }
};

__device__ __forceinline__ double as_float(u64 bits) { return __longlong_as_double(bits); }
__device__ __forceinline__ u64 as_bits(double number) { return __double_as_longlong(number); }

// Where one of the model's features is. `missing` is null unless a row without a value gives NaN.
struct Source {
    const void* values;
    u64 element, width, index;
    const u8* missing;
};

// The position of the first of `count` ascending integers, `stride` words apart, that is not below `key`.
__device__ __forceinline__ u32 lower_bound(const u64* sorted, u32 count, u32 stride, i64 key) {
    u32 low = 0, high = count;
    while (low < high) {
        const u32 middle = (low + high) / 2;
        if ((i64)sorted[middle * stride] < key) low = middle + 1;
        else high = middle;
    }
    return low;
}

// An integer goes straight to f32, because by way of f64 it could be rounded twice.
__device__ __forceinline__ u64 load(const Source& source, u32 row, bool as_integer, bool single) {
    if (is_absent(source.missing, row)) return 0x7ff8000000000000;
    const u32 element = source.element;
    const u64 bits = load_bits(source.values, element, row * source.width + source.index);
    if (as_integer) return bits;
    if (element >= F32) return element == F32 ? widen_bits(bits) : as_bits(single ? (float)as_float(bits) : as_float(bits));
    if (element > I64) return as_bits(single ? (float)(double)bits : (double)bits);
    return as_bits(single ? (float)extend_sign(bits, element) : (double)extend_sign(bits, element));
}
