#pragma once

#include <functional>
#include <string>
#include <vector>

#include "embsim/backend.h"
#include "embsim/batch.h"
#include "embsim/table.h"

// The operators as things to time, on any backend.

namespace embsim {

/// Tables that pool alike, and batches on the host. Calls take the batches in turn, so that each
/// meets rows that the processor's caches do not hold.
struct WorkloadData {
  std::vector<TableSpec> tables{};
  std::vector<int> feature_table_map{};
  std::vector<JaggedBatch> batches{};
  /// Draws the ids of a further batch, which has the offsets of the others. A trace has no such
  /// function.
  std::function<std::vector<Row>()> draw_ids{};

  /// The height of each feature's table.
  std::vector<std::int64_t> rows_by_feature() const;

  /// The ids in a batch, on average.
  double lookups() const;
  /// The bytes of a batch's indices, offsets and weights, on average.
  double batch_bytes() const;
  /// The bytes of the distinct rows that a batch reads, on average. `bytes_of` gives one row's.
  double row_bytes(const std::function<std::int64_t(const TableSpec&)>& bytes_of) const;
};

/// The sizes of a built-in workload, which has a feature for each table and `bag` ids in every bag.
struct WorkloadShape {
  int tables = 8;
  std::int64_t rows = 1 << 17;
  int dim = 128;
  DType dtype = DType::fp32;
  Pooling pooling = Pooling::sum;
  std::int64_t batch_size = 2048;
  std::int64_t bag = 20;
  double zipf = 0;
  int batches = 16;

  bool operator==(const WorkloadShape&) const = default;
};

/// Draws the batches of a shape, with ids from a Zipf distribution. `draw_ids` uses the threads.
WorkloadData generate_workload(const WorkloadShape& shape, std::uint64_t seed = 0, int threads = 1);

/// An operator or a job that has been set up, and is ready to be timed.
struct Workload {
  std::function<void()> call;  ///< Queues one call, on the next batch.
  double lookups;              ///< The ids in a call, on average.
  double bytes;  ///< The least that a call must read and write: each distinct row counts once.
  bool has_own_stream = false;  ///< A call waits for its work, which no other stream can time.
  int cycle = 1;  ///< This many calls in a row do the average work, if batches differ in size.
  /// Gives the next call fresh ids, and is not timed. Without it, calls repeat the same batches.
  std::function<void()> refresh{};
  int warm_up_calls = 0;  ///< The calls that fill its caches and tables before it is timed.
};

/// The built-in shapes that a workload is timed on. Each has narrow fp32 rows and skewed ids in
/// bags, and a thorough run adds the others that are asked for here.
struct TimedShapes {
  bool has_rows = false;     ///< The workload's name gives its rows' pooling, type and width.
  bool wide_rows = false;    ///< A thorough run adds rows of 128 elements.
  bool fp16 = false;         ///< A thorough run adds fp16 rows, narrow and wide.
  bool uniform_ids = false;  ///< A thorough run repeats each shape with uniform ids.
  bool single_ids = false;   ///< A thorough run adds bags of one id, pooled and not.
  /// The workload caches or inserts ids. It would come to hold every id of batches that repeat, so
  /// each call gets fresh ones.
  bool remembers_ids = false;
};

/// A workload that is yet to be set up.
struct TimedOperator {
  std::string name;  ///< The operator's name, and perhaps a variant, as in "tbe_backward/adam".
  /// Allocates and touches the memory. The workload needs the stream, but not the data.
  std::function<Workload(Stream&, const WorkloadData&)> prepare;
  TimedShapes shapes{};
};

/// The workload under a name that describes the shape, as
/// "tbe_forward/sum/fp32/dim:128/bag:20/zipf:1.05" does.
TimedOperator named_for(const WorkloadShape& shape, TimedOperator timed);

/// Each workload in the registry on its first shape or, with `thorough`, on all its `TimedShapes`,
/// under the name for that shape. The rest of each shape is `base`'s.
std::vector<std::pair<TimedOperator, WorkloadShape>> shaped_operators(const WorkloadShape& base,
                                                                      bool thorough);

/// Bytes read plus bytes written a second, at best, in a copy of this size within the backend.
double copy_rate(Stream& stream, std::int64_t bytes);

}  // namespace embsim
