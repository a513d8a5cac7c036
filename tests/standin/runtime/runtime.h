// The process's runtime, and what every HIP call does on the way in and out.
#pragma once
#include <deque>
#include <mutex>
#include <utility>
// A library built by a newer g++ expects libstdc++ to set up std::cerr. An older libstdc++ leaves
// that to whoever includes this header.
#include <iostream>

#include "handles.h"
#include "masks.h"
#include "stream.h"

namespace standin {

inline thread_local int current_device = 0;
inline thread_local hipError_t last_error = hipSuccess;

class Runtime {
 public:
  Runtime() : Runtime(visible_gpus()) {}

  Gpu& gpu() { return gpus[current_device]; }
  bool has_device(int device) const { return device >= 0 && size_t(device) < gpus.size(); }

  std::shared_ptr<Stream> stream(hipStream_t handle) {
    return handle ? streams.find(handle) : null_streams_[current_device];
  }

  // Refuses a call that may not be made during a capture, and spoils the capture.
  bool breaks_capture(bool even_relaxed = false) {
    bool broken = false;
    for (const auto& [handle, each] : streams)
      if (each->capturing && (even_relaxed || each->capture_mode != hipStreamCaptureModeRelaxed))
        broken = each->invalidated = true;
    return broken;
  }

  hipError_t wait(Gpu& gpu) {
    if (!gpu.finish(reset_watch_)) sticky_error = hipErrorIllegalAddress;
    return sticky_error;
  }

  // The null stream also waits for the blocking ones, and not for the others.
  hipError_t synchronize(Stream& stream) {
    stream.events_complete = stream.events_recorded;
    if (&stream == null_streams_[current_device].get())
      complete_streams([&](Stream& each) { return &each.gpu == &stream.gpu && each.blocking; });
    return wait(stream.gpu);
  }

  hipError_t synchronize(Gpu& gpu) {
    complete_streams([&](Stream& each) { return &each.gpu == &gpu; });
    return wait(gpu);
  }

  std::recursive_mutex mutex;  // Recursive, as exit() inside a call runs the library's destructors.
  std::deque<Gpu> gpus;
  Handles<hipStream_t, Stream> streams;
  hipError_t sticky_error = hipSuccess;

 private:
  explicit Runtime(const std::vector<int>& visible)
      : reset_watch_(visible.empty() ? 0 : visible[0]) {
    for (int number : visible)
      null_streams_.push_back(std::make_shared<Stream>(gpus.emplace_back(number, gpus.size())));
  }

  template <class Test>
  void complete_streams(Test test) {
    for (const auto& each : null_streams_)
      if (test(*each)) each->events_complete = each->events_recorded;
    for (const auto& [handle, each] : streams)
      if (test(*each)) each->events_complete = each->events_recorded;
  }

  ResetWatch reset_watch_;
  std::vector<std::shared_ptr<Stream>> null_streams_;
};

// Made by the first call and not on loading, so a process can still set its masks in between.
inline Runtime& runtime() {
  static Runtime& instance = *new Runtime;
  return instance;
}

template <class Body>
hipError_t hip_call(Body body) {
  Runtime& hip = runtime();
  const std::lock_guard lock(hip.mutex);
  hipError_t status = hip.gpus.empty() ? hipErrorNoDevice : hip.sticky_error;
  if (status == hipSuccess) status = body(hip);
  if (status != hipSuccess && status != hipErrorNotReady) last_error = status;
  return status;
}

}  // namespace standin
