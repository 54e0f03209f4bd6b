#include "reference/host_backend.h"

#include <chrono>
#include <cstring>

#include "core/base/threads.h"

namespace embsim {

HostStream::HostStream(const Backend& backend, const StreamOptions& options)
    : WorkspaceStream(backend), threads_(thread_count(options.threads)) {
  if (options.device < 0 && options.external == nullptr) return;
  throw Error(options.device >= 0 ? "device" : "external",
              "is given, but the " + std::string(backend.name()) + " backend runs on the CPU",
              "leave it out, or choose the cuda backend");
}

double HostStream::time(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void HostStream::do_copy(View<const std::byte> from, View<std::byte> to) {
  std::memmove(to.data(), from.data(), from.size());
}

void HostStream::do_fill(View<std::byte> target, std::uint8_t byte) {
  std::memset(target.data(), byte, target.size());
}

}  // namespace embsim
