// HIP's calls on events.
#include "runtime.h"

using namespace standin;

struct Event {
  const Gpu* gpu;
  unsigned flags;
  std::shared_ptr<Stream> stream = nullptr;  // Null until recorded.
  bool captured = false;  // A graph keeps no timestamps, so such an event can never be timed.
  uint64_t position = 0;
  Timestamp timestamp = {};

  bool has_time() const { return stream && !captured && !(flags & hipEventDisableTiming); }
  bool complete() const { return position <= stream->events_complete; }
};

static auto& events = *new Handles<hipEvent_t, Event>;

static bool valid_event_flags(unsigned flags) {
  constexpr unsigned kRelease =
      hipEventReleaseToDevice | hipEventReleaseToSystem | hipEventDisableSystemFence;
  constexpr unsigned kKnown =
      kRelease | hipEventBlockingSync | hipEventDisableTiming | hipEventInterprocess;
  return !(flags & ~kKnown) && __builtin_popcount(flags & kRelease) <= 1 &&
         (!(flags & hipEventInterprocess) || flags & hipEventDisableTiming);
}

hipError_t hipEventCreateWithFlags(hipEvent_t* handle, unsigned flags) {
  return hip_call([&](Runtime& hip) {
    if (!handle || !valid_event_flags(flags)) return hipErrorInvalidValue;
    *handle = events.create(Event{&hip.gpu(), flags});
    return hipSuccess;
  });
}

hipError_t hipEventDestroy(hipEvent_t handle) {
  return hip_call([&](Runtime&) {
    if (!handle) return hipErrorInvalidHandle;
    return events.destroy(handle) ? hipSuccess : hipErrorContextIsDestroyed;
  });
}

hipError_t hipEventRecord(hipEvent_t handle, hipStream_t stream_handle) {
  return hip_call([&](Runtime& hip) {
    const auto event = events.find(handle);
    const auto stream = hip.stream(stream_handle);
    if (!event) return hipErrorInvalidHandle;
    if (!stream) return hipErrorContextIsDestroyed;
    if (event->gpu != &stream->gpu) return hipErrorInvalidHandle;
    event->stream = stream;
    event->captured = stream->capturing;
    if (event->captured) return hipSuccess;
    if (!(event->flags & hipEventDisableSystemFence)) stream->gpu.clock.advance(kSystemFenceUs);
    event->position = ++stream->events_recorded;
    event->timestamp = stream->gpu.clock.stamp();
    return hipSuccess;
  });
}

hipError_t hipEventSynchronize(hipEvent_t handle) {
  return hip_call([&](Runtime& hip) {
    const auto event = events.find(handle);
    if (!event) return hipErrorInvalidHandle;
    if (!event->stream) return hipSuccess;
    Stream& stream = *event->stream;
    if (stream.invalidated) return hipErrorStreamCaptureUnsupported;
    if (stream.capturing) return stream.invalidate(hipErrorCapturedEvent);
    if (hip.breaks_capture()) return hipErrorStreamCaptureUnsupported;
    if (event->captured) return hipSuccess;
    stream.events_complete = std::max(stream.events_complete, event->position);
    return hip.wait(stream.gpu);
  });
}

hipError_t hipEventQuery(hipEvent_t handle) {
  return hip_call([&](Runtime&) {
    const auto event = events.find(handle);
    if (!event) return hipErrorInvalidHandle;
    return !event->has_time() || event->complete() ? hipSuccess : hipErrorNotReady;
  });
}

hipError_t hipEventElapsedTime(float* time_ms, hipEvent_t start_handle, hipEvent_t stop_handle) {
  return hip_call([&](Runtime&) {
    if (!time_ms) return hipErrorInvalidValue;
    const auto start = events.find(start_handle), stop = events.find(stop_handle);
    if (!start || !stop || start->gpu != stop->gpu || !start->has_time() || !stop->has_time())
      return hipErrorInvalidHandle;
    if (!start->complete() || !stop->complete()) return hipErrorNotReady;
    *time_ms = interval_us(start->timestamp, stop->timestamp) / 1000;
    return hipSuccess;
  });
}
