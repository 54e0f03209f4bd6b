#include "reference/host_backend.h"

#include <sys/mman.h>

#include <chrono>
#include <cstdlib>
#include <cstring>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "core/element_math.h"
#include "core/memory.h"
#include "core/text.h"

namespace embsim {
namespace {

constexpr int kMaxThreads = 1024;
constexpr std::size_t kCacheLineBytes = 64;
constexpr std::size_t kHugePageBytes = std::size_t{2} << 20;

int default_threads() {
#ifdef _OPENMP
  return omp_get_max_threads();
#else
  return 1;
#endif
}

}  // namespace

HostStream::HostStream(const Backend& backend, const StreamOptions& options)
    : Stream(backend), threads_(options.threads == 0 ? default_threads() : options.threads) {
  if (options.threads < 0 || options.threads > kMaxThreads) {
    throw Error("threads", formatted("{} is outside [0, {}]", options.threads, kMaxThreads),
                "0 gives one thread a core");
  }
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

void* HostBackend::allocate(std::size_t bytes, Residence /*residence*/) const {
  const bool huge = bytes >= kHugePageBytes / 8;
  const std::size_t alignment = huge ? kHugePageBytes : kCacheLineBytes;
  const std::size_t rounded = ceil_div(bytes, alignment) * alignment;
  void* data = fits_in_memory(bytes) ? std::aligned_alloc(alignment, rounded) : nullptr;
  if (data == nullptr) {
    throw Error("memory", formatted("cannot allocate {} MiB", bytes >> 20),
                "choose smaller tables, batches or caches");
  }
#ifdef MADV_HUGEPAGE
  if (huge) madvise(data, rounded, MADV_HUGEPAGE);
#endif
  return data;
}

void HostBackend::release(void* data, Residence /*residence*/) const noexcept { std::free(data); }

}  // namespace embsim
