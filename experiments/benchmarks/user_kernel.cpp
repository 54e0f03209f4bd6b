#include "experiments/benchmarks/user_kernel.h"

#include <algorithm>
#include <map>
#include <set>

#include "check/timing/timed_problems.h"
#include "embsim/backends.h"

namespace embsim {
namespace {

constexpr std::string_view kHost = "simd";

/// A benchmark's name without its backend.
std::string workload_of(const Benchmark& benchmark) {
  return benchmark.name.substr(benchmark.backend.size() + 1);
}

/// The operator's benchmarks, on the shapes that `simd` and `cuda` get.
std::vector<Benchmark> benchmarks_of(const std::string& op, BenchOptions options,
                                     std::vector<std::string>& notes) {
  options.backends = {std::string(kHost)};
  std::vector<Benchmark> list = list_benchmarks(options, notes);
  std::erase_if(
      list, [&](const Benchmark& one) { return !(workload_of(one) + "/").starts_with(op + "/"); });
  if (!list.empty()) return list;
  throw Error("filter", fmt::format("{} matches no benchmark of {}", in_quotes(options.filter), op),
              "`embsim bench --list` names them");
}

/// Checks the batch with the most ids, and then the next, which shows a kernel that has kept
/// something of an earlier call.
UserKernel::Outcome check(const Benchmark& benchmark, const BenchOptions& options) {
  const WorkloadData& data = benchmark.data();
  const std::string name = workload_of(benchmark);
  const Value& supported = options.kernel->supported;
  if (std::string why = why_unsupported(name, data, supported); !why.empty())
    return {std::move(why)};
  const TimedProblems problems = timed_problems(name, data, supported, options.stream.seed);
  const auto ids_in = [](const JaggedBatch& batch) { return batch.indices.size(); };
  const auto fullest = std::ranges::max_element(data.batches, {}, ids_in);
  UserKernel::Outcome outcome = options.kernel->check(name, *problems.problem(*fullest));
  if (!outcome.refusal.empty() || data.batches.size() == 1) return outcome;
  const JaggedBatch& next = fullest + 1 == data.batches.end() ? data.batches.front() : fullest[1];
  outcome.refusal = options.kernel->check(name, *problems.problem(next)).refusal;
  return outcome;
}

Benchmark kernel_benchmark(const Benchmark& like, const UserKernel& kernel, std::uint64_t seed) {
  const auto prepare = [like, &kernel, seed](Stream& /*stream*/) {
    const WorkloadData& data = like.data();
    const TimedProblems problems = timed_problems(workload_of(like), data, kernel.supported, seed);
    std::vector<CaseInputs> batches;
    for (const JaggedBatch& batch : data.batches) batches.push_back(problems.own_inputs(batch));
    const bool is_even = std::ranges::all_of(data.batches, [&](const JaggedBatch& batch) {
      return batch.indices.size() == data.batches.front().indices.size();
    });
    const auto count = static_cast<int>(batches.size());
    return Workload{.call = kernel.prepare(problems.first_inputs(), batches),
                    .lookups = 0,
                    .bytes = 0,
                    .has_own_stream = true,
                    .cycle = is_even ? 1 : count,
                    .warm_up_calls = 1};
  };
  return {"kernel/" + workload_of(like), std::string(kHost), prepare};
}

/// The benchmark on another backend, with calls that wait for their work.
Benchmark waiting_on(const std::string& backend, const Benchmark& benchmark) {
  const auto prepare = [inner = benchmark.prepare](Stream& stream) {
    Workload workload = inner(stream);
    workload.call = [call = workload.call, &stream] {
      call();
      stream.synchronize();
    };
    workload.has_own_stream = true;
    return workload;
  };
  return {backend + "/" + workload_of(benchmark), backend, prepare};
}

/// The backend that the options name, or else the fastest of ours where the kernel runs.
std::string backend_beside(bool on_gpu, const BenchOptions& options) {
  if (!options.backends.empty()) return options.backends.front();
  const bool has_cuda = std::ranges::any_of(list_backends(), [](const auto& backend) {
    return backend.name == "cuda" && backend.why_unavailable.empty();
  });
  return on_gpu && has_cuda ? "cuda" : std::string(kHost);
}

/// Joins the reasons for refusals. Those that differ only after "=" share what comes before it.
std::string in_one_text(const std::set<std::string>& reasons) {
  std::map<std::string, std::vector<std::string>> values;
  for (const std::string& reason : reasons) {
    const std::size_t value = std::min(reason.find('='), reason.size() - 1) + 1;
    values[reason.substr(0, value)].push_back(reason.substr(value));
  }
  std::vector<std::string> texts;
  texts.reserve(values.size());
  for (const auto& [start, ends] : values) texts.push_back(start + joined(ends, ", "));
  return joined(texts, "; ");
}

}  // namespace

std::vector<KernelPair> checked_pairs(const BenchOptions& options,
                                      std::vector<std::string>& notes) {
  const UserKernel& kernel = *options.kernel;
  require_timed_problems(kernel.op);
  if (options.backends.size() > 1)
    throw Error("backend", "names several, but a kernel is timed beside one", "keep one");
  for (const std::string& backend : options.backends) find_backend(backend);

  std::vector<KernelPair> pairs;
  std::vector<std::string> refused;
  std::set<std::string> reasons;
  for (const Benchmark& benchmark : benchmarks_of(kernel.op, options, notes)) {
    const auto [refusal, on_gpu] = check(benchmark, options);
    if (refusal.empty()) {
      pairs.push_back({waiting_on(backend_beside(on_gpu, options), benchmark),
                       kernel_benchmark(benchmark, kernel, options.stream.seed), on_gpu});
    } else {
      refused.push_back(workload_of(benchmark));
      reasons.insert(refusal);
    }
  }
  if (!refused.empty()) {
    notes.push_back(fmt::format("the kernel did not take {}, such as {}: {}",
                                pluralize(std::ssize(refused), "benchmark"), refused.front(),
                                in_one_text(reasons)));
  }
  if (pairs.empty()) {
    throw Error("kernel", "takes no benchmark: " + in_one_text(reasons),
                "give a `shape` or a trace that it takes, such as shape=\"tables=1,dim=64\"");
  }
  if (std::ranges::any_of(
          pairs, [](const KernelPair& pair) { return pair.on_gpu && pair.ours.backend != "cuda"; }))
    notes.emplace_back("the kernel runs on a GPU, but is set beside one of ours on the CPU");
  return pairs;
}

}  // namespace embsim
