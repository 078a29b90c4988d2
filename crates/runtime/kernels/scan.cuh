// What it takes to list some of the rows in their order.
#pragma once
#include "common.cuh"

// TIED is level with the kth row, as far as the digits seen so far can tell.
enum Mark : u8 { DROPPED, KEPT, TIED };

// The sum of `value` over the earlier threads of the block, and in `total` over all of them.
__device__ __forceinline__ u64 sum_before(u64 value, u64& total) {
    __shared__ u64 warp_totals[THREADS / WARP];
    const u32 lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    u64 through = value;
    for (u32 step = 1; step < WARP; step *= 2) {
        const u64 earlier = __shfl_up_sync(~0u, through, step);
        if (lane >= step) through += earlier;
    }
    if (lane == WARP - 1) warp_totals[warp] = through;
    __syncthreads();
    u64 before = through - value;
    total = 0;
    for (u32 other = 0; other < THREADS / WARP; other++) {
        if (other < warp) before += warp_totals[other];
        total += warp_totals[other];
    }
    __syncthreads();
    return before;
}
