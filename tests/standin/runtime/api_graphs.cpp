// HIP's calls that capture and replay graphs.
#include "runtime.h"

using namespace standin;

static auto& graphs = *new Handles<hipGraph_t, Graph>;
static auto& executables = *new Handles<hipGraphExec_t, Graph>;

hipError_t hipStreamBeginCapture(hipStream_t handle, hipStreamCaptureMode mode) {
  return hip_call([&](Runtime& hip) {
    if (!settings().graphs) return hipErrorNotSupported;
    const auto stream = hip.stream(handle);
    if (!stream) return hipErrorContextIsDestroyed;
    if (!handle) return hipErrorStreamCaptureUnsupported;
    if (unsigned(mode) > hipStreamCaptureModeRelaxed) return hipErrorInvalidValue;
    if (stream->capturing) return hipErrorIllegalState;
    stream->capturing = true;
    stream->invalidated = false;
    stream->capture_mode = mode;
    return hipSuccess;
  });
}

hipError_t hipStreamEndCapture(hipStream_t handle, hipGraph_t* graph) {
  return hip_call([&](Runtime& hip) {
    if (!graph) return hipErrorInvalidValue;
    const auto stream = hip.stream(handle);
    if (!stream) return hipErrorContextIsDestroyed;
    if (!stream->capturing) return hipErrorIllegalState;
    stream->capturing = false;
    Graph captured = std::exchange(stream->captured, {});
    *graph = stream->invalidated ? nullptr : graphs.create(std::move(captured));
    return *graph ? hipSuccess : hipErrorStreamCaptureInvalidated;
  });
}

hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t* executable, hipGraph_t handle,
                                        unsigned long long flags) {
  return hip_call([&](Runtime&) {
    const auto graph = graphs.find(handle);
    const bool known_flags = flags == 0 || flags == hipGraphInstantiateFlagAutoFreeOnLaunch ||
                             flags == hipGraphInstantiateFlagUseNodePriority;
    if (!executable || !graph || !known_flags) return hipErrorInvalidValue;
    *executable = executables.create(*graph);
    return hipSuccess;
  });
}

hipError_t hipGraphUpload(hipGraphExec_t handle, hipStream_t stream) {
  return hip_call([&](Runtime& hip) {
    if (!executables.find(handle)) return hipErrorInvalidValue;
    return hip.stream(stream) ? hipSuccess : hipErrorContextIsDestroyed;
  });
}

hipError_t hipGraphLaunch(hipGraphExec_t handle, hipStream_t stream_handle) {
  return hip_call([&](Runtime& hip) {
    const auto graph = executables.find(handle);
    const auto stream = hip.stream(stream_handle);
    if (!graph) return hipErrorInvalidValue;
    if (!stream) return hipErrorContextIsDestroyed;
    if (stream->invalidated) return hipErrorStreamCaptureInvalidated;
    if (stream->capturing) return stream->invalidate();
    stream->gpu.start_graph();
    for (const Operation& operation : *graph) operation(stream->gpu);
    return hipSuccess;
  });
}

hipError_t hipGraphDestroy(hipGraph_t handle) {
  return hip_call([&](Runtime&) {
    if (!handle) return hipErrorInvalidValue;
    return graphs.destroy(handle) ? hipSuccess : hipErrorIllegalState;
  });
}

hipError_t hipGraphExecDestroy(hipGraphExec_t handle) {
  return hip_call(
      [&](Runtime&) { return executables.destroy(handle) ? hipSuccess : hipErrorInvalidValue; });
}
