// Makes results lazy. A tuner launches a million GEMMs and reads a few hundred, so a launch only
// notes what it owes D, and the first read pays.
//
// Each stretch of device memory remembers when it was last written. So overwriting an input need
// not hunt for the results that depend on it: a result finds out, when read, that it is stale.
#pragma once
#include <memory>

#include "copies.h"
#include "result.h"

namespace standin {

class Writes {
 public:
  // Call for every direct change to device memory, and when it is freed.
  void note_overwritten(Range range) { assign(range, {{}, ++now_}); }

  void note_result(const std::shared_ptr<const Gemm>& gemm, Defects defects) {
    const Range output = gemm->output();
    Write write{{gemm, defects}, ++now_};
    if (defects.partial) write.beneath = result_beneath(output);
    // Updating C in place would need the result that this one is about to replace.
    if (gemm->c_range().overlaps(output) && owes_any(output))
      write = {{}, now_, "its C was an unread result in the same place"};
    assign(output, std::move(write));
    if (owed_ > kMaxOwed) forget_older_results();
  }

  // Call before reading device memory.
  void settle(Range range) {
    for (auto at = first_in(range); starts_in(at, range); ++at) {
      const Write write = at->second.write;
      if (write.lost_because) stale(write.lost_because);
      if (write.result.gemm) pay(write);
    }
  }

  // For memory that may never be read again, where a stale result is no reason to stop.
  void settle_unless_stale(Range range) {
    for (auto at = first_in(range); starts_in(at, range); ++at) {
      const Write write = at->second.write;
      if (write.result.gemm && inputs_intact(write)) pay(write);
    }
  }

  // A result that is still owed counts as not zero, which saves computing it.
  bool holds_only_zeros(Range range) {
    copies.catch_up(range);
    const auto* bytes = reinterpret_cast<const char*>(range.begin);
    return !owes_any(range) &&
           std::all_of(bytes, bytes + (range.end - range.begin), [](char byte) { return !byte; });
  }

 private:
  struct Result {
    std::shared_ptr<const Gemm> gemm;
    Defects defects;
  };
  struct Write {
    Result result;  // Still owed, if there is a GEMM.
    uint64_t time = 0;
    const char* lost_because = nullptr;
    std::shared_ptr<const Write> beneath = nullptr;  // Shows through an unwritten element.
  };
  struct Stretch {
    Address begin;
    Write write;
  };
  using Stretches = std::map<Address, Stretch>;  // By end; they never overlap.
  static constexpr size_t kMaxOwed = 1 << 16;

  Stretches::iterator first_in(Range range) { return stretches_.upper_bound(range.begin); }
  bool starts_in(Stretches::iterator at, Range range) {
    return !range.empty() && at != stretches_.end() && at->second.begin < range.end;
  }

  template <class Test>
  bool any_write(Range range, Test test) {
    for (auto at = first_in(range); starts_in(at, range); ++at)
      if (test(at->second.write)) return true;
    return false;
  }

  bool owes_any(Range range) {
    return any_write(range, [](const Write& w) { return w.result.gemm || w.lost_because; });
  }

  void assign(Range range, Write write) {
    if (range.empty()) return;
    auto at = first_in(range);
    if (starts_in(at, range) && at->second.begin < range.begin)
      insert(at, {at->second.begin, range.begin}, at->second.write);
    while (starts_in(at, range) && at->first <= range.end) {
      owed_ -= bool(at->second.write.result.gemm);
      at = stretches_.erase(at);
    }
    if (starts_in(at, range)) at->second.begin = range.end;
    insert(at, range, std::move(write));
  }

  void insert(Stretches::iterator before, Range range, Write write) {
    owed_ += bool(write.result.gemm);
    stretches_.emplace_hint(before, range.end, Stretch{range.begin, std::move(write)});
  }

  // An earlier kernel's answer in the same place hides a missing element, as it would on a GPU.
  std::shared_ptr<const Write> result_beneath(Range output) {
    const auto at = stretches_.find(output.end);
    if (at == stretches_.end() || at->second.begin != output.begin) return nullptr;
    const Write& earlier = at->second.write;
    if (!earlier.result.gemm) return nullptr;
    if (earlier.result.defects.partial) return earlier.beneath;
    const Range whole = earlier.result.gemm->output();
    if (whole.begin != output.begin || whole.end != output.end) return nullptr;
    return std::make_shared<const Write>(earlier);
  }

  bool inputs_intact(const Write& write) {
    for (Range input : write.result.gemm->inputs())
      if (any_write(input, [&](const Write& other) { return other.time > write.time; }))
        return false;
    return true;
  }

  void compute(const Write& write, char* image) {
    for (Range input : write.result.gemm->inputs()) {
      settle(input);
      copies.catch_up(input);
    }
    compute_result(*write.result.gemm, write.result.defects, image);
  }

  // Later writes may have taken parts of D, so compute aside and copy what is still this one's.
  void pay(const Write& write) {
    if (!inputs_intact(write)) stale("an input was overwritten or freed after the launch");
    const Range output = write.result.gemm->output();
    std::vector<Range> owned;
    for (auto at = first_in(output); starts_in(at, output); ++at)
      if (at->second.write.time == write.time) {
        owned.push_back({at->second.begin, at->first});
        at->second.write = {{}, write.time};
        owed_--;
      }
    copies.catch_up(output);
    std::vector<char> image(reinterpret_cast<char*>(output.begin),
                            reinterpret_cast<char*>(output.end));
    if (write.beneath && inputs_intact(*write.beneath)) compute(*write.beneath, image.data());
    compute(write, image.data());
    for (const auto [begin, end] : owned)
      std::memcpy(reinterpret_cast<char*>(begin), &image[begin - output.begin], end - begin);
  }

  // Keeps memory bounded: drops the older half, and joins the stretches that then touch.
  void forget_older_results() {
    std::vector<uint64_t> times;
    for (const auto& [end, stretch] : stretches_)
      if (stretch.write.result.gemm) times.push_back(stretch.write.time);
    const auto median = times.begin() + times.size() / 2;
    std::nth_element(times.begin(), median, times.end());
    for (auto at = stretches_.begin(); at != stretches_.end(); ++at) {
      Write& write = at->second.write;
      if (write.result.gemm && write.time <= *median) {
        write = {{}, write.time, "too many newer results were waiting unread"};
        owed_--;
      }
      if (!write.lost_because || at == stretches_.begin()) continue;
      const auto left = std::prev(at);
      if (left->first == at->second.begin && left->second.write.lost_because) {
        at->second.begin = left->second.begin;
        write.time = std::max(write.time, left->second.write.time);
        stretches_.erase(left);
      }
    }
  }

  [[noreturn]] static void stale(const std::string& reason) {
    fatal("read of a stale result: " + reason + ". Results are computed when they are read, so "
          "read them sooner");
  }

  Stretches stretches_;
  uint64_t now_ = 0;
  size_t owed_ = 0;
};

inline Writes& writes = *new Writes;

}  // namespace standin
