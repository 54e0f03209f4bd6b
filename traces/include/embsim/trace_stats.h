#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "embsim/fields.h"
#include "embsim/trace.h"

namespace embsim {

/// The ids that are used from `fewest_uses` up to `most_uses` times. The last bin has no end.
struct ReuseBin {
  std::int64_t fewest_uses = 0;
  std::optional<std::int64_t> most_uses{};
  std::int64_t ids = 0;
  std::int64_t lookups = 0;
};

/// A run of batches.
struct WorkingSet {
  std::int64_t batches = 0;       ///< The trace's batches up to the run's end.
  std::int64_t distinct_ids = 0;  ///< The distinct ids within the run.
  std::int64_t ids_so_far = 0;
};

/// How a table's ids repeat.
struct Locality {
  std::int64_t empty_bags = 0;
  std::int64_t longest_bag = 0;
  /// The share of the lookups that go to the most popular hundredth and tenth of the ids that
  /// occur.
  double top_1_percent_share = 0;
  double top_10_percent_share = 0;
  /// The exponent of the Zipf law that fits the popular ids, if there are enough to tell.
  std::optional<double> zipf_exponent{};
  double mean_distinct_per_batch = 0;
  std::int64_t most_distinct_per_batch = 0;
  std::vector<ReuseBin> reuse{};          ///< Once, twice, 3 to 4 times, and so on, as Meta counts.
  std::vector<WorkingSet> working_set{};  ///< Up to 100 runs of equal length.
};

/// One table's counts. Ids are raw, before any folding, and pruned ones do not count.
struct TableStats {
  TableSpec table;
  std::int64_t bags = 0;
  std::int64_t lookups = 0;
  std::int64_t distinct_ids = 0;
  std::optional<Locality> locality{};
  std::int64_t out_of_range = 0;  ///< The lookups that a `checked` table sends to row 0.
};

struct TraceStats {
  std::int64_t samples = 0;
  std::int64_t batches = 0;
  std::vector<TableStats> tables{};
};
Fields fields_of(const TraceStats& stats);

struct StatsOptions {
  bool locality = true;
  /// Called now and then with the share of the work that is done.
  std::function<void(double)> progress{};
};

/// Counts each table's lookups and ids, which reads the whole trace.
TraceStats trace_stats(TraceReader& trace, const StatsOptions& options = {});

}  // namespace embsim
