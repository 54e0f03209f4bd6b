#pragma once

#include <fmt/format.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>

#include "tests/support/support.h"

namespace embsim::test {

struct Usage {
  double seconds;
  double peak_bytes;
};

/// What one run of a program in the build folder takes. It must succeed.
inline Usage usage_of(const Scratch& folder, const std::string& command) {
  const std::string line = fmt::format("cd '{}' && exec '{}'/{} >/dev/null", folder.path().string(),
                                       program_folder().string(), command);
  const std::array<const char*, 4> words{"sh", "-c", line.c_str(), nullptr};
  pid_t child = 0;
  REQUIRE(posix_spawnp(&child, "sh", nullptr, nullptr, const_cast<char**>(words.data()), environ) ==
          0);
  int status = -1;
  rusage used{};
  wait4(child, &status, 0, &used);
  REQUIRE(status == 0);
  return {static_cast<double>(used.ru_utime.tv_sec + used.ru_stime.tv_sec) +
              1e-6 * static_cast<double>(used.ru_utime.tv_usec + used.ru_stime.tv_usec),
          1024 * static_cast<double>(used.ru_maxrss)};
}

}  // namespace embsim::test
