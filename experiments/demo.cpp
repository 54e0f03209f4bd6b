#include "experiments/demo.h"

#include "core/base/ratio.h"
#include "embsim/backends.h"
#include "embsim/trace_generate.h"
#include "experiments/shared_fields.h"

namespace embsim {

DemoResult demo(const DemoOptions& options) {
  const auto between = std::bind_front(progress_between, options.progress);
  find_backend(options.backend);  // Refuse a wrong name before the work, not after it.

  generate_trace({.preset = "mlperf-dlrm-v2",
                  .rows = 200'000,
                  .batch_size = 256,
                  .batches = 200,
                  .zipf = 1.05,
                  .seed = options.stream.seed,
                  .progress = between(0, 0.1),
                  .overwrite = options.overwrite},
                 options.trace);
  TraceReader trace(options.trace);
  return {
      .trace = trace_stats(trace, {.locality = false, .progress = between(0.1, 0.15)}),
      .check = check({.trace = &trace,
                      .batches = 3,
                      .shapes = true,
                      .stream = options.stream,
                      .progress = between(0.15, 0.9)}),
      .replay = replay(trace, {.policies = {"fbgemm-lru", "fbgemm-lfu", "fbgemm-direct", "belady"},
                               .load_factors = {0.01, 0.03, 0.1, 0.2},
                               .explain = true,
                               .backend = options.backend,
                               .stream = options.stream,
                               .progress = between(0.9, 1)})};
}

Fields fields_of(DemoOptions& options) {
  return {backend_field(options.backend, "where the replay runs; the check uses all")};
}

Fields fields_of(const DemoResult& result) {
  return {{"trace", Value::of(result.trace), "the result of trace stats"},
          {"check", Value::of(result.check), "the result of check"},
          {"replay", Value::of(result.replay), "the result of replay"}};
}

}  // namespace embsim
