// Makes large copies within one allocation lazy. A worker fills its ring of inputs that way, which
// takes a GPU a millisecond and the host a second of page faults, and then nobody reads the ring.
#pragma once
#include <cstring>
#include <vector>

#include "allocations.h"

namespace standin {

class Copies {
 public:
  // False if the caller must copy at once.
  bool defer(Range from, Range to) {
    const Allocation* both = allocations.holding(from);
    if (!both || both->is_reservation || both != allocations.holding(to)) return false;
    if (to.end - to.begin < kWorthDeferringBytes && !owed_.count(both)) return false;
    owed_[both].push_back({from, to.begin});
    return true;
  }

  // Call before the host reads or writes device memory.
  void catch_up(Range range) {
    if (owed_.empty()) return;
    const auto found = owed_.find(allocations.around(range.begin));
    if (found == owed_.end()) return;
    for (const auto [from, to] : found->second)
      std::memmove(reinterpret_cast<void*>(to), reinterpret_cast<void*>(from.begin),
                   from.end - from.begin);
    owed_.erase(found);
  }

  void forget(const Allocation& freed) { owed_.erase(&freed); }

 private:
  struct Copy {
    Range from;
    Address to;
  };
  static constexpr size_t kWorthDeferringBytes = 1 << 19;

  std::map<const Allocation*, std::vector<Copy>> owed_;  // Oldest first.
};

inline Copies& copies = *new Copies;

}  // namespace standin
