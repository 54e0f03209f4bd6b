#include "embsim/check.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "check/cases/case_file.h"
#include "check/registry.h"
#include "check/shrink.h"
#include "check/trace_problems.h"
#include "core/base/text.h"
#include "embsim/backends.h"
#include "embsim/error.h"
#include "experiments/shared_fields.h"

namespace embsim {
namespace {

namespace fs = std::filesystem;

std::string fit_for_a_file(std::string name) {
  name.resize(std::min<std::size_t>(name.size(), 60));
  const auto is_odd = [](unsigned char c) { return std::isalnum(c) == 0 && c != '-'; };
  std::replace_if(name.begin(), name.end(), is_odd, '_');
  return name;
}

fs::path resolved(const fs::path& path) {
  std::error_code ignored;
  return fs::weakly_canonical(fs::absolute(path), ignored);
}

/// Puts the words that say which inputs a verdict is on before each place that it names.
Verdict located(Verdict verdict, const std::string& where) {
  if (!verdict.passed()) verdict.failure.insert(0, where);
  if (verdict.first_wrong) verdict.first_wrong->place.insert(0, where);
  if (verdict.worst_wrong) verdict.worst_wrong->place.insert(0, where);
  return verdict;
}

class Checker {
 public:
  explicit Checker(const CheckOptions& options) : options_(options) {
    for (const fs::path& path : options.cases) taken_paths_.insert(resolved(path));
    for (const std::string& name : choose_backends(options.backends, "checked", result_.notes))
      streams_.push_back(find_backend(name).make_stream(options.stream));
  }

  CheckResult run() {
    if (options_.batches && (options_.trace == nullptr || *options_.batches < 1)) {
      throw Error("batches", "needs a trace, and a number of its batches from 1",
                  "leave it out to check them all");
    }
    const bool shapes = options_.shapes || (options_.trace == nullptr && options_.cases.empty());
    const std::int64_t available = options_.trace == nullptr ? 0 : options_.trace->batches();
    const std::int64_t batches = std::min(available, options_.batches.value_or(available));
    steps_ = std::ssize(options_.cases) + (shapes ? kAwkwardRounds : 0) + batches;

    for (const auto& path : options_.cases) check_case(path);
    if (shapes) check_shapes();
    if (options_.trace != nullptr) check_trace(batches);
    return std::move(result_);
  }

 private:
  void check_case(const fs::path& path) {
    Case loaded = read_case(path);
    for (KernelOutputs& kernel : loaded.kernels) {
      if (std::ranges::count(list_backends(), kernel.name, &BackendStatus::name) > 0) {
        throw Error(fmt::format("{}: outputs.{}", path.string(), kernel.name),
                    "has the name of a backend", "give the kernel another");
      }
      check_kernel(*loaded.problem, path.string(), kernel);
      kernel.outputs.clear();  // The outputs may fill much of the memory.
    }
    check_backends(*loaded.problem, path.string(), "");
    step();
  }

  void check_kernel(const Problem& problem, const std::string& source,
                    const KernelOutputs& kernel) {
    const Verdict verdict = problem.judge(kernel.outputs);
    Check& entry = entry_for(source, problem.op(), kernel.name);
    entry.add(verdict);
    if (verdict.passed()) {
      for (const std::string& spot : problem.blind_spots(kernel.outputs)) {
        result_.warnings.push_back(fmt::format("{}, {}: {}", source, kernel.name, spot));
      }
    } else if (!verdict.misshapen) {
      entry.fbgemm_departures = problem.departures(kernel.outputs);
      keep_shrunk(problem, kernel.outputs, verdict, entry,
                  [](const Slice& slice) { return !slice.problem->judge(slice.outputs).passed(); });
    }
  }

  void check_shapes() {
    const std::uint64_t seed = options_.stream.seed;
    for (int round = 0; round < kAwkwardRounds; ++round) {
      for (const CheckedOperator& checked : checked_operators()) {
        check_backends(*checked.awkward(seed, round), "shapes",
                       fmt::format("seed {}, round {}: ", seed, round));
      }
      step();
    }
  }

  void check_trace(std::int64_t batches) {
    if (options_.trace->lookups() == 0) {
      throw Error("trace", "has no ids, so there is nothing to check", "pass one that has some");
    }
    const auto check_batch = [&](std::int64_t number, const Problems& problems) {
      for (const auto& problem : problems)
        check_backends(*problem, "trace", fmt::format("batch {}: ", number));
      step();
    };
    for_each_trace_batch(*options_.trace, batches, options_.stream.seed, result_.notes,
                         check_batch);
    if (batches < options_.trace->batches()) {
      result_.notes.push_back(
          fmt::format("only the first {} of the trace's {} batches were checked", batches,
                      with_commas(options_.trace->batches())));
    }
  }

