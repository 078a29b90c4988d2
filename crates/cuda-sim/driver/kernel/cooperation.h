// Block barriers, and a warp's votes and shuffles.
#pragma once

#include "abi.h"

// The driver rewrites this at every switch, so to each thread it is a constant. Declaring it as
// one also exempts it from the access checks.
SIM_EXPORT const sim::Position sim_position;

#define __syncthreads() static_cast<void>(sim_barrier(__LINE__, false))
#define __syncthreads_count(vote) static_cast<int>(sim_barrier(__LINE__, (vote)))
#define __syncthreads_or(vote) static_cast<int>(sim_barrier(__LINE__, (vote)) != 0)
#define __syncthreads_and(vote) static_cast<int>(sim_barrier(__LINE__, !(vote)) == 0)

inline void __syncwarp(unsigned mask = ~0u) {
  sim_warp_operation(sim::WarpOperation::kSync, mask, 0, 0);
}

inline unsigned __ballot_sync(unsigned mask, int vote) {
  return sim_warp_operation(sim::WarpOperation::kBallot, mask, vote != 0, 0);
}

inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

namespace sim {

template <class T>
inline T shuffle(unsigned mask, T value, unsigned source_lane) {
  static_assert(sizeof(T) <= sizeof(uint64_t));
  uint64_t bits = 0;
  __builtin_memcpy(&bits, &value, sizeof(T));
  bits = sim_warp_operation(WarpOperation::kShuffle, mask, bits, source_lane);
  __builtin_memcpy(&value, &bits, sizeof(T));
  return value;
}

}  // namespace sim

// `width`, a power of two, cuts the warp into segments. A lane whose source is out of reach keeps
// its own value.

template <class T>
inline T __shfl_sync(unsigned mask, T value, int source, int width = sim::kWarpSize) {
  return sim::shuffle(mask, value, (sim_position.lane & -width) | (source & (width - 1)));
}

template <class T>
inline T __shfl_up_sync(unsigned mask, T value, unsigned delta, unsigned width = sim::kWarpSize) {
  const unsigned lane = sim_position.lane;
  return sim::shuffle(mask, value, lane % width >= delta ? lane - delta : lane);
}

template <class T>
inline T __shfl_down_sync(unsigned mask, T value, unsigned delta, unsigned width = sim::kWarpSize) {
  const unsigned lane = sim_position.lane;
  return sim::shuffle(mask, value, lane % width + delta < width ? lane + delta : lane);
}

template <class T>
inline T __shfl_xor_sync(unsigned mask, T value, int bits, unsigned width = sim::kWarpSize) {
  const unsigned lane = sim_position.lane;
  const unsigned source = lane ^ bits;
  return sim::shuffle(mask, value, source / width <= lane / width ? source : lane);
}
