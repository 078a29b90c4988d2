// Reads values of a type that is known only at run time.
#pragma once
#include "common.cuh"

using namespace Element;

constexpr u64 SIGN = 1ull << 63;

__device__ __forceinline__ u32 element_bytes(u32 element) {
    return element == F32 ? 4 : element == F64 ? 8 : 1 << element % 4;
}

// The value's bits, extended with zeros.
__device__ __forceinline__ u64 load_bits(const void* values, u32 element, u32 index) {
    switch (element_bytes(element)) {
        case 1: return ((const u8*)values)[index];
        case 2: return ((const unsigned short*)values)[index];
        case 4: return ((const u32*)values)[index];
        default: return ((const u64*)values)[index];
    }
}

// For F32 and F64.
__device__ __forceinline__ double load_float(const void* values, u32 element, u32 index) {
    return element == F32 ? ((const float*)values)[index] : ((const double*)values)[index];
}

__device__ __forceinline__ i64 extend_sign(u64 bits, u32 element) {
    const u32 unused = 64 - 8 * element_bytes(element);
    return (i64)(bits << unused) >> unused;
}

// The bits of an f32 as those of an f64. The sign of a NaN decides where it sorts, and the conversion
// instruction does not promise to keep it.
__device__ __forceinline__ u64 widen_bits(u32 bits) {
    if ((bits & 0x7fffffff) <= 0x7f800000) return __double_as_longlong((double)__uint_as_float(bits));
    return (u64)(bits >> 31) << 63 | 0x7ff8000000000000 | (u64)(bits & 0x7fffff) << 29;
}

// Maps a float, whose sign is the bit `sign`, to an integer that sorts as IEEE 754's total order does.
__device__ __forceinline__ u64 total_order(u64 bits, u64 sign) { return bits & sign ? ~bits : bits | sign; }

__device__ __forceinline__ bool is_absent(const u8* present, u32 row) { return present && !present[row]; }
