#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "embsim/check.h"
#include "embsim/fields.h"
#include "embsim/pipeline.h"
#include "embsim/plan.h"
#include "embsim/replay.h"
#include "embsim/trace_stats.h"
#include "embsim/zch.h"

namespace embsim {

struct DemoOptions {
  std::filesystem::path trace;   ///< Where to write the trace.
  std::string backend = "simd";  ///< Where the replay runs; the check uses all backends.
  StreamOptions stream{};
  std::function<void(double)> progress{};
  bool overwrite = false;
};
Fields fields_of(DemoOptions& options);

struct DemoResult {
  std::filesystem::path trace_file{};
  TraceStats trace{};
  CheckResult check{};
  ReplayResult replay{};  ///< FBGEMM's LRU and LFU, and then Belady's policy, by rising size.
  PlanResult plan{};
  PipelineResult pipeline{};  ///< That plan with a postproc: first in forward, and then pipelined.
  ZchResult zch{};
  std::vector<std::string> warnings{};  ///< Those of all the jobs, each after its job's name.
};
Fields fields_of(const DemoResult& result);

/// Checks the operators, generates a trace with MLPerf DLRMv2's shapes, scaled to a laptop, and
/// asks the simulator's main questions of it.
DemoResult demo(const DemoOptions& options);

}  // namespace embsim
