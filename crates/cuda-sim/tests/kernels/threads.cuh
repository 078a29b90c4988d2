#pragma once

constexpr unsigned kBlock = 64;
constexpr unsigned kAllLanes = 0xFFFFFFFF;

__device__ __forceinline__ unsigned global_thread() {
  return blockIdx.x * blockDim.x + threadIdx.x;
}

// Every test kernel has this signature, so that one launcher serves them all.
#define KERNEL(name)                                   \
  extern "C" __global__ void __launch_bounds__(kBlock) \
      name(const float* __restrict__ in, float* __restrict__ out, unsigned count)
