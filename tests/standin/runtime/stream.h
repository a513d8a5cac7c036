// Streams, and the operations that they run or capture.
#pragma once
#include <hip/hip_runtime_api.h>

#include <functional>

#include "gpu.h"

namespace standin {

using Operation = std::function<void(Gpu&)>;
using Graph = std::vector<Operation>;

struct Stream {
  explicit Stream(Gpu& gpu, bool blocking = true) : gpu(gpu), blocking(blocking) {}

  Gpu& gpu;
  const bool blocking;  // Ordered with the null stream.
  uint64_t events_recorded = 0, events_complete = 0;

  bool capturing = false;
  // Outlasts the capture, as in HIP 6.2: the stream is useless until a new capture begins on it.
  bool invalidated = false;
  hipStreamCaptureMode capture_mode = hipStreamCaptureModeGlobal;
  Graph captured;

  std::optional<Gemm> awaiting_helper;

  hipError_t submit(Operation operation) {
    if (invalidated) return hipErrorStreamCaptureInvalidated;
    if (capturing) {
      captured.push_back(std::move(operation));
    } else {
      gpu.clock.advance(kLaunchGapUs);
      operation(gpu);
    }
    return hipSuccess;
  }

  hipError_t invalidate(hipError_t error = hipErrorStreamCaptureUnsupported) {
    invalidated = true;
    return error;
  }
};

}  // namespace standin
