#include "experiments/benchmarks/suite.h"

#include <algorithm>
#include <memory>
#include <regex>

#include "check/registry.h"
#include "core/base/text.h"
#include "embsim/error.h"
#include "experiments/benchmarks/trace_workloads.h"
#include "experiments/shared_fields.h"

namespace embsim {
namespace {

constexpr std::string_view kDefaultBackend = "simd";

using DataSource = std::function<const WorkloadData&()>;

/// `plain` and the emulator are not built for speed, and would take hours on the full shapes.
bool is_tuned(const std::string& backend) { return backend == "simd" || backend == "cuda"; }

WorkloadShape base_shape(const std::string& backend) {
  if (is_tuned(backend)) return {};
  if (backend == "plain") return {.rows = 1 << 12, .batch_size = 64, .batches = 4};
  return {.tables = 2, .rows = 1 << 10, .batch_size = 16, .batches = 4};
}

/// The data of the built-in shapes. It draws ids when they are first needed. Neighbours in the list
/// mostly share them.
class BuiltInData {
 public:
  explicit BuiltInData(std::uint64_t seed) : seed_(seed) {}

  const WorkloadData& of(WorkloadShape shape) {
    const int dim = std::exchange(shape.dim, 0);
    const DType dtype = std::exchange(shape.dtype, DType::fp32);
    if (shape != drawn_) data_ = generate_workload(shape, seed_);
    drawn_ = shape;
    for (TableSpec& table : data_.tables) std::tie(table.dim, table.dtype) = std::pair(dim, dtype);
    return data_;
  }

 private:
  std::uint64_t seed_;
  WorkloadShape drawn_;
  WorkloadData data_;
};

Benchmark benchmark_of(const std::string& backend, const std::string& name,
                       const TimedOperator& timed, const DataSource& data) {
  return {backend + "/" + name, backend, [=](Stream& on) { return timed.prepare(on, data()); }};
}

std::vector<Benchmark> on_shapes(const std::vector<std::string>& backends, std::uint64_t seed) {
  const auto data = std::make_shared<BuiltInData>(seed);
  const auto source = [&](const WorkloadShape& shape) -> DataSource {
    return [=]() -> const WorkloadData& { return data->of(shape); };
  };
  std::vector<Benchmark> list;
  for (const std::string& backend : backends) {
    WorkloadShape shape = base_shape(backend);
    for (const ShapedOperator& shaped : shaped_operators(shape, is_tuned(backend))) {
      list.push_back(benchmark_of(backend, shaped.name(), shaped.timed, source(shaped.shape)));
    }
    shape.zipf = 1.05;
    shape.batch_size = std::min<std::int64_t>(shape.batch_size, 256);
    for (const TimedOperator& timed : timed_simulations(backend == kDefaultBackend))
      list.push_back(benchmark_of(backend, timed.name(), timed, source(shape)));
  }
  if (std::ranges::count(backends, kDefaultBackend) > 0) {
    list.push_back(benchmark_of(std::string(kDefaultBackend), "import/csv", timed_import(),
                                source({.tables = 26, .bag = 1, .zipf = 1.05, .batches = 8})));
  }
  return list;
}

std::vector<Benchmark> on_trace(const std::vector<std::string>& backends,
                                const BenchOptions& options, std::vector<std::string>& notes) {
  const auto data = std::make_shared<WorkloadData>(
      read_workload(*options.trace, options.batches.value_or(WorkloadShape().batches), notes));
  const DataSource source = [data]() -> const WorkloadData& { return *data; };
  std::vector<Benchmark> list;
  for (const std::string& backend : backends) {
    if (options.backends.empty() && !is_tuned(backend)) {
      notes.push_back(backend + " is slow on a trace, so it is timed only if `backend` names it");
      continue;
    }
    for (const auto& group : {timed_operators(), timed_simulations(backend == kDefaultBackend)}) {
      for (const TimedOperator& timed : group)
        list.push_back(benchmark_of(backend, timed.name(), timed, source));
    }
  }
  return list;
}

void keep_matching(const std::string& filter, std::vector<Benchmark>& list) {
  try {
    const std::regex pattern(filter);
    std::erase_if(list,
                  [&](const Benchmark& one) { return !std::regex_search(one.name, pattern); });
  } catch (const std::regex_error& error) {
    throw Error("filter",
                fmt::format("{} is not a regular expression: {}", in_quotes(filter), error.what()),
                "write it as in 'simd/tbe_forward.*fp16'");
  }
  if (!list.empty()) return;
  throw Error("filter", in_quotes(filter) + " matches no benchmark",
              "`embsim bench --list` names them");
}

}  // namespace

std::vector<Benchmark> list_benchmarks(const BenchOptions& options,
                                       std::vector<std::string>& notes) {
  if (options.batches && (options.trace == nullptr || *options.batches < 1)) {
    throw Error("batches", "needs a trace, and a number of its batches from 1",
                "leave it out for 16");
  }
  const std::vector<std::string> backends = choose_backends(options.backends, "timed", notes);
  std::vector<Benchmark> list = options.trace == nullptr ? on_shapes(backends, options.stream.seed)
                                                         : on_trace(backends, options, notes);
  keep_matching(options.filter, list);

  const auto runs_on = [&](std::string_view name) {
    return std::ranges::count(list, name, &Benchmark::backend) > 0;
  };
  if (options.trace == nullptr && (runs_on("plain") || runs_on("emulated"))) {
    notes.emplace_back("plain and emulated run on smaller tables and batches");
  }
  if (runs_on("emulated")) notes.emplace_back("the emulator's times say nothing of a GPU's");
  return list;
}

}  // namespace embsim
