#pragma once

#include <unistd.h>

#include <cstddef>

namespace embsim {

/// Ask before allocating: the system grants more than it has, and kills whoever touches it.
inline bool fits_in_memory(std::size_t bytes) {
  static const std::size_t physical = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  return bytes <= physical;
}

}  // namespace embsim
