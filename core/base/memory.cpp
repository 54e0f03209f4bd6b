#include "core/base/memory.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>

namespace embsim {
namespace {

/// The least limit of the process's control groups and those above them, in either version.
std::size_t within_control_groups(std::size_t bytes) {
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const bool is_v2 = line.starts_with("0::");
    if (!is_v2 && line.find(":memory:") == std::string::npos) continue;
    std::filesystem::path folder = is_v2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory";
    const std::filesystem::path group = line.substr(line.find(":/") + 2);
    for (const auto& name : "." / group) {
      std::ifstream file((folder /= name) / (is_v2 ? "memory.max" : "memory.limit_in_bytes"));
      if (std::size_t limit = 0; file >> limit) bytes = std::min(bytes, limit);
    }
  }
  return bytes;
}

/// The size after a label in one of the kernel's lists, which are in KiB.
std::optional<std::size_t> bytes_listed(const char* path, const char* label) {
  std::ifstream list(path);
  for (std::string word; list >> word;) {
    if (std::size_t kib = 0; word == label && list >> kib) return kib << 10;
  }
  return std::nullopt;
}

}  // namespace

std::size_t physical_memory() { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE); }

std::size_t free_memory() {
  const std::size_t limit = memory_limit();
  const std::size_t held = std::min(limit, bytes_listed("/proc/self/status", "VmRSS:").value_or(0));
  return std::min(limit - held, bytes_listed("/proc/meminfo", "MemAvailable:").value_or(limit));
}

std::size_t memory_limit() {
  static const std::size_t bytes = [] {
    rlimit address_space{RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_AS, &address_space);
    return within_control_groups(std::min<std::size_t>(physical_memory(), address_space.rlim_cur));
  }();
  return bytes;
}

}  // namespace embsim
