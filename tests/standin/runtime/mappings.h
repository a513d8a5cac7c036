// Physical memory, and where it is mapped into reserved addresses.
#pragma once
#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <map>

#include "matmul.h"

namespace standin {

constexpr size_t kPageBytes = 4096, kBlockBytes = 2 << 20;
constexpr int kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

// The values of hipMemAccessFlags.
enum Access { kNoAccess = 0, kRead = 1, kReadWrite = 3 };

inline void make_inaccessible(Range range) {
  mmap(reinterpret_cast<void*>(range.begin), range.end - range.begin, PROT_NONE,
       kAnonymous | MAP_FIXED, -1, 0);
}

// A file, so that the contents outlast a mapping. Its handle and its mapping both keep it alive.
struct Physical {
  Physical(int file, size_t bytes, size_t& used_bytes)
      : file(file), bytes(bytes), used_bytes(used_bytes) {
    used_bytes += bytes;
  }
  Physical(const Physical&) = delete;
  ~Physical() {
    close(file);
    used_bytes -= bytes;
  }

  const int file;
  const size_t bytes;
  size_t& used_bytes;  // Of its GPU.
  bool mapped = false;
};

struct Mapping {
  Range range;
  std::shared_ptr<Physical> physical;
  std::array<Access, kMaxGpus> access{};
  bool opened = false;
  std::chrono::steady_clock::time_point loses_stores_until{};

  // The host's pages stay open once opened: a lazy result may need them after access is withdrawn.
  void set_access(int gpu, Access granted) {
    access[gpu] = granted;
    if (opened || granted == kNoAccess) return;
    opened = true;
    mprotect(reinterpret_cast<void*>(range.begin), range.end - range.begin, PROT_READ | PROT_WRITE);
    if (settings().arch == "gfx1201")
      loses_stores_until = std::chrono::steady_clock::now() + std::chrono::milliseconds(2);
  }
};

class Mappings {
 public:
  bool map(Range range, const std::shared_ptr<Physical>& physical) {
    if (mmap(reinterpret_cast<void*>(range.begin), range.end - range.begin, PROT_NONE,
             MAP_SHARED | MAP_FIXED, physical->file, 0) == MAP_FAILED)
      return false;
    physical->mapped = true;
    by_end_.emplace(range.end, Mapping{range, physical});
    return true;
  }

  void unmap(Mapping& mapping) {
    const Range range = mapping.range;
    make_inaccessible(range);
    mapping.physical->mapped = false;
    by_end_.erase(range.end);
  }

  Mapping* at(Address address) {
    const auto found = by_end_.upper_bound(address);
    if (found == by_end_.end() || address < found->second.range.begin) return nullptr;
    return &found->second;
  }

  std::vector<Mapping*> overlapping(Range range) {
    std::vector<Mapping*> found;
    for (auto each = by_end_.upper_bound(range.begin);
         each != by_end_.end() && each->second.range.overlaps(range); ++each)
      found.push_back(&each->second);
    return found;
  }

  // The parts of a range in which a store made now would arrive.
  std::vector<Range> keeping_stores(Range range) {
    std::vector<Range> parts;
    for (const Mapping* mapping : overlapping(range)) {
      if (std::chrono::steady_clock::now() >= mapping->loses_stores_until) continue;
      if (range.begin < mapping->range.begin) parts.push_back({range.begin, mapping->range.begin});
      range.begin = std::min(range.end, mapping->range.end);
    }
    if (!range.empty()) parts.push_back(range);
    return parts;
  }

 private:
  std::map<Address, Mapping> by_end_;
};

inline Mappings& mappings = *new Mappings;

}  // namespace standin
