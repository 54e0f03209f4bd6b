#pragma once

#include <functional>
#include <string>
#include <vector>

#include "check/timing/workload_data.h"
#include "embsim/backend.h"

// The operators as things to time, on any backend. `bench` and the GPU program share them.

namespace embsim {

struct Workload {
  std::function<void()> call;  ///< Queues one call, on the next batch.
  double lookups;              ///< The ids in a call, on average.
  double bytes;  ///< The least that a call must read and write: each distinct row counts once.
  bool has_own_stream = false;  ///< A call waits for its work, which no other stream can time.
  int cycle = 1;  ///< This many calls in a row do the average work, if batches differ in size.
};

/// The built-in shapes that a workload is timed on. Each has narrow fp32 rows and skewed ids in
/// bags, and a thorough run adds the others that are asked for here.
struct TimedShapes {
  bool has_rows = false;     ///< It works on rows, so its name gives their pooling, type and width.
  bool wide_rows = false;    ///< Also rows of 128 elements.
  bool fp16 = false;         ///< Also fp16 rows, narrow and wide.
  bool uniform_ids = false;  ///< Also each shape with uniform ids.
  bool single_ids = false;   ///< Also bags of one id, pooled and not.
};

struct TimedOperator {
  std::string op;
  std::string variant;  ///< An optimizer, a cache, or nothing.
  /// Allocates and touches the memory. The workload needs the stream, but not the data.
  std::function<Workload(Stream&, const WorkloadData&)> prepare;
  TimedShapes shapes{};

  std::string name() const { return variant.empty() ? op : op + "/" + variant; }
};

struct ShapedOperator {
  TimedOperator timed;
  WorkloadShape shape;

  /// Such as "tbe_forward/sum/fp32/dim:128/bag:20/zipf:1.05".
  std::string name() const;
};

/// Each workload in the registry on its first shape or, with `thorough`, on all its `TimedShapes`.
/// The rest of each shape is `base`'s.
std::vector<ShapedOperator> shaped_operators(const WorkloadShape& base, bool thorough);

/// Bytes read plus bytes written a second, at best, in a copy of this size within the backend.
double copy_rate(Stream& stream, std::int64_t bytes);

}  // namespace embsim
