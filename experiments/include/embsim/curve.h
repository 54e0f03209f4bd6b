#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "embsim/cache_counts.h"
#include "embsim/fields.h"
#include "embsim/sharding.h"
#include "embsim/trace.h"

namespace embsim {

struct CurveOptions {
  /// The sizes to report, in one of two ways. By default, a spread from one row to all the ids.
  std::vector<double> load_factors{};
  std::vector<std::int64_t> cache_rows{};
  int bins = 1000;  ///< The most bins in `mrc_hist_counts`.
  /// Each of a table's blocks of rows has a cache of the given size, and a point has their sum.
  ShardingOptions sharding{};
  /// Samples large tables, so that the curves take about so many bytes at most.
  std::optional<std::int64_t> max_memory{};
  std::uint64_t seed = 0;  ///< Seeds that sampling.
  int threads = 0;
  /// Called now and then with the share of the work that is done.
  std::function<void(double)> progress{};
};
Fields fields_of(CurveOptions& options);

/// An LRU cache of one table. Cold misses count, and a rate is 0 if there are no lookups.
struct CurvePoint {
  std::int64_t cache_rows = 0;
  std::optional<double> load_factor{};  ///< Set if the size was chosen as a load factor.
  std::int64_t misses = 0;
  double miss_rate = 0;
  double distinct_miss_rate = 0;  ///< The miss rate with each id counted once a batch.
  double worst_rank_miss_rate = 0;

  // The rates once the cold start is over. They are measured on the lookups after the cache filled,
  // or estimated if too few of those are in the trace.
  SteadyRate steady_miss_rate{};
  SteadyRate steady_distinct_miss_rate{};
  bool steady_is_estimate = false;

  // How far sampling may have moved the rates, at about two standard deviations.
  double miss_rate_error = 0;
  double distinct_miss_rate_error = 0;
};
Fields fields_of(const CurvePoint& point);

struct TableCurve {
  std::string name;
  std::int64_t lookups = 0;
  std::vector<CurvePoint> points{};

  // The arguments of TorchRec's `EmbeddingOffloadStats`, which count each id once a batch, and
  // describe the steady state.
  std::int64_t height = 0;
  std::int64_t expected_lookups = 0;
  double cacheability = 0;
  std::vector<std::int64_t> mrc_hist_counts{};

  /// The first lookups of ids, and their share of the trace's distinct lookups.
  std::int64_t cold_misses = 0;
  double cold_miss_rate = 0;

  // For TorchRec's `ParameterConstraints`.
  std::vector<double> pooling_factors{};  ///< The ids that each feature has in a sample.
  bool is_virtual = false;
  int row_bytes = 0;

  /// Set if the table was sampled: the largest cache of a block whose counts are still exact.
  std::optional<std::int64_t> exact_rows{};
};
Fields fields_of(const TableCurve& table);

struct CurveResult {
  std::int64_t batches = 0;
  int ranks = 1;
  std::vector<TableCurve> tables{};
  std::vector<std::string> warnings{};
};
Fields fields_of(const CurveResult& result);

/// The LRU miss curve of every table, whatever its placement.
CurveResult curve(TraceReader& trace, const CurveOptions& options = {});

}  // namespace embsim
