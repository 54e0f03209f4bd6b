#pragma once

#include <span>
#include <string>
#include <vector>

#include "gpu/ptx/launch.h"
#include "gpu/ptx/module.h"

namespace embsim::ptx {

/// A user's PTX on a machine of its own. Its kernels run at once, on arrays that the host lends
/// them, so it needs neither streams nor CUDA's runtime. Any thread may call it.
class Program {
 public:
  /// A launch of the kernel with that symbol. The arguments must have their parameters' sizes.
  struct Call {
    std::string symbol;
    Extent grid, block;
    std::int64_t dynamic_shared_bytes;
    std::int64_t dynamic_shared_limit;
    std::uint64_t seed;
    std::vector<std::vector<std::byte>> arguments{};
    std::vector<LentArray> arrays{};
  };

  explicit Program(std::string ptx);

  const ModuleSyntax& syntax() const { return module_.syntax(); }
  /// The memory of a `__device__` or `__constant__` variable, which lasts as long as the program.
  std::span<std::byte> variable(std::string_view symbol);
  /// Runs a kernel to its end, and throws at its first fault.
  KernelCounts launch(const Call& call);

 private:
  Machine machine_;
  Module module_;
};

}  // namespace embsim::ptx
