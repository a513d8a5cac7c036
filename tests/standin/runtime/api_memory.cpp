// HIP's calls that allocate, copy and fill memory.
#include <algorithm>
#include <set>
#include <vector>

#include "runtime.h"

using namespace standin;

hipError_t hipMalloc(void** pointer, size_t bytes) {
  return hip_call([&](Runtime& hip) {
    if (hip.breaks_capture()) return hipErrorStreamCaptureUnsupported;
    if (!pointer) return hipErrorInvalidValue;
    *pointer = nullptr;
    if (bytes == 0) return hipSuccess;
    Gpu& gpu = hip.gpu();
    gpu.start();
    if (bytes > settings().memory_bytes - gpu.used_bytes) return hipErrorOutOfMemory;
    if (!(*pointer = allocations.allocate(bytes, gpu.number))) return hipErrorOutOfMemory;
    gpu.used_bytes += bytes;
    return hipSuccess;
  });
}

hipError_t hipFree(void* pointer) {
  return hip_call([&](Runtime& hip) {
    if (hip.breaks_capture()) return hipErrorStreamCaptureUnsupported;
    if (!pointer) return hipSuccess;
    Allocation* allocation = allocations.holding(range_at(pointer, 1));
    if (!allocation || allocation->is_reservation || allocation->usable.begin != Address(pointer))
      return hipErrorInvalidValue;
    Gpu& gpu = *std::find_if(hip.gpus.begin(), hip.gpus.end(),
                             [&](const Gpu& each) { return each.number == allocation->gpu; });
    if (const hipError_t error = hip.synchronize(gpu)) return error;
    gpu.used_bytes -= allocation->usable.end - allocation->usable.begin;
    writes.note_overwritten(allocation->reserved);
    copies.forget(*allocation);
    allocations.release(*allocation);
    return hipSuccess;
  });
}

// The library wants this for grouped GEMMs only, so ordinary host memory will do.
hipError_t hipHostMalloc(void** pointer, size_t bytes, unsigned) {
  return hip_call([&](Runtime& hip) {
    if (hip.breaks_capture()) return hipErrorStreamCaptureUnsupported;
    if (!pointer) return hipErrorInvalidValue;
    *pointer = bytes ? std::malloc(bytes) : nullptr;
    return *pointer || !bytes ? hipSuccess : hipErrorOutOfMemory;
  });
}

static std::set<const void*> pinned;

hipError_t hipHostAlloc(void** pointer, size_t bytes, unsigned flags) {
  const hipError_t error = hipHostMalloc(pointer, bytes, flags);
  if (!error) pinned.insert(*pointer);
  return error;
}

// Memory that nobody has written holds nothing in particular, so copying it can be skipped.
static bool is_untouched(const void* start, size_t bytes) {
  std::vector<unsigned char> resident(bytes / kPageBytes + 1);
  return mincore(const_cast<void*>(start), bytes, resident.data()) == 0 &&
         std::none_of(resident.begin(), resident.end(), [](unsigned char page) { return page & 1; });
}

hipError_t hipMemGetInfo(size_t* free_bytes, size_t* total_bytes) {
  return hip_call([&](Runtime& hip) {
    if (free_bytes) *free_bytes = settings().memory_bytes - hip.gpu().used_bytes;
    if (total_bytes) *total_bytes = settings().memory_bytes;
    return hipSuccess;
  });
}

static void require_still_allocated(const void* pointer, size_t bytes) {
  if (allocations.around(Address(pointer)) && !allocations.holding(range_at(pointer, bytes)))
    fatal("a graph uses memory that has been freed");
}

// Zeroing gives whole pages back, so that a cleared workspace costs nothing.
static void fill_bytes(void* start, int value, size_t bytes) {
  constexpr size_t kWorthACall = 1 << 20;
  const bool discard = value == 0 && bytes >= kWorthACall && Address(start) % kPageBytes == 0;
  size_t discarded = discard ? bytes / kPageBytes * kPageBytes : 0;
  // A mapping is a file, whose pages would come back unchanged after MADV_DONTNEED.
  const int advice = mappings.at(Address(start)) ? MADV_REMOVE : MADV_DONTNEED;
  if (discard && madvise(start, discarded, advice) != 0) discarded = 0;
  std::memset(static_cast<char*>(start) + discarded, value, bytes - discarded);
}

