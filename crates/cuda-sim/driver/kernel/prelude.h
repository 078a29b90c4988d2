// Included before a .cu file so that a host compiler accepts it.
#pragma once

#include "abi.h"
#include "arithmetic.h"
#include "atomics.h"
#include "cooperation.h"
#include "module.h"
#include "vectors.h"

#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline __attribute__((always_inline))
#define __noinline__ __attribute__((noinline))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __trap() sim_trap()

// The host compiler would take this as leave to move accesses across a barrier.
#define __restrict__

// Blocks run one after another, so one copy serves them all. `used` stops the compiler from
// removing an array that is only read or only written.
#define __shared__ static __attribute__((used))

#define threadIdx (sim_position.thread)
#define blockIdx (sim_position.block)
#define blockDim (sim_position.block_size)
#define gridDim (sim_position.grid_size)
constexpr int warpSize = sim::kWarpSize;

template <class T>
__forceinline__ T __ldg(const T* address) {
  return *address;
}
