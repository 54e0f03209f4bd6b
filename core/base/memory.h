#pragma once

#include <cstddef>

namespace embsim {

/// The bytes of memory that the machine has.
std::size_t physical_memory();

/// The bytes that are free now, on the machine and under a container's limit.
std::size_t free_memory();

/// What this process may take: the machine's memory, or less under a container's or a shell's
/// limit.
std::size_t memory_limit();

/// Whether an allocation is within `memory_limit`. Ask before allocating, since the system grants
/// more memory than it has and kills the process that touches it.
inline bool fits_in_memory(std::size_t bytes) { return bytes <= memory_limit(); }

}  // namespace embsim
