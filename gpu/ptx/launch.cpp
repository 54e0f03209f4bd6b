#include "gpu/ptx/launch.h"

#include <algorithm>

#include "core/base/text.h"

// The limits that a GPU puts on a launch.

namespace embsim::ptx {

std::int64_t static_shared_bytes(const Kernel& kernel) {
  std::int64_t bytes = 0;
  for (const Variable& variable : kernel.shared) bytes += variable.is_reserved ? 0 : variable.bytes;
  return bytes;
}

std::optional<Error> why_unlaunchable(const KernelCall& call, std::int64_t dynamic_shared_limit) {
  const std::string place = "kernel " + call.kernel->name;
  if (std::max(call.grid[1], call.grid[2]) > 65535 || call.grid[0] >= 1U << 31 ||
      volume(call.grid) == 0 || volume(call.grid) >= std::int64_t{1} << 31) {
    return Error(place, fmt::format("cannot launch a grid of ({}) blocks", joined(call.grid)));
  }
  if (std::max(call.block[0], call.block[1]) > 1024 || call.block[2] > 64 ||
      volume(call.block) == 0 || volume(call.block) > call.kernel->most_threads) {
    return Error(place, fmt::format("cannot launch blocks of ({}) threads; it allows {}",
                                    joined(call.block), call.kernel->most_threads));
  }
  if (call.kernel->needs_most_threads && volume(call.block) != call.kernel->most_threads) {
    return Error(place, fmt::format("cannot launch blocks of ({}) threads; it needs exactly {}",
                                    joined(call.block), call.kernel->most_threads));
  }
  const std::int64_t fixed = static_shared_bytes(*call.kernel);
  if (fixed > kStaticSharedBytes) {
    return Error(place,
                 fmt::format("has {} bytes of static shared memory, and may have {}", fixed,
                             kStaticSharedBytes),
                 "beyond 48 KiB, use dynamic shared memory");
  }
  const std::int64_t most = dynamic_shared_limit == kStaticSharedBytes
                                ? kStaticSharedBytes - fixed
                                : std::min(dynamic_shared_limit, kMostSharedBytes - fixed);
  if (call.dynamic_shared_bytes > most) {
    return Error(place,
                 fmt::format("asks for {} bytes of dynamic shared memory, and may have {}",
                             call.dynamic_shared_bytes, most),
                 "beyond 48 KiB, raise the kernel's max_dynamic_shared_size_bytes first");
  }
  return std::nullopt;
}

}  // namespace embsim::ptx
