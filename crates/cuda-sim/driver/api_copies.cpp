// Copies and memsets. A range is checked twice: for its bounds when the work is submitted, and for
// its lifetime and its order with other streams when the work runs.

#include <cstring>

#include "driver.h"

namespace sim {
namespace {

// What a download shows for a byte that was never written. As a float it is a NaN.
constexpr char kUnwrittenByte = '\xFF';

// One side of a copy.
struct DeviceRange {
  const char* operation;
  int device;
  char* begin;
  size_t size;

  CUresult validate() const {
    const Region* region = address_space.find(begin);
    if (!region) return reject("out of bounds or freed");
    if (!region->contains(begin, size)) return reject("out of bounds");
    return region->device() == device ? CUDA_SUCCESS : reject("wrong device");
  }

  // Records the access and returns its allocation, or null if the copy must not be made.
  Region* use(Access access) const {
    if (driver().devices[device].sticky_error) return nullptr;
    Region* region = address_space.find(begin);
    if (!region || !region->contains(begin, size)) {
      driver().fault(device, CUDA_ERROR_ILLEGAL_ADDRESS, describe("use after free"));
      return nullptr;
    }
    if (region->record(begin, size, access) != Violation::kNone) {
      driver().fault(device, CUDA_ERROR_LAUNCH_FAILED, describe("missing stream wait"));
      return nullptr;
    }
    return region;
  }

  std::string describe(const char* problem) const {
    return format("%s: %zu-byte %s on device %d", problem, size, operation, device);
  }

  CUresult reject(const char* problem) const {
    return driver().report(CUDA_ERROR_INVALID_VALUE, describe(problem));
  }
};

void write_device(const DeviceRange& target, const char* source) {
  if (target.use(Access::kWrite)) memcpy(target.begin, source, target.size);
}

void read_device(char* target, const DeviceRange& source) {
  const Region* region = source.use(Access::kCopyRead);
  if (!region) return;
  for (size_t i = 0; i < source.size; ++i) {
    target[i] = region->is_written(source.begin + i) ? source.begin[i] : kUnwrittenByte;
  }
}

void copy_on_device(const DeviceRange& target, const DeviceRange& source) {
  const Region* from = source.use(Access::kCopyRead);
  Region* to = target.use(Access::kWrite);
  if (!from || !to) return;
  memmove(target.begin, source.begin, source.size);
  for (size_t i = 0; i < source.size; ++i) {
    if (!from->is_written(source.begin + i)) to->mark_unwritten(target.begin + i);
  }
}

CUresult submit_pinned(Driver& state, Stream& stream, const DeviceRange& range, char* host,
                       bool is_download) {
  if (range.size > state.pinned.bytes_from(host)) {
    return range.reject("out of the pinned buffer's bounds");
  }
  const auto transfer = state.pinned.begin_transfer({host, range.size, is_download});
  state.submit(stream, [=] {
    driver().pinned.finish_transfer(
        transfer, [&] { is_download ? read_device(host, range) : write_device(range, host); });
  });
  return CUDA_SUCCESS;
}

CUresult finish(Driver& state, const Stream& stream) {
  state.work.wait(stream.clock);
  return state.devices[stream.device].sticky_error;
}

CUresult upload(Driver& state, Stream& stream, char* target, char* source, size_t size) {
  if (size == 0) return CUDA_SUCCESS;
  const DeviceRange range{"upload", stream.device, target, size};
  if (const CUresult invalid = range.validate()) return invalid;
  ++state.counters.uploads;
  if (state.pinned.bytes_from(source)) return submit_pinned(state, stream, range, source, false);
  // Pageable memory is read before the call returns.
  state.submit(stream,
               [range, staged = std::string(source, size)] { write_device(range, staged.data()); });
  return CUDA_SUCCESS;
}

CUresult download(Driver& state, Stream& stream, char* target, char* source, size_t size) {
  if (size == 0) return CUDA_SUCCESS;
  const DeviceRange range{"download", stream.device, source, size};
  if (const CUresult invalid = range.validate()) return invalid;
  ++state.counters.downloads;
  if (state.pinned.bytes_from(target)) return submit_pinned(state, stream, range, target, true);
  // Pageable memory is written before the call returns.
  state.submit(stream, [=] { read_device(target, range); });
  return finish(state, stream);
}

template <class Element>
CUresult fill(char* target, Element value, size_t count, Handle stream_handle) {
  return stream_call(stream_handle, [&](Driver& state, Stream& stream) {
    if (count == 0) return CUDA_SUCCESS;
    const DeviceRange range{"memset", stream.device, target, count * sizeof(Element)};
    if (const CUresult invalid = range.validate()) return invalid;
    if (reinterpret_cast<uintptr_t>(target) % sizeof(Element)) return range.reject("misaligned");
    state.submit(stream, [=] {
      if (range.use(Access::kWrite)) std::fill_n(reinterpret_cast<Element*>(target), count, value);
    });
    return CUDA_SUCCESS;
  });
}

}  // namespace

SIM_EXPORT CUresult cuMemcpyHtoDAsync_v2(char* target, char* source, size_t size, Handle handle) {
  return stream_call(handle, [&](Driver& state, Stream& stream) {
    return upload(state, stream, target, source, size);
  });
}

SIM_EXPORT CUresult cuMemcpyHtoD_v2(char* target, char* source, size_t size) {
  return stream_call(0, [&](Driver& state, Stream& stream) {
    const CUresult result = upload(state, stream, target, source, size);
    // From pageable memory, CUDA may return before the data has reached the device.
    return result || !state.pinned.bytes_from(source) ? result : finish(state, stream);
  });
}

SIM_EXPORT CUresult cuMemcpyDtoHAsync_v2(char* target, char* source, size_t size, Handle handle) {
  return stream_call(handle, [&](Driver& state, Stream& stream) {
    return download(state, stream, target, source, size);
  });
}

SIM_EXPORT CUresult cuMemcpyDtoH_v2(char* target, char* source, size_t size) {
  return stream_call(0, [&](Driver& state, Stream& stream) {
    const CUresult result = download(state, stream, target, source, size);
    return result ? result : finish(state, stream);
  });
}

SIM_EXPORT CUresult cuMemcpyDtoDAsync_v2(char* target, char* source, size_t size, Handle handle) {
  return stream_call(handle, [&](Driver& state, Stream& stream) {
    if (size == 0) return CUDA_SUCCESS;
    const DeviceRange from{"copy's source", stream.device, source, size};
    const DeviceRange to{"copy's target", stream.device, target, size};
    if (const CUresult invalid = from.validate()) return invalid;
    if (const CUresult invalid = to.validate()) return invalid;
    state.submit(stream, [=] { copy_on_device(to, from); });
    return CUDA_SUCCESS;
  });
}

SIM_EXPORT CUresult cuMemcpyDtoD_v2(char* target, char* source, size_t size) {
  return cuMemcpyDtoDAsync_v2(target, source, size, 0);
}

SIM_EXPORT CUresult cuMemsetD8Async(char* target, uint8_t value, size_t count, Handle stream) {
  return fill(target, value, count, stream);
}

SIM_EXPORT CUresult cuMemsetD8_v2(char* target, uint8_t value, size_t count) {
  return fill(target, value, count, 0);
}

SIM_EXPORT CUresult cuMemsetD32Async(char* target, uint32_t value, size_t count, Handle stream) {
  return fill(target, value, count, stream);
}

SIM_EXPORT CUresult cuMemsetD32_v2(char* target, uint32_t value, size_t count) {
  return fill(target, value, count, 0);
}

}  // namespace sim
