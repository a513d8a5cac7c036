// One GPU as a process sees it. Work takes effect when submitted; its faults wait for `finish`.
#pragma once
#include <optional>
#include <unordered_set>

#include "clock.h"
#include "crashes.h"
#include "writes.h"

namespace standin {

enum class Ending { abort, ecc, sticky, hang, linger, reset };

struct Fault {
  Ending ending;
  const char* kind;  // For the event log.
};

class Gpu {
 public:
  explicit Gpu(int number) : number(number), clock(number, settings().seed) {
    const auto bad = settings().bad_gpus.find(number);
    if (bad != settings().bad_gpus.end()) bad_ = &bad->second;
  }

  // Seeded by the number of earlier processes, so that a successor does not repeat their luck.
  void start() {
    if (started_) return;
    started_ = true;
    random_ = {hash_of({settings().seed, uint64_t(number), announce_start(number)})};
    clock = Clock(number, random_.bits());
  }

  void run(const std::shared_ptr<const Gemm>& launched) {
    const Gemm& gemm = *launched;
    crash_host_if_told(gemm);
    if (fault_) return;  // The queue has stopped.

    const double time_us = model_us(gemm);
    clock.advance(time_us);
    sleep_owed_us_ += settings().launch_wall_us;
    if (settings().trace) trace(gemm, time_us);

    const bool bad = bad_ && shared_counters().bad_gpu_launches[number]++ >= bad_->after_launches;
    if ((fault_ = device_fault(gemm, bad))) {
      faulted_ = launched;
      return;
    }
    const KernelFaults& faults = gemm.kernel->faults;
    const bool poisoned = poisoners_.size() > poisoners_.count(gemm.kernel);
    if (faults.poison) poisoners_.insert(gemm.kernel);
    writes.note_result(launched, {faults.wrong || bad || poisoned, faults.nan, faults.partial});
    if (faults.overwrite) write_stray_bytes(gemm.output().end);
  }

  // Waits for the work submitted. False means a sticky error; other faults do not return.
  bool finish(ResetWatch& reset_watch) {
    if (sleep_owed_us_) std::this_thread::sleep_for(std::chrono::microseconds(sleep_owed_us_));
    sleep_owed_us_ = 0;
    reset_watch.die_if_reset();
    if (!fault_) return true;

    log_fault(fault_->kind, *faulted_);
    switch (fault_->ending) {
      case Ending::abort:
        print_memory_fault(number, "Unknown", random_);
        dump_and_abort();
      case Ending::ecc:
        print_memory_fault(number, "DRAM ECC failure", random_);
        dump_and_abort();
      case Ending::linger:
        print_memory_fault(number, "Page not present or supervisor privilege", random_);
        hang();
      case Ending::hang: hang();
      case Ending::reset:
        shared_counters().resets++;
        reset_watch.die_if_reset();
        break;
      case Ending::sticky: break;
    }
    return false;
  }

  const int number;  // Physical, whatever the masks say.
  Clock clock;
  size_t used_bytes = 0;

 private:
  void crash_host_if_told(const Gemm& gemm) const {
    const KernelFaults& faults = gemm.kernel->faults;
    if (!faults.segv && !faults.exit) return;
    log_fault(faults.segv ? "segv" : "exit", gemm);
    if (faults.segv) segfault();
    std::exit(1);
  }

  std::optional<Fault> device_fault(const Gemm& gemm, bool bad) {
    const KernelFaults& faults = gemm.kernel->faults;
    if (++launches_ == settings().reset_after && !shared_counters().scheduled_reset_taken++)
      return Fault{Ending::reset, "reset"};
    if (bad && bad_->mode == "abort") return Fault{Ending::abort, "bad-gpu"};
    if (bad && bad_->mode == "ecc") return Fault{Ending::ecc, "ecc"};
    if (!in_bounds(gemm)) return Fault{Ending::abort, "out-of-bounds"};
    if (faults.abort) return Fault{Ending::abort, "abort"};
    if (faults.sticky) return Fault{Ending::sticky, "sticky"};
    if (faults.hang) return Fault{Ending::hang, "hang"};
    if (faults.linger) return Fault{Ending::linger, "linger"};
    if (faults.reset) return Fault{Ending::reset, "reset"};
    if (faults.flaky && random_.uniform() < flaky_share()) return Fault{Ending::abort, "flaky"};
    return std::nullopt;
  }

  bool in_bounds(const Gemm& gemm) const {
    const auto reachable = [&](Range range) {
      if (range.empty()) return true;
      const Allocation* allocation = allocations.holding(range);
      return allocation && allocation->gpu == number;
    };
    const auto inputs = gemm.inputs();
    return reachable(gemm.output()) && reachable(gemm.workspace_range()) &&
           std::all_of(inputs.begin(), inputs.end(), reachable);
  }

  double flaky_share() const {
    const Settings& all = settings();
    if (all.flaky_gpu < 0 || all.gpus == 1) return all.flaky_share;
    const double of_all_faults = number == all.flaky_gpu ? 5.0 / 6 : 1.0 / 6 / (all.gpus - 1);
    return all.flaky_share * all.gpus * of_all_faults;
  }

  // At the end of an allocation they land in its slack, which hides small overruns on a GPU too.
  static void write_stray_bytes(Address address) {
    constexpr uint8_t kStray[] = {0x13, 0x3c, 0x57, 0x3d, 0x9b, 0x3e, 0x21, 0x3f};
    const Range range{address, address + sizeof kStray};
    std::memcpy(reinterpret_cast<void*>(address), kStray, sizeof kStray);
    writes.note_overwritten(range);
  }

  void trace(const Gemm& gemm, double time_us) {
    const uint64_t key = hash_of({gemm.kernel->hash, gemm.geometry_hash, gemm.shape_hash()});
    if (traced_.insert(key).second)
      log_event("launch", number, gemm.json_fields() + ",\"time_us\":" + std::to_string(time_us));
  }

  void log_fault(const std::string& kind, const Gemm& gemm) const {
    log_event("fault", number, ",\"kind\":\"" + kind + "\"" + gemm.json_fields());
  }

  // These two belong to the process, not to one of its GPUs.
  static inline uint64_t launches_ = 0;
  static inline auto& poisoners_ = *new std::unordered_set<const Kernel*>;

  bool started_ = false;
  Random random_;
  const BadGpu* bad_ = nullptr;
  uint64_t sleep_owed_us_ = 0;
  std::optional<Fault> fault_;
  std::shared_ptr<const Gemm> faulted_;
  std::unordered_set<uint64_t> traced_;
};

}  // namespace standin
