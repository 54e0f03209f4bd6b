#include "experiments/demo.h"

#include "core/base/files.h"
#include "core/base/ratio.h"
#include "embsim/backends.h"
#include "embsim/trace_generate.h"
#include "experiments/shared_fields.h"

namespace embsim {

DemoResult demo(const DemoOptions& options) {
  const auto between = std::bind_front(progress_between, options.progress);
  const StreamOptions& stream = options.stream;
  find_backend(options.backend);  // Refuse a wrong name before the work, not after it.

  // The tables are short enough for so few batches to fill their caches.
  generate_trace({.preset = "mlperf-dlrm-v2",
                  .rows = 300'000,
                  .batch_size = 4096,
                  .batches = 12,
                  .zipf = 1.05,
                  .new_ids = 0.002,
                  .seed = stream.seed,
                  .progress = between(0, 0.05),
                  .overwrite = options.overwrite},
                 options.trace);
  TraceReader trace(options.trace);
  DemoResult result{.trace_file = options.trace};
  result.trace = trace_stats(trace, {.locality = false, .progress = between(0.05, 0.08)});
  result.check = check({.stream = stream, .progress = between(0.08, 0.4)});
  result.replay = replay(trace, {.policies = {"fbgemm-lru", "fbgemm-lfu", "belady"},
                                 .load_factors = {0.05, 0.1, 0.2},
                                 .explain = true,
                                 .warmup = trace.batches() / 2,
                                 .backend = options.backend,
                                 .stream = stream,
                                 .progress = between(0.4, 0.55)});

  // The ranks together can hold about a fifth of the tables, as the largest of those caches does.
  const TemporaryFile plan_file(".toml");
  result.plan = plan(trace, {.budget = 64 << 20,
                             .sharding = {.ranks = 4},
                             .output = plan_file.path(),
                             .threads = stream.threads,
                             .progress = between(0.55, 0.75),
                             .overwrite = true});
  // This postproc changes no id, so its steps compare with the plan's.
  result.pipeline = pipeline(trace, {.schedules = {result.plan.simulation.results.front().schedule},
                                     .postprocs = {"clamp"},
                                     .pipeline_postproc = {false, true},
                                     .sharding = {.file = plan_file.path()},
                                     .stream = stream,
                                     .progress = between(0.75, 0.78)});

  // New ids fill all 64 bits, so they have no bound.
  result.zch = zch(trace, {.slots = {50'000, 100'000, 200'000},
                           .input_hash_size = 0,
                           .seed = stream.seed,
                           .threads = stream.threads,
                           .progress = between(0.78, 1)});

  const auto keep_warnings = [&](const std::string& job, const auto& part) {
    for (const std::string& warning : part.warnings)
      result.warnings.push_back(fmt::format("{}: {}", job, warning));
  };
  keep_warnings("check", result.check);
  keep_warnings("replay", result.replay);
  keep_warnings("plan", result.plan);
  keep_warnings("pipeline", result.pipeline);
  keep_warnings("zch", result.zch);
  return result;
}

Fields fields_of(DemoOptions& options) {
  return {backend_field(options.backend, "where the replay runs; the check uses all")};
}

Fields fields_of(const DemoResult& result) {
  return {{"trace", Value::of(result.trace), "the result of trace stats"},
          {"check", Value::of(result.check), "the result of check"},
          {"replay", Value::of(result.replay), "the result of replay"},
          {"plan", Value::of(result.plan), "the result of plan"},
          {"pipeline", Value::of(result.pipeline), "the result of pipeline, for that plan"},
          {"zch", Value::of(result.zch), "the result of zch"},
          warnings_field(result.warnings)};
}

}  // namespace embsim
