// The interface between the driver and a module of kernels that was compiled for the CPU.
#pragma once

#include <cstddef>
#include <cstdint>

#define SIM_EXPORT extern "C" __attribute__((visibility("default")))

struct uint3 {
  unsigned x, y, z;
};

namespace sim {

constexpr unsigned kWarpSize = 32;

// Where the running thread is in its launch.
struct Position {
  uint3 thread, block, block_size, grid_size;
  unsigned lane;
};

struct Kernel {
  const char* name;
  void (*invoke)(void* const* parameters);
  const size_t* parameter_sizes;
  size_t parameter_count;
};

struct HostModule {
  const Kernel* kernels;
  size_t kernel_count;
  // Code and constants lie in [image, shared), and __shared__ variables in [shared, end).
  char *image, *shared, *end;
};

enum class WarpOperation { kShuffle, kBallot, kSync };

}  // namespace sim

// Waits for the whole block, and returns the number of threads that voted true.
SIM_EXPORT unsigned sim_barrier(int line, bool vote);

// Waits for the lanes in `mask`. A shuffle returns the value of `source_lane`, and a ballot one
// bit for each lane whose value is not zero.
SIM_EXPORT uint64_t sim_warp_operation(sim::WarpOperation operation, unsigned mask, uint64_t value,
                                       unsigned source_lane);

// Checks an atomic update, which the caller must then make before any other checked access.
SIM_EXPORT void sim_atomic(void* address, size_t size, void* caller);

SIM_EXPORT [[noreturn]] void sim_trap();