  void check_backends(const Problem& problem, const std::string& source, const std::string& where) {
    for (const auto& stream : streams_) {
      const Backend& backend = stream->backend();
      const Verdict verdict = problem.check(*stream);
      Check& entry = entry_for(source, problem.op(), backend.name());
      const bool first_failure = entry.passed() && !verdict.passed();
      entry.add(located(verdict, where));
      if (!first_failure) continue;
      // On a new stream each time, as when the case is checked again.
      keep_shrunk(problem, {}, verdict, entry, [&](const Slice& slice) {
        return !slice.problem->check(*backend.make_stream(options_.stream)).passed();
      });
    }
  }

  Check& entry_for(const std::string& source, std::string_view op, std::string_view backend) {
    for (Check& entry : result_.checks) {
      if (entry.source == source && entry.op == op && entry.backend == backend) return entry;
    }
    return result_.checks.emplace_back(Check{{}, source, std::string(op), std::string(backend)});
  }

  void keep_shrunk(const Problem& problem, const Outputs& outputs, const Verdict& verdict,
                   Check& entry, const std::function<bool(const Slice&)>& fails) {
    if (options_.failures_folder.empty()) return;
    const Slice slice = shrink(problem, outputs, verdict, fails);
    try {
      if (slice.problem) entry.shrunk_case = write_shrunk(entry, slice);
    } catch (const Error& error) {
      result_.notes.push_back(fmt::format("a shrunk case was not written: {}", error.what()));
    }
  }

  /// Names and writes a shrunk case. It replaces one of an earlier run, but none that is being
  /// checked.
  fs::path write_shrunk(const Check& check, const Slice& slice) {
    const fs::path source = check.source;
    const std::string stem =
        fmt::format("{}.{}",
                    source.has_extension() ? fit_for_a_file(source.stem().string())
                                           : fit_for_a_file(check.source + "-" + check.op),
                    fit_for_a_file(check.backend));
    fs::path path = options_.failures_folder / (stem + ".shrunk.json");
    const auto is_users = [&] { return fs::exists(path) && !shrunk_case_kind().is_own(path); };
    for (int copy = 2; is_users() || !taken_paths_.insert(resolved(path)).second; ++copy) {
      path = options_.failures_folder / fmt::format("{}.shrunk{}.json", stem, copy);
    }
    write_case(path, slice,
               fmt::format("Shrunk from {}, where {} failed: {}", check.source, check.backend,
                           check.failure));
    return path;
  }

  void step() {
    ++steps_done_;
    if (options_.progress) {
      options_.progress(static_cast<double>(steps_done_) / static_cast<double>(steps_));
    }
  }

  const CheckOptions& options_;
  std::set<fs::path> taken_paths_;  ///< The cases that are being checked, and those just written.
  CheckResult result_;
  std::vector<std::unique_ptr<Stream>> streams_;
  std::int64_t steps_ = 0;
  std::int64_t steps_done_ = 0;
};

}  // namespace

bool CheckResult::passed() const { return std::ranges::all_of(checks, &Check::passed); }

CheckResult check(const CheckOptions& options) { return Checker(options).run(); }

Fields fields_of(CheckOptions& options) {
  return {Field("case", options.cases, "inputs, and perhaps your own kernel's outputs, as JSON")
              .called("FILE..."),
          {"shapes", options.shapes, "use seeded awkward shapes, as without a trace or a case"},
          {"batches", options.batches, "use only so many of the trace's first batches"},
          Field("output", options.failures_folder,
                "where failures go as shrunk cases; by default embsim-failures")
              .output()
              .called("DIR"),
          backends_field(options.backends)};
}

Fields fields_of(const Check& check) {
  return {
      {"source", check.source, "trace, shapes, or the path of a case"},
      {"op", check.op, "the operator"},
      {"backend", check.backend,
       "the backend; or for a case's outputs, their kernel's name or file"},
      {"passed", check.passed(), "whether every value is right"},
      {"values_compared", check.values_compared, "the values that were held against the oracle"},
      {"values_wrong", check.values_wrong, "the values that are outside their bound"},
      {"worst_error_over_bound", check.worst_error_over_bound,
       "the largest share of its bound that an error takes"},
      {"failure", unless_empty(check.failure), "what is wrong first, and where"},
      {"first_wrong", check.first_wrong, "the first wrong value"},
      {"worst_wrong", Value::of(check.worst_wrong), "the worst one, with the same keys"},
      {"fbgemm_departures", check.fbgemm_departures,
       "known departures of FBGEMM's that explain all that is wrong"},
      {"shrunk_case", unless_empty(check.shrunk_case), "a small case that still fails"}};
}

Fields fields_of(const CheckResult& result) {
  return {{"passed", result.passed(), "whether every check passed"},
          {"checks", result.checks, "one for each source, operator and backend"},
          notes_field(result.notes),
          warnings_field(result.warnings)};
}

}  // namespace embsim
