#include <benchmark/benchmark.h>

#include <optional>

#include "core/text.h"
#include "embsim/backends.h"
#include "experiments/benchmarks/workloads.h"

// Google Benchmark over every operator, on the tuned backends that can run here.

namespace embsim {
namespace {

struct Prepared {
  std::string name;
  std::unique_ptr<Stream> stream;
  Workload workload;
};

/// Google Benchmark enters a benchmark several times, and tables take seconds to set up.
std::optional<Prepared> latest;

void run(benchmark::State& state, const std::string& name, const Benchmark& what,
         const std::string& backend, int threads) {
  if (!latest || latest->name != name) {
    latest.reset();
    auto stream = find_backend(backend).make_stream({.threads = threads});
    Workload workload = what.prepare(*stream);
    latest = {name, std::move(stream), std::move(workload)};
  }
  for ([[maybe_unused]] const auto iteration : state) {
    state.SetIterationTime(latest->stream->time(latest->workload.call));
  }
  state.SetItemsProcessed(state.iterations() * latest->workload.lookups);
  state.SetBytesProcessed(state.iterations() * latest->workload.bytes);
}

void register_all(const std::string& backend, int threads) {
  for (const Benchmark& what : list_benchmarks({})) {
    const std::string name =
        formatted("{}/{}{}", backend, what.name(), threads == 1 ? "/serial" : "");
    benchmark::RegisterBenchmark(name.c_str(), run, name, what, backend, threads)
        ->UseManualTime()
        ->Unit(benchmark::kMicrosecond);
  }
}

}  // namespace
}  // namespace embsim

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  embsim::register_all("simd", 1);
  for (const auto& [name, why_unavailable] : embsim::list_backends()) {
    if ((name == "simd" || name == "cuda") && why_unavailable.empty())
      embsim::register_all(name, 0);
  }
  const bool ran = benchmark::RunSpecifiedBenchmarks() > 0;
  embsim::latest.reset();
  benchmark::Shutdown();
  return ran ? 0 : 2;
}
