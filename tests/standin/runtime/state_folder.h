// What the processes of one run share: counters, a lock for each GPU, and the event log.
#pragma once
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstring>

#include "json.h"
#include "settings.h"

namespace standin {

struct SharedCounters {
  std::atomic<uint64_t> resets, scheduled_reset_taken;
  std::atomic<uint64_t> starts[kMaxGpus], bad_gpu_launches[kMaxGpus];
};

inline int open_state_file(const std::string& name, int flags) {
  const std::string path = settings().state_dir + "/" + name;
  const int file = open(path.c_str(), flags | O_CREAT | O_CLOEXEC, 0644);
  if (file < 0) fatal("cannot open " + path + ": " + std::strerror(errno));
  return file;
}

inline SharedCounters& shared_counters() {
  static void* const mapping = [] {
    const int file = open_state_file("counters", O_RDWR);
    void* address =
        mmap(nullptr, sizeof(SharedCounters), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (address == MAP_FAILED || ftruncate(file, sizeof(SharedCounters)) != 0)
      fatal("cannot map the counters in " + settings().state_dir);
    close(file);
    return address;
  }();
  return *static_cast<SharedCounters*>(mapping);
}

// `fields` is more JSON members, each after a comma. One write, so that lines never interleave.
inline void log_event(const std::string& event, int gpu, const std::string& fields = "") {
  static const int file = open_state_file("events.jsonl", O_WRONLY | O_APPEND);
  const std::string line = "{\"event\":\"" + event + "\"" + json_field("pid", getpid()) +
                           json_field("gpu", gpu) + fields + "}\n";
  if (write(file, line.data(), line.size()) < 0) std::perror("stand-in: events.jsonl");
}

// Notes that this process uses a GPU until it dies. Returns how many did before it.
inline uint64_t announce_start(int gpu) {
  log_event("start", gpu);
  const int file = open_state_file("gpu" + std::to_string(gpu) + ".lock", O_RDWR);
  if (flock(file, LOCK_EX | LOCK_NB) != 0) log_event("shared", gpu);
  flock(file, LOCK_SH);
  return shared_counters().starts[gpu]++;
}

}  // namespace standin
