#pragma once

#include <optional>
#include <vector>

#include "core/base/ratio.h"
#include "embsim/trace.h"
#include "runtime/sharding/sharding_plan.h"
#include "sim/sizing/footprint.h"
#include "sim/sizing/miss_curve.h"

namespace embsim {

/// The misses of one block of a table's rows, in the trace and in a long run.
struct BlockCurve : MissCurve {
  /// Whether enough of the trace follows the cold start of a cache of so many rows to show its
  /// steady state.
  bool is_measured(std::int64_t rows) const;
  /// The distinct misses that the trace would have in a cache that had long been running.
  Guesses<double> steady_misses(std::int64_t rows) const;

  std::int64_t height = 0;
  std::int64_t batches = 0;
  Footprint footprint{};
};

struct MissCurves {
  /// A curve for each of a table's blocks of rows, as if each had a cache of its own. Slices of
  /// columns see the same ids, and a data-parallel table counts as one block.
  std::vector<std::vector<BlockCurve>> by_table;
  /// For each table, the mean number of ids that each of its features has in a sample.
  std::vector<std::vector<double>> pooling_factors;
};

struct CurvePass {
  /// The bytes to keep within, by sampling if need be. Without a limit, all curves are exact.
  std::optional<std::int64_t> max_memory{};
  std::uint64_t seed = 0;
  int threads = 0;
  Progress progress{};
};

/// Measures all tables' curves in one pass over the trace, whatever their placements are.
MissCurves measure_miss_curves(TraceReader& trace, ShardingPlan plan, const CurvePass& pass);

}  // namespace embsim
