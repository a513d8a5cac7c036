// The way out when the stand-in cannot answer truthfully.
#pragma once
#include <cstdio>
#include <cstdlib>
#include <string>

namespace standin {

[[noreturn]] inline void fatal(const std::string& message) {
  std::fprintf(stderr, "stand-in: %s\n", message.c_str());
  std::abort();
}

}  // namespace standin
