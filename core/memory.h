#pragma once

#include <unistd.h>

#include <cstddef>

namespace embsim {

inline std::size_t physical_memory() {
  static const std::size_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  return bytes;
}

/// Ask before allocating: the system grants more than it has, and kills whoever touches it.
inline bool fits_in_memory(std::size_t bytes) { return bytes <= physical_memory(); }

}  // namespace embsim
