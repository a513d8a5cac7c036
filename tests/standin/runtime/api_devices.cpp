// HIP's calls that count, choose and describe devices.
#include "runtime.h"

using namespace standin;

static int pci_bus_of(int gpu) { return 3 + 3 * (gpu / settings().partitions); }
static int pci_function_of(int gpu) { return gpu % settings().partitions; }

static hipDeviceProp_t describe(int gpu) {
  const Settings& all = settings();
  const bool is_radeon = all.arch.rfind("gfx1", 0) == 0;
  const char* features = is_radeon ? "" : ":sramecc+:xnack-";
  hipDeviceProp_t device{};
  std::snprintf(device.name, sizeof device.name, "Stand-in %s", all.model.c_str());
  std::snprintf(device.gcnArchName, sizeof device.gcnArchName, "%s%s", all.arch.c_str(), features);
  uuid_of(gpu).copy(device.uuid.bytes, sizeof device.uuid.bytes, std::strlen("GPU-"));
  device.pciBusID = pci_bus_of(gpu);
  device.major = std::atoi(all.arch.substr(3, all.arch.size() - 5).c_str());
  device.minor = all.arch[all.arch.size() - 2] - '0';
  device.multiProcessorCount = all.cus;
  device.warpSize = is_radeon ? 32 : 64;
  device.totalGlobalMem = all.memory_bytes;
  device.l2CacheSize = 4 << 20;
  device.sharedMemPerBlock = device.sharedMemPerMultiprocessor = 64 << 10;
  device.maxSharedMemoryPerMultiProcessor = 64 << 10;
  device.clockRate = 2'100'000;
  device.memoryClockRate = 1'300'000;
  device.memoryBusWidth = is_radeon ? 256 : 4096;
  device.maxThreadsPerBlock = 1024;
  std::fill_n(device.maxThreadsDim, 3, 1024);
  std::fill_n(device.maxGridSize, 3, INT32_MAX);
  return device;
}

hipError_t hipRuntimeGetVersion(int* version) {
  if (!version) return hipErrorInvalidValue;
  *version = HIP_VERSION;
  return hipSuccess;
}

hipError_t hipGetDeviceCount(int* count) {
  if (count) *count = runtime().gpus.size();
  return hip_call([&](Runtime&) { return count ? hipSuccess : hipErrorInvalidValue; });
}

hipError_t hipGetDevice(int* device) {
  return hip_call([&](Runtime&) {
    if (!device) return hipErrorInvalidValue;
    *device = current_device;
    return hipSuccess;
  });
}

hipError_t hipSetDevice(int device) {
  return hip_call([&](Runtime& hip) {
    if (!hip.has_device(device)) return hipErrorInvalidDevice;
    current_device = device;
    return hipSuccess;
  });
}

hipError_t hipGetDevicePropertiesR0600(hipDeviceProp_t* properties, int device) {
  return hip_call([&](Runtime& hip) {
    if (!properties) return hipErrorInvalidValue;
    if (!hip.has_device(device)) return hipErrorInvalidDevice;
    static std::optional<hipDeviceProp_t> known[kMaxGpus];  // The library asks on every launch.
    if (!known[device]) known[device] = describe(hip.gpus[device].number);
    *properties = *known[device];
    return hipSuccess;
  });
}

hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int device) {
  return hip_call([&](Runtime& hip) {
    if (!value) return hipErrorInvalidValue;
    if (!hip.has_device(device)) return hipErrorInvalidDevice;
    if (attribute != hipDeviceAttributeMultiprocessorCount &&
        attribute != hipDeviceAttributePhysicalMultiProcessorCount)
      fatal("device attribute " + std::to_string(attribute) + " is not implemented");
    *value = settings().cus;
    return hipSuccess;
  });
}

hipError_t hipDeviceGetPCIBusId(char* text, int length, int device) {
  return hip_call([&](Runtime& hip) {
    if (!hip.has_device(device)) return hipErrorInvalidDevice;
    if (!text || length < 0) return hipErrorInvalidValue;
    const int gpu = hip.gpus[device].number;
    const int needed =
        std::snprintf(text, length, "0000:%02x:00.%d", pci_bus_of(gpu), pci_function_of(gpu));
    return needed < length ? hipSuccess : hipErrorInvalidValue;
  });
}

hipError_t hipDeviceSynchronize() {
  return hip_call([&](Runtime& hip) {
    if (hip.breaks_capture(true)) return hipErrorStreamCaptureUnsupported;
    return hip.synchronize(hip.gpu());
  });
}