hipError_t hipMemsetAsync(void* target, int value, size_t bytes, hipStream_t handle) {
  return hip_call([&](Runtime& hip) {
    const auto stream = hip.stream(handle);
    if (!stream) return hipErrorContextIsDestroyed;
    if (bytes == 0) return hipSuccess;
    if (!allocations.holding(range_at(target, bytes))) return hipErrorInvalidValue;
    return stream->submit([=](Gpu& gpu) {
      require_still_allocated(target, bytes);
      if (!gpu.touch(range_at(target, bytes), kReadWrite)) return;
      copies.catch_up(range_at(target, bytes));
      for (const Range part : mappings.keeping_stores(range_at(target, bytes))) {
        fill_bytes(reinterpret_cast<void*>(part.begin), value, part.end - part.begin);
        writes.note_overwritten(part);
      }
      gpu.clock.advance(transfer_us(bytes));
    });
  });
}

hipError_t hipMemcpyAsync(void* target, const void* source, size_t bytes, hipMemcpyKind kind,
                          hipStream_t handle) {
  return hip_call([&](Runtime& hip) {
    const auto stream = hip.stream(handle);
    if (!stream) return hipErrorContextIsDestroyed;
    if (unsigned(kind) > hipMemcpyDefault) return hipErrorInvalidMemcpyDirection;
    if (bytes == 0) return hipSuccess;
    if (!target || !source) return hipErrorInvalidValue;
    const bool to_device = allocations.around(Address(target));
    const bool from_device = allocations.around(Address(source));
    if ((to_device && !allocations.holding(range_at(target, bytes))) ||
        (from_device && !allocations.holding(range_at(source, bytes))))
      return hipErrorInvalidValue;
    if (!to_device && !from_device && kind != hipMemcpyDefault && kind != hipMemcpyHostToHost)
      return hipErrorInvalidValue;

    // A copy to pageable memory waits for the stream, whatever the function's name says.
    if (!to_device && !pinned.count(target) && !stream->capturing && !stream->invalidated) {
      stream->gpu.touch(range_at(source, bytes), kRead);  // So the wait covers its own fault.
      if (const hipError_t error = hip.synchronize(*stream)) return error;
    }
    return stream->submit([=](Gpu& gpu) {
      require_still_allocated(source, bytes);
      require_still_allocated(target, bytes);
      const Range from = range_at(source, bytes), to = range_at(target, bytes);
      if (!gpu.touch(from, kRead) || !gpu.touch(to, kReadWrite)) return;
      if (from_device) writes.settle(from);
      if (copies.defer(from, to)) {
        writes.note_overwritten(to);
      } else {
        copies.catch_up(from);
        copies.catch_up(to);
        if (pinned.count(target) && is_untouched(source, bytes)) return;
        for (const Range part : mappings.keeping_stores(to)) {
          std::memmove(reinterpret_cast<void*>(part.begin),
                       static_cast<const char*>(source) + (part.begin - to.begin),
                       part.end - part.begin);
          if (to_device) writes.note_overwritten(part);
        }
      }
      gpu.clock.advance(transfer_us(bytes));
    });
  });
}

template <class Submit>
static hipError_t on_null_stream(Submit submit) {
  return hip_call([&](Runtime& hip) {
    if (hip.breaks_capture(true)) return hipErrorStreamCaptureImplicit;
    if (const hipError_t error = hip.synchronize(*hip.stream(nullptr))) return error;
    return submit();
  });
}

hipError_t hipMemset(void* target, int value, size_t bytes) {
  return on_null_stream([&] { return hipMemsetAsync(target, value, bytes, nullptr); });
}

hipError_t hipMemcpy(void* target, const void* source, size_t bytes, hipMemcpyKind kind) {
  return on_null_stream([&] { return hipMemcpyAsync(target, source, bytes, kind, nullptr); });
}
