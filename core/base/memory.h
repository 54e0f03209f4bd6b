#pragma once

#include <cstddef>

namespace embsim {

std::size_t physical_memory();

/// What this process may take: the machine's memory, or less under a container's or a shell's
/// limit.
std::size_t memory_limit();

/// Ask before allocating: the system grants more than it has, and kills whoever touches it.
inline bool fits_in_memory(std::size_t bytes) { return bytes <= memory_limit(); }

}  // namespace embsim
