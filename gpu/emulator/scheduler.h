#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>

#include "core/portable/random.h"

// Runs a CUDA grid on the calling thread: one block at a time, a fiber for each CUDA thread, and
// all of them in a seeded random order. Fibers switch only at barriers and warp intrinsics.

namespace embsim::emulated {

struct dim3 {  // NOLINT(readability-identifier-naming): CUDA's name.
  dim3(unsigned width = 1, unsigned height = 1, unsigned depth = 1)
      : x(width), y(height), z(depth) {}
  unsigned x, y, z;
};

inline constexpr int warpSize = 32;
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

/// The source line of a call, as a default argument.
struct Site {
  explicit Site(const char* path = __builtin_FILE(), int number = __builtin_LINE())
      : file(path), line(number) {}
  const char* file;
  int line;
};

/// Runs `body` as every thread of the grid. Throws an `Error` if a barrier or warp intrinsic
/// cannot complete, or if `fail_kernel` was called. Only one grid may run at a time.
void run_grid(const char* kernel, dim3 grid, dim3 block, Random& random,
              const std::function<void()>& body);

enum class WarpOp : std::uint8_t { sync, shuffle, ballot, match };

/// Waits for the lanes in `mask`, then returns: `source`'s value for a shuffle, the lanes with a
/// non-zero value for a ballot, and the lanes with this lane's value for a match.
///
/// This is stricter than hardware: the lanes must all arrive, and from the same source line.
std::uint64_t warp_op(WarpOp op, unsigned mask, std::uint64_t value, int source, Site site);

/// Waits for every thread of the block, and returns how many of them voted true.
int block_barrier(bool vote, Site site);

int lane_id();

/// Where a CUDA thread stands, as far as ordering its memory accesses goes.
struct ThreadPosition {
  std::uint64_t launch = 0;    ///< Counts launches.
  std::uint64_t block = 0;     ///< Counts blocks, over all launches.
  int thread = 0;              ///< Within the block.
  std::uint32_t barriers = 0;  ///< Block barriers passed.
  /// Whether the thread has copied the kernel's arguments, after which host memory is forbidden.
  bool has_arguments = false;
  /// For each lane of its warp, how many of that lane's `__syncwarp`s come before this point.
  std::array<std::uint32_t, warpSize> warp_syncs{};
};

/// Says that the running thread has copied its kernel's arguments to its stack.
void note_arguments_copied();

/// The thread whose kernel code is running. Null in host code and inside the emulator.
const ThreadPosition* running_thread();

bool is_on_fiber_stack(const void* address);

/// Makes the running grid fail once the current thread yields. The first cause is kept.
void fail_kernel(const std::string& cause, const std::string& hint);

}  // namespace embsim::emulated
