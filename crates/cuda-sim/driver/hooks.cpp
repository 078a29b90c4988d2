// What a kernel calls. Kernels are compiled with GCC's sanitizers, which put a call before every
// access to memory; the functions here stand in for the sanitizers' own libraries.

#include <cstdio>

#include "address_space.h"
#include "executor.h"

#define SIM_CALLER __builtin_return_address(0)

namespace sim {
namespace {

[[noreturn]] void fail_access(CUresult code, const char* problem, const char* space, size_t size,
                              Access access, void* caller) {
  static char what[160];
  snprintf(what, sizeof what, "%s: %zu-byte %s %s", problem, size, space,
           is_write(access) ? "write" : "read");
  executor.fail(code, what, caller);
}

[[gnu::noinline]] void check_fully(const char* address, size_t size, Access access, void* caller) {
  const Launch& launch = executor.launch();
  if (!executor.step()) executor.fail_endless(caller);
  if (executor.is_on_stack(address)) return;

  const bool is_shared = launch.shared->contains(address, size);
  const auto fail = [&](CUresult code, const char* problem) {
    fail_access(code, problem, is_shared ? "shared" : "global", size, access, caller);
  };
  Region* region = is_shared ? launch.shared : address_space.find(address);
  if (!is_shared) {
    const bool is_constant = address >= launch.module->image && address < launch.module->shared;
    if (is_constant && !is_write(access)) return;
    if (!address_space.covers(address)) fail(CUDA_ERROR_ILLEGAL_ADDRESS, "not a device pointer");
    if (!region) fail(CUDA_ERROR_ILLEGAL_ADDRESS, "out of bounds or freed");
    if (!region->contains(address, size)) fail(CUDA_ERROR_ILLEGAL_ADDRESS, "out of bounds");
    if (region->device() != launch.device) fail(CUDA_ERROR_ILLEGAL_ADDRESS, "wrong device");
  }
  switch (region->record(address, size, access)) {
    case Violation::kNone:
      return;
    case Violation::kUninitialised:
      return fail(CUDA_ERROR_LAUNCH_FAILED, "uninitialised memory");
    case Violation::kThreadRace:
      return fail(CUDA_ERROR_LAUNCH_FAILED, "data race");
    case Violation::kStreamRace:
      return fail(CUDA_ERROR_LAUNCH_FAILED, "missing stream wait");
  }
}

// Settles the common cases inline, and leaves the rest and every diagnosis to check_fully().
[[gnu::always_inline]] inline void check(const char* address, size_t size, Access access,
                                         void* caller) {
  const Launch& launch = executor.launch();
  if (executor.step()) {
    if (launch.shared->contains(address, size)) {
      if (launch.shared->try_record(address, size, access)) return;
    } else if (Region* region = address_space.find(address)) {
      const bool is_valid = region->contains(address, size) && region->device() == launch.device;
      if (is_valid && region->try_record(address, size, access)) return;
    } else if (executor.is_on_stack(address)) {
      return;
    }
  }
  check_fully(address, size, access, caller);
}

// Other threads get a turn first, or one that spins on a flag would never see it change.
void check_atomic(const char* address, size_t size, Access access, void* caller) {
  executor.yield(caller);
  check(address, size, access, caller);
}

}  // namespace

#define SIM_ACCESS_HOOKS(size)                                                         \
  SIM_EXPORT void __tsan_read##size(void* address) {                                   \
    check(static_cast<char*>(address), size, Access::kRead, SIM_CALLER);               \
  }                                                                                    \
  SIM_EXPORT void __tsan_write##size(void* address) {                                  \
    check(static_cast<char*>(address), size, Access::kWrite, SIM_CALLER);              \
  }                                                                                    \
  SIM_EXPORT void __tsan_volatile_read##size(void* address) {                          \
    check_atomic(static_cast<char*>(address), size, Access::kAtomicRead, SIM_CALLER);  \
  }                                                                                    \
  SIM_EXPORT void __tsan_volatile_write##size(void* address) {                         \
    check_atomic(static_cast<char*>(address), size, Access::kAtomicWrite, SIM_CALLER); \
  }

SIM_ACCESS_HOOKS(1)
SIM_ACCESS_HOOKS(2)
SIM_ACCESS_HOOKS(4)
SIM_ACCESS_HOOKS(8)
SIM_ACCESS_HOOKS(16)

SIM_EXPORT void __tsan_init() {}

SIM_EXPORT void __tsan_read_range(void* address, size_t size) {
  check(static_cast<char*>(address), size, Access::kRead, SIM_CALLER);
}

SIM_EXPORT void __tsan_write_range(void* address, size_t size) {
  check(static_cast<char*>(address), size, Access::kWrite, SIM_CALLER);
}

SIM_EXPORT void __ubsan_handle_out_of_bounds_abort(void*, void*) {
  executor.fail(CUDA_ERROR_ILLEGAL_ADDRESS, "array index out of bounds", SIM_CALLER);
}

SIM_EXPORT void __ubsan_handle_type_mismatch_v1_abort(void*, void*) {
  executor.fail(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned access", SIM_CALLER);
}

}  // namespace sim

void sim_atomic(void* address, size_t size, void* caller) {
  sim::check_atomic(static_cast<char*>(address), size, sim::Access::kAtomicUpdate, caller);
}

unsigned sim_barrier(int line, bool vote) { return sim::executor.barrier(line, vote, SIM_CALLER); }

uint64_t sim_warp_operation(sim::WarpOperation operation, unsigned mask, uint64_t value,
                            unsigned source_lane) {
  return sim::executor.warp_operation(operation, mask, value, source_lane, SIM_CALLER);
}

void sim_trap() { sim::executor.fail(CUDA_ERROR_LAUNCH_FAILED, "__trap() called", SIM_CALLER); }
