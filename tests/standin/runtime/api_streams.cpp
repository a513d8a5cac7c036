// HIP's calls on streams.
#include "runtime.h"

using namespace standin;

hipError_t hipStreamCreateWithFlags(hipStream_t* handle, unsigned flags) {
  return hip_call([&](Runtime& hip) {
    if (!handle || (flags != hipStreamDefault && flags != hipStreamNonBlocking))
      return hipErrorInvalidValue;
    *handle = hip.streams.create(hip.gpu(), flags == hipStreamDefault);
    return hipSuccess;
  });
}

hipError_t hipStreamDestroy(hipStream_t handle) {
  return hip_call([&](Runtime& hip) {
    if (!handle) return hipErrorInvalidHandle;
    return hip.streams.destroy(handle) ? hipSuccess : hipErrorContextIsDestroyed;
  });
}

hipError_t hipStreamSynchronize(hipStream_t handle) {
  return hip_call([&](Runtime& hip) {
    const auto stream = hip.stream(handle);
    if (!stream) return hipErrorContextIsDestroyed;
    if (stream->capturing || stream->invalidated) return stream->invalidate();
    if (handle && hip.breaks_capture()) return hipErrorStreamCaptureUnsupported;
    return hip.synchronize(*stream);
  });
}
