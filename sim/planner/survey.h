#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "sim/costs/loads.h"
#include "sim/sizing/footprint.h"

namespace embsim {

/// What one pass over a trace tells of each table, from which the load of any shard follows.
class Survey {
 public:
  /// Only the ranks and the tables' specs are taken from the plan.
  Survey(TraceReader& trace, const ShardingPlan& plan, const LoadOptions& options);

  /// What a mean batch asks of a shard. A cached one is taken to have a cache of its own, which is
  /// in its steady state, and any shard to share its TBE with the widest table. Any DRAM above
  /// an SSD holds the rows of the last `dram_batches` batches, and a `kv` table those of the last
  /// `keep_batches`.
  ShardLoad load_of(const ShardingPlan& plan, const Shard& shard, double dram_batches,
                    double keep_batches) const;
  /// The distinct rows of each table in so many batches, which may be far more than the trace has.
  KeptRows rows_in(double batches) const;
  /// Each table's distinct rows in a batch that none of so many batches before it used.
  std::vector<double> new_rows_after(double batches) const;
  /// A full batch as it is read, before any rank has work.
  const BatchLoad& input() const { return input_; }
  bool has_weights() const { return has_weights_; }
  bool is_weighted(const TableSpec& table) const { return table.weighted.value_or(has_weights_); }
  /// The modules that hold some table.
  const std::vector<Traffic::Module>& modules() const { return modules_; }
  /// The mean number of ids that each of a table's features has in a sample.
  const std::vector<double>& pooling_factors(int table) const {
    return tables_[table].pooling_factors;
  }

 private:
  struct Table {
    std::vector<int> features{};
    std::vector<double> pooling_factors{};
    Footprint footprint{};
    /// The rows of each batch that is kept: of all its samples, and of the first rank's.
    std::vector<SortedRows> whole{}, first_rank{};
  };
  struct Lookups {
    double bags = 0;
    RowCounts counts{};
  };

  const Lookups& lookups_of(int table, RowRange block, bool is_replica) const;

  OptimizerType optimizer_;
  std::vector<Table> tables_;
  BatchLoad input_;
  bool has_weights_ = false;
  std::vector<Traffic::Module> modules_;
  int widest_dim_ = 0;
  mutable std::map<std::tuple<int, Row, std::int64_t, bool>, Lookups> counted_;
};

}  // namespace embsim
