// HIP's calls that load and launch kernels. Code objects are never read: the name says enough.
#include "arguments.h"
#include "runtime.h"

using namespace standin;

struct Module {};

static auto& modules = *new Handles<hipModule_t, Module>;
static auto& kernels = *new Handles<hipFunction_t, Kernel>;
static auto& kernels_by_name = *new std::unordered_map<std::string, hipFunction_t>;
static auto& shapes_launched = *new std::unordered_set<uint64_t>;

hipError_t hipModuleLoadData(hipModule_t* handle, const void* image) {
  return hip_call([&](Runtime& hip) {
    if (hip.breaks_capture()) return hipErrorStreamCaptureUnsupported;
    if (!handle || !image) return hipErrorInvalidValue;
    *handle = modules.create();
    return hipSuccess;
  });
}

hipError_t hipModuleLoad(hipModule_t* handle, const char* path) {
  return hip_call([&](Runtime&) {
    if (path && access(path, R_OK) != 0) return hipErrorFileNotFound;
    return hipModuleLoadData(handle, path);
  });
}

// Exempt from the sticky error, or the library's destructors would bury the log in complaints.
hipError_t hipModuleUnload(hipModule_t handle) {
  const std::lock_guard lock(runtime().mutex);
  return modules.destroy(handle) ? hipSuccess : hipErrorNotFound;
}

hipError_t hipModuleGetFunction(hipFunction_t* handle, hipModule_t module, const char* name) {
  return hip_call([&](Runtime&) {
    if (!handle || !name) return hipErrorInvalidValue;
    if (!modules.find(module)) return hipErrorNotFound;
    hipFunction_t& known = kernels_by_name[name];
    if (!known) known = kernels.create(name);
    *handle = known;
    return hipSuccess;
  });
}

static Arguments packed_arguments(const Kernel& kernel, void** extra) {
  if (!extra || extra[0] != HIP_LAUNCH_PARAM_BUFFER_POINTER ||
      extra[2] != HIP_LAUNCH_PARAM_BUFFER_SIZE)
    fatal("arguments not passed as one buffer: " + kernel.name);
  return {kernel, extra[1], *static_cast<size_t*>(extra[3])};
}

static hipError_t submit_gemm(Stream& stream, const Gemm& gemm) {
  return stream.submit([launched = std::make_shared<const Gemm>(gemm)](Gpu& gpu) {
    gpu.run(launched);
  });
}

// A split-K kernel and its helper become one GEMM, which runs when the helper arrives.
static hipError_t launch_helper(Stream& stream, const Arguments& arguments) {
  std::optional<Gemm> gemm = std::exchange(stream.awaiting_helper, std::nullopt);
  arguments.expect(gemm.has_value(), "a helper with no split-K kernel before it");
  decode_helper(arguments, *gemm);
  if (!stream.capturing) stream.gpu.clock.advance(kLaunchGapUs);
  return submit_gemm(stream, *gemm);
}

static hipError_t launch_main(Stream& stream, const Gemm& gemm) {
  if (stream.awaiting_helper) fatal("no helper followed " + stream.awaiting_helper->kernel->name);
  // On ROCm, the first call for a shape does set-up work that cannot be captured.
  if (!stream.capturing)
    shapes_launched.insert(gemm.shape_hash());
  else if (!shapes_launched.count(gemm.shape_hash()))
    return stream.invalidate();
  if (!needs_helper(gemm)) return submit_gemm(stream, gemm);
  stream.awaiting_helper = gemm;
  return hipSuccess;
}

// Declared in hip_ext.h, which needs HIP's own compiler. Global sizes are in work-items.
extern "C" hipError_t hipExtModuleLaunchKernel(hipFunction_t handle, uint32_t global_x,
                                               uint32_t global_y, uint32_t global_z,
                                               uint32_t local_x, uint32_t local_y, uint32_t local_z,
                                               size_t, hipStream_t stream_handle, void**,
                                               void** extra, hipEvent_t start, hipEvent_t stop,
                                               uint32_t) {
  return hip_call([&](Runtime& hip) {
    const auto kernel = kernels.find(handle);
    const auto stream = hip.stream(stream_handle);
    if (!stream) return hipErrorInvalidValue;
    if (!kernel) return hipErrorInvalidHandle;
    if (stream->invalidated) return hipErrorStreamCaptureInvalidated;
    if (start || stop) fatal("events passed to a launch are not implemented");
    const uint64_t global = uint64_t(global_x) * global_y * global_z;
    const uint64_t local = uint64_t(local_x) * local_y * local_z;
    if (global == 0 || local == 0 || local > 1024) return hipErrorInvalidConfiguration;

    const Arguments arguments = packed_arguments(*kernel, extra);
    if (kernel->is_helper) return launch_helper(*stream, arguments);
    Gemm gemm = decode_main(arguments, global / local);
    gemm.geometry_hash = hash_of({global_x, global_y, global_z, local, gemm.k_parts});
    return launch_main(*stream, gemm);
  });
}
