// One GPU as a process sees it. Work takes effect when submitted; its faults wait for `finish`.
#pragma once
#include <optional>
#include <unordered_set>

#include "clock.h"
#include "crashes.h"
#include "strays.h"
#include "writes.h"

namespace standin {

enum class Ending { abort, ecc, sticky, hang, linger, reset };

struct Fault {
  Ending ending;
  const char* kind;  // For the event log.
  std::optional<Address> address = std::nullopt;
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
    const bool cold = settings().cold_launch_us > 0 && warm_kernels_.insert(gemm.kernel).second;
    clock.advance(time_us + cold * settings().cold_launch_us);
    sleep_owed_us_ += settings().launch_wall_us + settings().launch_wall_scale * time_us;
    if (settings().trace) trace(gemm, time_us);

    const bool bad = bad_ && shared_counters().bad_gpu_launches[number]++ >= bad_->after_launches;
    if ((fault_ = device_fault(gemm, bad))) {
      faulted_ = launched;
      return;
    }
    const KernelFaults& faults = gemm.kernel->faults;
    const bool poisoned = poisoners_.size() > poisoners_.count(gemm.kernel);
    if (faults.poison) poisoners_.insert(gemm.kernel);
    const bool wrong = faults.wrong || bad || poisoned || gemm.n % gemm.kernel->n_multiple ||
                       (faults.odd && gemm.n % 2 && gemm.n > 1) ||
                       (faults.dirty && workspace_is_dirty(gemm));
    writes.note_result(launched, {wrong, faults.nan, faults.partial});
    for (const Stray& stray : strays_of(gemm))
      if (stray.access == kReadWrite && !stray.range.empty()) write_stray_bytes(stray.range);
  }

  // Whether a copy or a fill can go ahead. If not, the next `finish` reports the fault.
  bool touch(Range range, Access access) {
    if (!allocations.reservation_holding(range)) return true;
    const auto address = allocations.first_fault(range, number, access);
    if (address && !fault_) fault_ = Fault{Ending::abort, "out-of-bounds", address};
    return !address;
  }

  // Waits for the work submitted. False means a sticky error; other faults do not return.
  bool finish(ResetWatch& reset_watch) {
    std::this_thread::sleep_for(std::chrono::duration<double, std::micro>(sleep_owed_us_));
    sleep_owed_us_ = 0;
    reset_watch.die_if_reset();
    if (!fault_) return true;

    std::string fields = faulted_ ? faulted_->json_fields() : "";
    if (fault_->address) fields += ",\"address\":" + std::to_string(*fault_->address);
    log_fault(fault_->kind, fields);
    const Address address = fault_->address ? *fault_->address : invented_address(random_);
    switch (fault_->ending) {
      case Ending::abort:
        print_memory_fault(number, "Unknown", address);
        dump_and_abort();
      case Ending::ecc:
        print_memory_fault(number, "DRAM ECC failure", address);
        dump_and_abort();
      case Ending::linger:
        print_memory_fault(number, "Page not present or supervisor privilege", address);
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
    log_fault(faults.segv ? "segv" : "exit", gemm.json_fields());
    if (faults.segv) segfault();
    std::exit(1);
  }

  std::optional<Fault> device_fault(const Gemm& gemm, bool bad) {
    const KernelFaults& faults = gemm.kernel->faults;
    if (++launches_ == settings().reset_after && !shared_counters().scheduled_reset_taken++)
      return Fault{Ending::reset, "reset"};
    if (bad && bad_->mode == "abort") return Fault{Ending::abort, "bad-gpu"};
    if (bad && bad_->mode == "ecc") return Fault{Ending::ecc, "ecc"};
    if (const auto fault = memory_fault(gemm)) return fault;
    if (faults.abort) return Fault{Ending::abort, "abort"};
    if (faults.sticky) return Fault{Ending::sticky, "sticky"};
    if (faults.hang) return Fault{Ending::hang, "hang"};
    if (faults.linger) return Fault{Ending::linger, "linger"};
    if (faults.reset) return Fault{Ending::reset, "reset"};
    if (faults.flaky && random_.uniform() < flaky_share()) return Fault{Ending::abort, "flaky"};
    return std::nullopt;
  }

  std::optional<Fault> memory_fault(const Gemm& gemm) const {
    std::optional<Fault> first;
    const auto reach = [&](const char* kind, Range range, Access access) {
      if (first) return;
      if (const auto address = allocations.first_fault(range, number, access))
        first = Fault{Ending::abort, kind, address};
    };
    for (Range input : gemm.inputs()) reach("out-of-bounds", input, kRead);
    reach("out-of-bounds", gemm.output(), kReadWrite);
    reach("out-of-bounds", gemm.workspace_range(), kReadWrite);
    for (const Stray& stray : strays_of(gemm)) reach(stray.kind, stray.range, stray.access);
    if (!first && gemm.kernel->faults.wrap4g)
      if (const auto address = wrapped_address(gemm))
        return Fault{Ending::abort, "wrap4g", address};
    return first;
  }

  // Only the first bytes, as this runs on every launch.
  static bool workspace_is_dirty(const Gemm& gemm) {
    const auto [begin, end] = gemm.workspace_range();
    return !writes.holds_only_zeros({begin, std::min(end, begin + 64)});
  }

  double flaky_share() const {
    const Settings& all = settings();
    if (all.flaky_gpu < 0 || all.gpus == 1) return all.flaky_share;
    const double of_all_faults = number == all.flaky_gpu ? 5.0 / 6 : 1.0 / 6 / (all.gpus - 1);
    return all.flaky_share * all.gpus * of_all_faults;
  }

  // At the end of an allocation they land in its slack, which hides small overruns on a GPU too.
  static void write_stray_bytes(Range range) {
    copies.catch_up(range);
    std::memcpy(reinterpret_cast<void*>(range.begin), kStrayBytes, sizeof kStrayBytes);
    writes.note_overwritten(range);
  }

  void trace(const Gemm& gemm, double time_us) {
    const uint64_t variant = gemm.kernel->is_hand_written ? gemm.launch_settings : 0;
    const uint64_t key =
        hash_of({gemm.kernel->hash, variant, gemm.geometry_hash, gemm.shape_hash()});
    if (!traced_.insert(key).second) return;
    const Range workspace = gemm.workspace_range();
    log_event("launch", number,
              gemm.json_fields() + json_field("time_us", time_us) +
                  json_field("schedule", gemm.schedule()) +
                  json_field("workgroups", gemm.workgroups) +
                  json_field("workspace_bytes", workspace.end - workspace.begin) +
                  json_field("launch_settings", gemm.launch_settings));
  }

  void log_fault(const std::string& kind, const std::string& fields) const {
    log_event("fault", number, ",\"kind\":\"" + kind + "\"" + fields);
  }

  // These two belong to the process, not to one of its GPUs.
  static inline uint64_t launches_ = 0;
  static inline auto& poisoners_ = *new std::unordered_set<const Kernel*>;

  bool started_ = false;
  Random random_;
  const BadGpu* bad_ = nullptr;
  double sleep_owed_us_ = 0;
  std::optional<Fault> fault_;
  std::shared_ptr<const Gemm> faulted_;
  std::unordered_set<const Kernel*> warm_kernels_;
  std::unordered_set<uint64_t> traced_;
};

}  // namespace standin
