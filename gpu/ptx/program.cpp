#include "gpu/ptx/program.h"

#include <absl/cleanup/cleanup.h>

#include <mutex>

namespace embsim::ptx {
namespace {

/// Programs take turns, since all of them share the table of sites.
std::mutex turns;

}  // namespace

Program::Program(std::string ptx) : module_(std::move(ptx), machine_.memory) {
  machine_.is_interruptible = true;
}

std::span<std::byte> Program::variable(std::string_view symbol) {
  const std::lock_guard turn(turns);
  const Storage* storage = machine_.memory.find(module_.address_of(symbol));
  if (storage == nullptr) return {};
  return {storage->data(), static_cast<std::size_t>(storage->size())};
}

KernelCounts Program::launch(const Call& call) {
  const std::lock_guard turn(turns);
  const KernelCall kernel_call{&module_.kernel(call.symbol), call.grid, call.block,
                               call.dynamic_shared_bytes, call.arguments};
  if (const auto refusal = why_unlaunchable(kernel_call, call.dynamic_shared_limit)) {
    throw Error(*refusal);
  }
  machine_.schedule = Random(call.seed);
  machine_.counts = {};
  machine_.memory.lend(call.arrays);
  const absl::Cleanup free_shadows = [this] { machine_.memory.lend({}); };
  const Clock clock;  // All launches are on one stream, which orders them.
  Launch launch{machine_, kernel_call, *kernel_call.kernel, clock, /*stream=*/0, /*device=*/0};
  run_grid(launch);
  return machine_.counts.by_kernel.front();
}

}  // namespace embsim::ptx
