// HIP's calls that report and name errors.
#include "runtime.h"

using namespace standin;

struct ErrorText {
  hipError_t error;
  const char *name, *description;
};

static const ErrorText& text_of(hipError_t error) {
#define ERROR_TEXT(error, description) {error, #error, description}
  static const ErrorText texts[] = {
      ERROR_TEXT(hipErrorUnknown, "unknown error"),
      ERROR_TEXT(hipSuccess, "no error"),
      ERROR_TEXT(hipErrorInvalidValue, "invalid argument"),
      ERROR_TEXT(hipErrorOutOfMemory, "out of memory"),
      ERROR_TEXT(hipErrorInvalidConfiguration, "invalid configuration argument"),
      ERROR_TEXT(hipErrorInvalidMemcpyDirection, "invalid copy direction for memcpy"),
      ERROR_TEXT(hipErrorNoDevice, "no ROCm-capable device is detected"),
      ERROR_TEXT(hipErrorInvalidDevice, "invalid device ordinal"),
      ERROR_TEXT(hipErrorFileNotFound, "file not found"),
      ERROR_TEXT(hipErrorInvalidHandle, "invalid resource handle"),
      ERROR_TEXT(hipErrorIllegalState, "the operation cannot be performed in the present state"),
      ERROR_TEXT(hipErrorNotFound, "named symbol not found"),
      ERROR_TEXT(hipErrorNotReady, "device not ready"),
      ERROR_TEXT(hipErrorIllegalAddress, "an illegal memory access was encountered"),
      ERROR_TEXT(hipErrorContextIsDestroyed, "context is destroyed"),
      ERROR_TEXT(hipErrorNotSupported, "operation not supported"),
      ERROR_TEXT(hipErrorStreamCaptureUnsupported,
                 "operation not permitted when stream is capturing"),
      ERROR_TEXT(hipErrorStreamCaptureInvalidated,
                 "operation failed due to a previous error during capture"),
      ERROR_TEXT(hipErrorStreamCaptureImplicit,
                 "operation would make the legacy stream depend on a capturing blocking stream"),
      ERROR_TEXT(hipErrorCapturedEvent,
                 "operation not permitted on an event last recorded in a capturing stream"),
  };
#undef ERROR_TEXT
  for (const ErrorText& text : texts)
    if (text.error == error) return text;
  return texts[0];
}

const char* hipGetErrorName(hipError_t error) { return text_of(error).name; }

const char* hipGetErrorString(hipError_t error) { return text_of(error).description; }

hipError_t hipGetLastError() {
  return hip_call([](Runtime&) { return hipSuccess; }) == hipErrorIllegalAddress
             ? hipErrorIllegalAddress
             : std::exchange(last_error, hipSuccess);
}
