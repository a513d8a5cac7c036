// Hashes and random streams that are the same on every machine.
#pragma once
#include <cstdint>
#include <initializer_list>
#include <string_view>

namespace standin {

// SplitMix64's output function.
inline uint64_t scramble(uint64_t x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

inline uint64_t hash_of(std::initializer_list<uint64_t> values) {
  uint64_t hash = 0;
  for (uint64_t value : values) hash = scramble(hash ^ value);
  return hash;
}

inline uint64_t hash_of(std::string_view text) {
  uint64_t hash = 0;
  for (unsigned char letter : text) hash = scramble(hash ^ letter);
  return hash;
}

// Uniform in [0, 1).
inline double fraction_of(uint64_t hash) { return (hash >> 11) * 0x1p-53; }

struct Random {
  uint64_t state = 0;

  uint64_t bits() { return scramble(state++); }
  double uniform() { return fraction_of(bits()); }
  // Bell-shaped with unit variance, but bounded, so that no test meets a freak sample.
  double bell() { return 2 * (uniform() + uniform() + uniform() - 1.5); }
};

}  // namespace standin
