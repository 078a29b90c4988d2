// What every kernel shares: which rows it works on, and how threads combine values.
//
// A column is indexed by input row. `selection` lists the rows that are still selected and `count` says how
// many they are; both are null while all `capacity` rows are. A "position" is an index into that list.
// The host keeps every column below 2 GiB, so 32-bit indices cannot overflow.
#pragma once
#include "codes.cuh"

typedef unsigned char u8;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

// The block size of every kernel but the tiled matrix products and the trees.
constexpr u32 THREADS = 256;
constexpr u32 WARP = 32;

__device__ __forceinline__ u32 thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

__device__ __forceinline__ u32 selected_count(const u32* count, u32 capacity) {
    return count && *count < capacity ? *count : capacity;
}

__device__ __forceinline__ u32 row_at(const u32* selection, u32 position) {
    return selection ? selection[position] : position;
}

// The threads that share one row. `lanes` is a power of two up to 32. The host derives it from the width
// alone, so the order of a row's sum does not depend on the batch.
struct Team {
    u32 lanes, lane, position, mask;

    __device__ __forceinline__ explicit Team(u32 size)
        : lanes(size),
          lane(threadIdx.x & (size - 1)),
          position(thread_index() / size),
          mask((~0u >> (WARP - size)) << (threadIdx.x % WARP - lane)) {}

    // Every lane gets the same bits.
    template <class T>
    __device__ __forceinline__ T sum(T value) const {
        for (u32 step = lanes / 2; step > 0; step /= 2) value += __shfl_xor_sync(mask, value, step);
        return value;
    }

    // Ignores NaN.
    __device__ __forceinline__ float largest(float value) const {
        for (u32 step = lanes / 2; step > 0; step /= 2) value = fmaxf(value, __shfl_xor_sync(mask, value, step));
        return value;
    }

    __device__ __forceinline__ double largest(double value) const {
        for (u32 step = lanes / 2; step > 0; step /= 2) value = fmax(value, __shfl_xor_sync(mask, value, step));
        return value;
    }
};
