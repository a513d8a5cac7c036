// Which physical GPUs a process sees. ROCr filters first, and HIP indexes into what is left.
#pragma once
#include <algorithm>
#include <cinttypes>
#include <numeric>

#include "random.h"
#include "settings.h"

namespace standin {

inline std::string uuid_of(int gpu) {
  char text[24];
  std::snprintf(text, sizeof text, "GPU-%016" PRIx64, scramble(gpu));
  return text;
}

inline std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

// The GPU that a mask's entry names, by position or by a prefix of its id; -1 if none or several.
inline int gpu_named(const std::string& entry, const std::vector<int>& gpus) {
  std::vector<int> named;
  for (size_t index = 0; index < gpus.size(); index++) {
    const bool by_id = entry.size() > 4 && uuid_of(gpus[index]).rfind(entry, 0) == 0;
    if (by_id || entry == std::to_string(index)) named.push_back(gpus[index]);
  }
  return named.size() == 1 ? named[0] : -1;
}

enum class OnRepeat { stop, skip };

inline std::vector<int> apply_mask(const char* mask, const std::vector<int>& gpus, OnRepeat rule) {
  if (!mask) return gpus;
  std::vector<int> kept;
  for (const std::string& entry : split(mask, ',')) {
    const int gpu = gpu_named(entry, gpus);
    const bool repeated = std::count(kept.begin(), kept.end(), gpu);
    if (gpu < 0 || (repeated && rule == OnRepeat::stop)) break;
    if (!repeated) kept.push_back(gpu);
  }
  return kept;
}

inline std::vector<int> visible_gpus() {
  std::vector<int> gpus(settings().gpus);
  std::iota(gpus.begin(), gpus.end(), 0);
  gpus = apply_mask(std::getenv("ROCR_VISIBLE_DEVICES"), gpus, OnRepeat::stop);
  const char* hip_mask = std::getenv("HIP_VISIBLE_DEVICES");
  if (!hip_mask) hip_mask = std::getenv("CUDA_VISIBLE_DEVICES");
  return apply_mask(hip_mask, gpus, OnRepeat::skip);
}

}  // namespace standin
