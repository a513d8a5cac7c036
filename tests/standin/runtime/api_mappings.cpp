// HIP's virtual memory management. It refuses what HIP, or ROCr beneath it, would.
#include "runtime.h"

using namespace standin;

static auto& physicals = *new Handles<hipMemGenericAllocationHandle_t, Physical>;

template <class Body>
static hipError_t mapping_call(Body body) {
  return hip_call([&](Runtime& hip) { return settings().vmm ? body(hip) : hipErrorNotSupported; });
}

static bool whole_pages(size_t bytes) { return bytes && bytes % kPageBytes == 0; }

static bool describes_device_memory(const Runtime& hip, const hipMemAllocationProp* properties) {
  return properties && properties->type == hipMemAllocationTypePinned &&
         properties->location.type == hipMemLocationTypeDevice &&
         hip.has_device(properties->location.id);
}

hipError_t hipMemGetAllocationGranularity(size_t* bytes, const hipMemAllocationProp* properties,
                                          hipMemAllocationGranularity_flags option) {
  return mapping_call([&](Runtime& hip) {
    if (!bytes || !describes_device_memory(hip, properties) ||
        unsigned(option) > hipMemAllocationGranularityRecommended)
      return hipErrorInvalidValue;
    *bytes = option == hipMemAllocationGranularityMinimum ? kPageBytes : kBlockBytes;
    return hipSuccess;
  });
}

// As on ROCm, the alignment is checked and then ignored. The address is only ever a hint.
hipError_t hipMemAddressReserve(void** pointer, size_t bytes, size_t alignment, void*,
                                unsigned long long flags) {
  return mapping_call([&](Runtime&) {
    if (!pointer || flags) return hipErrorInvalidValue;
    if (!whole_pages(bytes) || alignment & (alignment - 1)) return hipErrorOutOfMemory;
    return (*pointer = allocations.reserve(bytes)) ? hipSuccess : hipErrorOutOfMemory;
  });
}

hipError_t hipMemAddressFree(void* pointer, size_t bytes) {
  return mapping_call([&](Runtime&) {
    const Range range = range_at(pointer, bytes);
    Allocation* reservation = allocations.reservation_holding(range);
    if (!reservation || !(reservation->usable == range) || !mappings.overlapping(range).empty())
      return hipErrorInvalidValue;
    allocations.release(*reservation);
    return hipSuccess;
  });
}

hipError_t hipMemCreate(hipMemGenericAllocationHandle_t* handle, size_t bytes,
                        const hipMemAllocationProp* properties, unsigned long long flags) {
  return mapping_call([&](Runtime& hip) {
    if (!handle || !whole_pages(bytes) || flags || !describes_device_memory(hip, properties))
      return hipErrorInvalidValue;
    if (unsigned(properties->requestedHandleType) > hipMemHandleTypePosixFileDescriptor)
      return hipErrorNotSupported;
    Gpu& gpu = hip.gpus[properties->location.id];
    gpu.start();
    if (bytes > settings().memory_bytes - gpu.used_bytes) return hipErrorOutOfMemory;
    const int file = memfd_create("standin", MFD_CLOEXEC);
    if (file < 0 || ftruncate(file, bytes) != 0)
      fatal(std::string("cannot make physical memory: ") + std::strerror(errno));
    *handle = physicals.create(file, bytes, gpu.used_bytes);
    return hipSuccess;
  });
}

hipError_t hipMemRelease(hipMemGenericAllocationHandle_t handle) {
  return mapping_call(
      [&](Runtime&) { return physicals.destroy(handle) ? hipSuccess : hipErrorInvalidValue; });
}

hipError_t hipMemMap(void* pointer, size_t bytes, size_t offset,
                     hipMemGenericAllocationHandle_t handle, unsigned long long flags) {
  return mapping_call([&](Runtime&) {
    const Range range = range_at(pointer, bytes);
    const auto physical = physicals.find(handle);
    if (!physical || offset || flags || !whole_pages(range.begin) || !whole_pages(bytes) ||
        bytes > physical->bytes || !allocations.reservation_holding(range) ||
        !mappings.overlapping(range).empty())
      return hipErrorInvalidValue;
    // Lazy results go by address, so they would not show through an alias.
    if (physical->mapped) fatal("mapping one handle in two places at once is not implemented");
    return mappings.map(range, physical) ? hipSuccess : hipErrorOutOfMemory;
  });
}

// Empty unless the range is made of whole mappings, with no gap.
static std::vector<Mapping*> mappings_making_up(Range range) {
  const std::vector<Mapping*> found = mappings.overlapping(range);
  for (const Mapping* mapping : found) {
    if (mapping->range.begin != range.begin) return {};
    range.begin = mapping->range.end;
  }
  return range.empty() ? found : std::vector<Mapping*>{};
}

hipError_t hipMemSetAccess(void* pointer, size_t bytes, const hipMemAccessDesc* grants,
                           size_t count) {
  return mapping_call([&](Runtime& hip) {
    const std::vector<Mapping*> found = mappings_making_up(range_at(pointer, bytes));
    if (found.empty() || !grants || !count) return hipErrorInvalidValue;
    for (const hipMemAccessDesc* grant = grants; grant != grants + count; grant++) {
      const unsigned access = grant->flags;
      if (grant->location.type != hipMemLocationTypeDevice || !hip.has_device(grant->location.id) ||
          (access != kNoAccess && access != kRead && access != kReadWrite))
        return hipErrorInvalidValue;
      for (Mapping* mapping : found)
        mapping->set_access(hip.gpus[grant->location.id].number, Access(access));
    }
    return hipSuccess;
  });
}

hipError_t hipMemUnmap(void* pointer, size_t bytes) {
  return mapping_call([&](Runtime& hip) {
    const Range range = range_at(pointer, bytes);
    Mapping* mapping = mappings.at(range.begin);
    if (!mapping || !(mapping->range == range)) return hipErrorInvalidValue;
    if (const hipError_t error = hip.synchronize(*hip.stream(nullptr))) return error;
    // While its handle lives, the memory can be mapped again and read.
    if (mapping->physical.use_count() > 1) writes.settle_unless_stale(range);
    writes.note_overwritten(range);
    mappings.unmap(*mapping);
    return hipSuccess;
  });
}
