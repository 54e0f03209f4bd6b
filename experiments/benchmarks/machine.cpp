#include "experiments/benchmarks/bench.h"

#include <benchmark/benchmark.h>
#include <hwy/targets.h>
#include <sys/utsname.h>

#include <array>
#include <cstdlib>
#include <fstream>
#include <utility>

#include "check/timing/workloads.h"
#include "core/base/memory.h"
#include "core/base/text.h"
#include "embsim/backends.h"
#include "experiments/benchmarks/statistics.h"
#include "gpu/backends.h"
#include "reference/host_backend.h"

namespace embsim {
namespace {

/// On the first line of the file that holds `key`: what stands between `open` and `close`.
std::string setting_in(const char* path, std::string_view key, std::string_view open, char close) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    const std::size_t start = line.find(open);
    if (line.find(key) == std::string::npos || start == std::string::npos) continue;
    const std::string rest = line.substr(start + open.size());
    return rest.substr(0, rest.find(close));
  }
  return {};
}

std::string gpu_name() {
#ifdef EMBSIM_HAS_CUDA
  if (cuda::why_unavailable().empty()) return cuda::device_name();
#endif
  return {};
}

/// The `amount` that `work` does in a second, by the same statistic as the benchmarks.
double rate_of(Stream& stream, double amount, const std::function<void()>& work) {
  std::vector<double> seconds(7);
  for (double& taken : seconds) taken = stream.time(work);
  return amount / quantile(seconds, 0.25);
}

/// Reads a word of each cache line, at eight places at once, which is how a core keeps the most
/// lines in flight.
double read_rate(Stream& stream, std::int64_t bytes) {
  const Buffer<std::uint64_t> buffer(stream.backend(), bytes / 8);
  const std::int64_t apart = buffer.size() / 8 - 1000;  // So the places differ in their cache sets.
  stream.fill(buffer.view(), 1);
  const std::uint64_t* words = buffer.data();
  return rate_of(stream, 8 * sizeof(*words) * static_cast<double>(apart), [&] {
    std::uint64_t sum = 0;
#pragma omp parallel for num_threads(threads_of(stream)) reduction(+ : sum)
    for (std::int64_t i = 0; i < apart; i += 8) {
      for (int part = 0; part < 8; ++part) sum += words[part * apart + i];
    }
    benchmark::DoNotOptimize(sum);
  });
}

/// Enough independent chains to fill a core, so that it shows one that is shared or throttled.
double integer_rate(Stream& stream) {
  const int threads = threads_of(stream);
  constexpr int kSteps = 1 << 22;
  return rate_of(stream, 8.0 * kSteps * threads, [&] {
#pragma omp parallel num_threads(threads)
    {
      std::array<std::uint64_t, 8> chains{3, 5, 7, 11, 13, 17, 19, 23};
      for (int step = 0; step < kSteps; ++step) {
        for (std::uint64_t& chain : chains) {
          chain ^= step;
          asm volatile("" : "+r"(chain));
        }
      }
    }
  });
}

}  // namespace

Fields describe_machine() {
  const benchmark::CPUInfo& cpu = benchmark::CPUInfo::Get();
  constexpr const char* kHugePages = "/sys/kernel/mm/transparent_hugepage/enabled";
  utsname os{};
  uname(&os);
  const std::int64_t targets = hwy::SupportedTargets() & HWY_TARGETS;
  double load_average = 0;
  getloadavg(&load_average, 1);
  return {{"cpu", setting_in("/proc/cpuinfo", "model name", ": ", '\n'), "the processor"},
          {"num_cpus", int{cpu.num_cpus}, "its cores"},
          {"last_level_cache_bytes", cpu.caches.empty() ? 0 : cpu.caches.back().size, "its cache"},
          {"memory_bytes", static_cast<std::int64_t>(physical_memory()), "the host's memory"},
          {"huge_pages", setting_in(kHugePages, "", "[", ']'), "the use of transparent huge pages"},
          {"system", fmt::format("{} {} {}", os.sysname, os.release, os.machine), "the kernel"},
          {"compiler", std::string(EMBSIM_COMPILER), "what built this program"},
          {"instruction_set", std::string(hwy::TargetName(targets & -targets)), "simd's choice"},
          {"gpu", gpu_name(), "the GPU, if there is one"},
          {"load_average", std::as_const(load_average), "the machine's load at the start"}};
}

void measure_limits(Stream& host, bool on_gpu, std::int64_t bytes, Limits& limits) {
  limits[kMemoryLimit].push_back(read_rate(host, bytes));
  limits[kArithmeticLimit].push_back(integer_rate(host));
  if (on_gpu)
    limits[kGpuMemoryLimit].push_back(copy_rate(*find_backend("cuda").make_stream({}), bytes));
}

}  // namespace embsim
