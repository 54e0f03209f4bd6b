#pragma once

#include <filesystem>
#include <functional>

#include "embsim/check.h"
#include "embsim/fields.h"
#include "embsim/replay.h"
#include "embsim/trace_stats.h"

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
  TraceStats trace;
  CheckResult check;
  ReplayResult replay;
};
Fields fields_of(const DemoResult& result);

/// Generates a trace with MLPerf DLRMv2's shapes, scaled to a laptop, and runs every job on it.
DemoResult demo(const DemoOptions& options);

}  // namespace embsim
