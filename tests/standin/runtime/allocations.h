// Device memory: anonymous mappings, so pages that nobody touches cost nothing.
#pragma once
#include <sys/mman.h>

#include <map>

#include "matmul.h"

namespace standin {

struct Allocation {
  Range usable;
  // Wider, and kept after hipFree: a pointer past the end or into freed memory must never pass
  // for a host pointer or for a newer allocation.
  Range reserved;
  int gpu;
  bool live = true;
};

class Allocations {
 public:
  // Null if the host has no room.
  void* allocate(size_t bytes, int gpu) {
    constexpr size_t kHugePage = 2 << 20;
    const size_t reserved_bytes = round_up(bytes, kHugePage) + 3 * kHugePage;
    void* reserved = mmap(nullptr, reserved_bytes, PROT_READ | PROT_WRITE, kMapFlags, -1, 0);
    if (reserved == MAP_FAILED) return nullptr;
    if (bytes >= kHugePage) madvise(reserved, reserved_bytes, MADV_HUGEPAGE);
    madvise(reserved, reserved_bytes, MADV_DONTDUMP);
    void* start = reinterpret_cast<void*>(round_up(Address(reserved) + 1, kHugePage));
    const Allocation allocation{range_at(start, bytes), range_at(reserved, reserved_bytes), gpu};
    by_end_.emplace(allocation.reserved.end, allocation);
    return start;
  }

  void release(Allocation& allocation) {
    const auto [begin, end] = allocation.reserved;
    mmap(reinterpret_cast<void*>(begin), end - begin, PROT_NONE, kMapFlags | MAP_FIXED, -1, 0);
    allocation.live = false;
  }

  // Null for a host address.
  Allocation* around(Address address) {
    const auto found = by_end_.upper_bound(address);
    if (found == by_end_.end() || address < found->second.reserved.begin) return nullptr;
    return &found->second;
  }

  // The live allocation that holds all of a range, or null.
  Allocation* holding(Range range) {
    Allocation* found = around(range.begin);
    const bool holds = found && found->live && found->usable.begin <= range.begin &&
                       range.begin <= range.end && range.end <= found->usable.end;
    return holds ? found : nullptr;
  }

 private:
  static constexpr int kMapFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  std::map<Address, Allocation> by_end_;
};

inline Allocations& allocations = *new Allocations;

}  // namespace standin
