// How a process looks from outside when its GPU fails. The lines are ROCr's and HIP's own.
#pragma once
#include <signal.h>
#include <sys/resource.h>

#include <chrono>
#include <thread>

#include "random.h"
#include "state_folder.h"

namespace standin {

// CPU sockets are nodes too, and come first: one in a desktop, two in a server.
inline int node_of(int gpu) { return gpu + (settings().gpus > 1 ? 2 : 1); }

inline void* agent_of(int gpu) { return reinterpret_cast<void*>(0x55d0c4a01000 + gpu * 0x4e10l); }

// For a fault that no access caused.
inline uint64_t invented_address(Random& random) {
  const uint64_t line = (0x7f00 + random.bits() % 0xff) << 32;
  return line + random.bits() % 24 * 4096;
}

inline void print_memory_fault(int gpu, const char* reason, uint64_t address) {
  std::fprintf(stderr,
               "Memory access fault by GPU node-%d (Agent handle: %p) on address %p. Reason: %s.\n",
               node_of(gpu), agent_of(gpu), reinterpret_cast<void*>(address), reason);
}

// As HIP prints it from about ROCm 7.13. `device` is its index in this process.
inline void print_faulting_kernel(int device, uint64_t address, const std::string& kernel) {
  std::fprintf(stderr,
               ":0:rocdevice.cpp :3905: 53892590555 us:  Memory Fault Error [host: standin, "
               "GPU index: %d, faulting addr: %p, kernel: %s]\n",
               device, reinterpret_cast<void*>(address), kernel.c_str());
}

[[noreturn]] inline void dump_and_abort() {
  rlimit core;
  if (getrlimit(RLIMIT_CORE, &core) == 0 && core.rlim_cur != 0)
    if (FILE* dump = std::fopen(("gpucore." + std::to_string(getpid())).c_str(), "w")) {
      std::fputs("stand-in GPU core dump\n", dump);
      std::fclose(dump);
    }
  std::abort();
}

[[noreturn]] inline void hang() {
  for (;;) pause();
}

// A real access and not raise(), so that the signal reads as a fault and not as sent by someone.
[[noreturn]] inline void segfault() {
  void* page = mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  for (;;) *static_cast<volatile char*>(page) = 0;
}

// The thread inherits a full mask, so signals keep going to the program's own threads.
template <class Body>
void start_thread(Body body) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread(body).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

// A reset ends every process that had initialised the runtime by then, even an idle or hung one.
class ResetWatch {
 public:
  explicit ResetWatch(int gpu) : gpu_(gpu) {
    bool possible = settings().reset_after > 0;
    for (const FaultRule& rule : settings().faults) possible |= rule.kind == "reset";
    if (!possible) return;
    start_thread([this] {
      for (;; std::this_thread::sleep_for(std::chrono::milliseconds(5))) die_if_reset();
    });
  }

  void die_if_reset() {
    if (shared_counters().resets == resets_at_start_) return;
    if (dying_.exchange(true)) hang();  // The other thread is printing the line.
    std::fprintf(stderr, "HW Exception by GPU node-%d (Agent handle: %p) reason :GPU Hang\n",
                 node_of(gpu_), agent_of(gpu_));
    std::abort();
  }

 private:
  const int gpu_;
  const uint64_t resets_at_start_ = shared_counters().resets;
  std::atomic<bool> dying_{false};
};

}  // namespace standin
