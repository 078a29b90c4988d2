// Streams and events.

#include "driver.h"

namespace sim {
namespace {

constexpr unsigned kStreamNonBlocking = 1;
constexpr unsigned kEventDisableTiming = 2;

Event* find_event(Driver& state, Handle handle) {
  const auto event = state.events.find(handle);
  if (event != state.events.end()) return &event->second;
  state.report(CUDA_ERROR_INVALID_HANDLE,
               "invalid handle: an event that was destroyed or never created");
  return nullptr;
}

// `target` is a stream or an event.
CUresult wait_for(Driver& state, const auto* target) {
  if (!target) return CUDA_ERROR_INVALID_HANDLE;
  state.work.wait(target->clock);
  return state.devices[target->device].sticky_error;
}

CUresult poll_once(Driver& state, const auto* target) {
  if (!target) return CUDA_ERROR_INVALID_HANDLE;
  // A device that has faulted drops its work at once.
  if (state.devices[target->device].sticky_error) return wait_for(state, target);
  return state.work.poll(target->clock) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

}  // namespace

SIM_EXPORT CUresult cuStreamCreate(Handle* handle, unsigned flags) {
  return call(Needs::kHealthyDevice, [&](Driver& state) {
    *handle = state.new_handle();
    state.streams[*handle] = {*handle, current_device, !(flags & kStreamNonBlocking), {}};
    return CUDA_SUCCESS;
  });
}

SIM_EXPORT CUresult cuStreamCreateWithPriority(Handle* handle, unsigned flags, int) {
  return cuStreamCreate(handle, flags);
}

SIM_EXPORT CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  return call(Needs::kContext, [&](Driver&) {
    if (least) *least = 0;
    if (greatest) *greatest = 0;
    return CUDA_SUCCESS;
  });
}

SIM_EXPORT CUresult cuStreamDestroy_v2(Handle handle) {
  return unskippable_call(Needs::kInit, [&](Driver& state) {
    const Stream* stream = state.find_stream(handle);
    if (!stream || stream->handle != handle) return CUDA_ERROR_INVALID_HANDLE;
    state.work.wait(stream->clock);
    state.streams.erase(handle);
    return CUDA_SUCCESS;
  });
}

SIM_EXPORT CUresult cuStreamSynchronize(Handle handle) {
  return unskippable_call(
      Needs::kInit, [&](Driver& state) { return wait_for(state, state.find_stream(handle)); });
}

SIM_EXPORT CUresult cuStreamQuery(Handle handle) {
  return call(Needs::kInit,
              [&](Driver& state) { return poll_once(state, state.find_stream(handle)); });
}

SIM_EXPORT CUresult cuStreamWaitEvent(Handle stream_handle, Handle event_handle, unsigned) {
  return call(Needs::kInit, [&](Driver& state) {
    Stream* stream = state.find_stream(stream_handle);
    const Event* event = find_event(state, event_handle);
    if (!stream || !event) return CUDA_ERROR_INVALID_HANDLE;
    stream->clock.merge(event->clock);
    return state.devices[stream->device].sticky_error;
  });
}

SIM_EXPORT CUresult cuEventCreate(Handle* handle, unsigned flags) {
  return call(Needs::kHealthyDevice, [&](Driver& state) {
    *handle = state.new_handle();
    state.events[*handle] = {current_device, !(flags & kEventDisableTiming), {}, nullptr};
    return CUDA_SUCCESS;
  });
}

SIM_EXPORT CUresult cuEventDestroy_v2(Handle handle) {
  return unskippable_call(Needs::kInit, [&](Driver& state) {
    if (!find_event(state, handle)) return CUDA_ERROR_INVALID_HANDLE;
    state.events.erase(handle);
    return CUDA_SUCCESS;
  });
}

SIM_EXPORT CUresult cuEventRecord(Handle event_handle, Handle stream_handle) {
  return stream_call(stream_handle, [&](Driver& state, Stream& stream) {
    Event* event = find_event(state, event_handle);
    if (!event) return CUDA_ERROR_INVALID_HANDLE;
    if (event->device != stream.device) {
      return state.report(CUDA_ERROR_INVALID_HANDLE,
                          "wrong device: an event recorded on another device's stream");
    }
    if (event->is_timed) {
      event->time = std::make_shared<std::optional<std::chrono::steady_clock::time_point>>();
      state.submit(stream, [time = event->time] { *time = std::chrono::steady_clock::now(); });
    }
    event->clock = stream.clock;
    return CUDA_SUCCESS;
  });
}

SIM_EXPORT CUresult cuEventSynchronize(Handle handle) {
  return unskippable_call(
      Needs::kInit, [&](Driver& state) { return wait_for(state, find_event(state, handle)); });
}

SIM_EXPORT CUresult cuEventQuery(Handle handle) {
  return call(Needs::kInit,
              [&](Driver& state) { return poll_once(state, find_event(state, handle)); });
}

SIM_EXPORT CUresult cuEventElapsedTime(float* milliseconds, Handle start_handle,
                                       Handle end_handle) {
  return call(Needs::kInit, [&](Driver& state) {
    const Event* start = find_event(state, start_handle);
    const Event* end = find_event(state, end_handle);
    if (!start || !end || !start->time || !end->time) return CUDA_ERROR_INVALID_HANDLE;
    const auto &start_time = *start->time, &end_time = *end->time;
    if (!start_time || !end_time) return CUDA_ERROR_NOT_READY;
    *milliseconds = std::chrono::duration<float, std::milli>(*end_time - *start_time).count();
    return CUDA_SUCCESS;
  });
}

}  // namespace sim
