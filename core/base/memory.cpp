#include "core/base/memory.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <vector>

namespace embsim {
namespace {

/// The number after a label in one of the kernel's lists.
std::optional<std::size_t> listed(const std::filesystem::path& path, const char* label) {
  std::ifstream list(path);
  for (std::string word; list >> word;) {
    if (std::size_t number = 0; word == label && list >> number) return number;
  }
  return std::nullopt;
}

struct ControlGroup {
  std::size_t limit;
  std::size_t held;  ///< What all its processes hold, apart from cached files.
};

/// Those of the process's control groups, and of the groups above them, that have a limit.
std::vector<ControlGroup> control_groups() {
  std::vector<ControlGroup> limited;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const bool is_v2 = line.starts_with("0::");
    if (!is_v2 && line.find(":memory:") == std::string::npos) continue;
    std::filesystem::path folder = is_v2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory";
    const std::filesystem::path group = line.substr(line.find(":/") + 2);
    for (const auto& name : "." / group) {
      std::ifstream file((folder /= name) / (is_v2 ? "memory.max" : "memory.limit_in_bytes"));
      if (std::size_t limit = 0; file >> limit)
        limited.push_back(
            {limit, listed(folder / "memory.stat", is_v2 ? "anon" : "total_rss").value_or(0)});
    }
  }
  return limited;
}

}  // namespace

std::size_t physical_memory() { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE); }

std::size_t free_memory() {
  std::size_t bytes = listed("/proc/meminfo", "MemAvailable:").value_or(physical_memory() >> 10)
                      << 10;
  for (const auto [limit, held] : control_groups())
    bytes = std::min(bytes, limit - std::min(limit, held));
  return bytes;
}

std::size_t memory_limit() {
  static const std::size_t bytes = [] {
    rlimit address_space{RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_AS, &address_space);
    std::size_t least = std::min<std::size_t>(physical_memory(), address_space.rlim_cur);
    for (const ControlGroup& group : control_groups()) least = std::min(least, group.limit);
    return least;
  }();
  return bytes;
}

}  // namespace embsim
