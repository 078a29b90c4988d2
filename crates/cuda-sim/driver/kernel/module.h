// Describes a module's kernels to the driver. The build script writes one SIM_MODULE, with a
// SIM_KERNEL for each entry of the PTX.
#pragma once

#include <utility>

#include "abi.h"

// Defined by the linker. A module's only zero-initialised variables are its __shared__ ones.
extern "C" __attribute__((visibility("hidden"))) char __ehdr_start[], __bss_start[], _end[];

namespace sim {

template <auto function>
struct Signature;

template <class... Parameters, void (*function)(Parameters...)>
struct Signature<function> {
  static constexpr size_t kCount = sizeof...(Parameters);
  static constexpr size_t kSizes[kCount + 1] = {sizeof(Parameters)...};

  // Unchecked, because the parameters are in the driver's memory and not the device's.
  template <size_t... index>
  __attribute__((no_sanitize("thread", "alignment"))) static void unpack(
      void* const* parameters, std::index_sequence<index...>) {
    function(*static_cast<Parameters*>(parameters[index])...);
  }

  static void invoke(void* const* parameters) {
    unpack(parameters, std::make_index_sequence<kCount>());
  }
};

template <auto function>
constexpr Kernel describe(const char* name) {
  using Entry = Signature<function>;
  return {name, Entry::invoke, Entry::kSizes, Entry::kCount};
}

}  // namespace sim

#define SIM_KERNEL(name) sim::describe<name>(#name)

#define SIM_MODULE(...)                                       \
  static constexpr sim::Kernel sim_kernels[] = {__VA_ARGS__}; \
  SIM_EXPORT const sim::HostModule sim_module = {             \
      sim_kernels, sizeof sim_kernels / sizeof(sim::Kernel), __ehdr_start, __bss_start, _end};
