#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/emulator/scheduler.h"

// Kernels compiled with -fsanitize=thread call a hook before each memory access. access_hooks.cpp
// supplies those hooks in place of ThreadSanitizer's, and passes each access to the tools below.

namespace embsim::emulated {

struct MemoryAccess {
  std::uintptr_t address;
  std::size_t bytes;
  bool writes;
  bool atomic;
  bool global;       ///< From `cudaMalloc`; otherwise shared memory or a constant.
  const void* code;  ///< The instruction that makes it.
};

/// Fails the kernel if another thread's access conflicts with this one and nothing orders them.
void detect_race(const ThreadPosition& thread, const MemoryAccess& access);

/// How well warps' loads from global memory use the 32-byte sectors that they fetch.
struct SectorCount {
  std::int64_t bytes = 0;         ///< Distinct bytes of each warp-wide load, summed.
  std::int64_t sectors = 0;       ///< Distinct sectors of each, summed.
  std::int64_t busiest_warp = 0;  ///< The most of those sectors that one warp of a launch fetched.

  double efficiency() const {
    return static_cast<double>(bytes) / 32 / static_cast<double>(sectors);
  }
};

void count_sectors(const ThreadPosition& thread, const MemoryAccess& access);

/// Counts the loads of the kernels that run during `work`.
SectorCount measure_sectors(const std::function<void()>& work);

}  // namespace embsim::emulated
