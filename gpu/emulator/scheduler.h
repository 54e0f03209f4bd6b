#pragma once

#include <cstdint>
#include <functional>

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
/// cannot complete. Only one grid may run at a time.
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

}  // namespace embsim::emulated
