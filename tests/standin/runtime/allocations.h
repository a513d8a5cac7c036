// Device memory: anonymous mappings, so pages that nobody touches cost nothing.
#pragma once
#include <sys/mman.h>

#include <map>
#include <optional>

#include "mappings.h"

namespace standin {

struct Allocation {
  Range usable;
  // Wider, and kept after hipFree: a pointer past the end or into freed memory must never pass
  // for a host pointer or for a newer allocation.
  Range reserved;
  int gpu;
  bool is_reservation;  // Addresses only: what is there is up to `mappings`.
  bool live = true;
};

class Allocations {
 public:
  // Null if the host has no room.
  void* allocate(size_t bytes, int gpu) {
    const size_t reserved_bytes = round_up(bytes, kBlockBytes) + 3 * kBlockBytes;
    void* reserved = mmap(nullptr, reserved_bytes, PROT_READ | PROT_WRITE, kAnonymous, -1, 0);
    if (reserved == MAP_FAILED) return nullptr;
    if (bytes >= kBlockBytes) madvise(reserved, reserved_bytes, MADV_HUGEPAGE);
    madvise(reserved, reserved_bytes, MADV_DONTDUMP);
    void* start = reinterpret_cast<void*>(round_up(Address(reserved) + 1, kBlockBytes));
    add({range_at(start, bytes), range_at(reserved, reserved_bytes), gpu, false});
    return start;
  }

  // Starts on an odd page, so that a caller who counts on more alignment never gets lucky.
  void* reserve(size_t bytes) {
    const size_t reserved_bytes = bytes + 2 * kBlockBytes;
    if (reserved_bytes < bytes) return nullptr;
    void* reserved = mmap(nullptr, reserved_bytes, PROT_NONE, kAnonymous, -1, 0);
    if (reserved == MAP_FAILED) return nullptr;
    void* start = reinterpret_cast<void*>((Address(reserved) + kBlockBytes) | kPageBytes);
    add({range_at(start, bytes), range_at(reserved, reserved_bytes), -1, true});
    return start;
  }

  void release(Allocation& allocation) {
    make_inaccessible(allocation.reserved);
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

  Allocation* reservation_holding(Range range) {
    Allocation* found = holding(range);
    return found && found->is_reservation ? found : nullptr;
  }

  // The first address of a range at which a GPU would fault.
  std::optional<Address> first_fault(Range range, int gpu, Access access) {
    for (Address at = range.begin; at < range.end;) {
      const Address end = accessible_until(at, gpu, access);
      if (end <= at) return at;
      at = end;
    }
    return std::nullopt;
  }

 private:
  void add(const Allocation& allocation) { by_end_.emplace(allocation.reserved.end, allocation); }

  Address accessible_until(Address address, int gpu, Access access) {
    const Allocation* found = around(address);
    if (!found || !found->live) return address;
    if (found->is_reservation) {
      const Mapping* mapping = mappings.at(address);
      return mapping && (mapping->access[gpu] & access) == access ? mapping->range.end : address;
    }
    // hipMalloc maps whole blocks, and the one below is usually mapped too: it hides underreads.
    const Address begin = found->usable.begin - (access == kRead ? kPageBytes : 0);
    const bool reaches = found->gpu == gpu && begin <= address;
    return reaches ? round_up(found->usable.end, kBlockBytes) : address;
  }

  std::map<Address, Allocation> by_end_;
};

inline Allocations& allocations = *new Allocations;

}  // namespace standin
