// Allocating and freeing device memory and pinned host memory.

#include <algorithm>

#include "driver.h"

namespace sim {
namespace {

size_t free_bytes(const Driver& state) {
  const size_t capacity = state.settings.capacity;
  return capacity - std::min(capacity, state.devices[current_device].used_bytes);
}

CUresult allocate(Driver& state, char** address, size_t size) {
  ++state.counters.allocations;
  Region* region =
      size <= free_bytes(state) ? address_space.allocate(size, current_device) : nullptr;
  if (!region) return CUDA_ERROR_OUT_OF_MEMORY;
  state.devices[current_device].used_bytes += size;
  *address = region->begin();
  state.allocations.insert(*address);
  return CUDA_SUCCESS;
}

// Takes an allocation off the books, and returns it for the caller to release.
Region* retire(Driver& state, char* address) {
  if (state.allocations.erase(address) == 0) {
    state.report(CUDA_ERROR_INVALID_VALUE, "invalid free: not the start of a live allocation");
    return nullptr;
  }
  Region* region = address_space.find(address);
  state.devices[region->device()].used_bytes -= region->size();
  return region;
}

}  // namespace

SIM_EXPORT CUresult cuMemGetInfo_v2(size_t* available, size_t* total) {
  return call(Needs::kHealthyDevice, [&](Driver& state) {
    *available = free_bytes(state);
    *total = state.settings.capacity;
    return CUDA_SUCCESS;
  });
}

SIM_EXPORT CUresult cuMemAlloc_v2(char** address, size_t size) {
  return call(Needs::kHealthyDevice, [&](Driver& state) {
    return size == 0 ? CUDA_ERROR_INVALID_VALUE : allocate(state, address, size);
  });
}

SIM_EXPORT CUresult cuMemAllocAsync(char** address, size_t size, Handle stream) {
  return stream_call(stream, [&](Driver& state, Stream&) {
    *address = nullptr;
    return size == 0 ? CUDA_SUCCESS : allocate(state, address, size);
  });
}

SIM_EXPORT CUresult cuMemFree_v2(char* address) {
  return unskippable_call(Needs::kInit, [&](Driver& state) {
    if (!address) return CUDA_SUCCESS;
    Region* region = retire(state, address);
    if (!region) return CUDA_ERROR_INVALID_VALUE;
    state.wait_for_device(region->device());
    address_space.release(region);
    return CUDA_SUCCESS;
  });
}

SIM_EXPORT CUresult cuMemFreeAsync(char* address, Handle stream_handle) {
  return unskippable_call(Needs::kInit, [&](Driver& state) {
    if (!address) return CUDA_SUCCESS;
    Stream* stream = state.find_stream(stream_handle);
    if (!stream) return CUDA_ERROR_INVALID_HANDLE;
    Region* region = retire(state, address);
    if (!region) return CUDA_ERROR_INVALID_VALUE;
    state.submit(*stream, [region] { address_space.release(region); });
    return CUDA_SUCCESS;
  });
}

SIM_EXPORT CUresult cuMemHostAlloc(char** address, size_t size, unsigned) {
  return call(Needs::kHealthyDevice, [&](Driver& state) {
    *address = state.pinned.allocate(std::max<size_t>(size, 1));
    return *address ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
  });
}

SIM_EXPORT CUresult cuMemAllocHost_v2(char** address, size_t size) {
  return cuMemHostAlloc(address, size, 0);
}

SIM_EXPORT CUresult cuMemFreeHost(char* address) {
  return unskippable_call(Needs::kInit, [&](Driver& state) {
    state.work.wait_for_everything();
    if (!address || state.pinned.release(address)) return CUDA_SUCCESS;
    return state.report(CUDA_ERROR_INVALID_VALUE, "invalid free: not the start of a pinned buffer");
  });
}

}  // namespace sim
