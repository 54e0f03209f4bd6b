#pragma once

#include <vector>

#include "runtime/sharding/sharding_plan.h"
#include "sim/zch/scheme.h"

namespace embsim {

/// Which ranks hold the blocks of one table's scheme. A scheme's slots are not the rows that a plan
/// counts, so they are split evenly over the blocks that have any rows. Every slice of columns, and
/// every replica, keeps a copy of its block's map.
class Spread {
 public:
  Spread(const ShardedTable& table, OptimizerType optimizer);

  int blocks() const { return blocks_; }
  /// The size of a whole row with its optimizer's state.
  std::int64_t row_bytes(Module module) const { return row_bytes(module, spec_.dim); }
  /// Whether a block is on several ranks, or several times on one.
  bool has_copies() const { return std::ssize(holders_) > blocks_; }

  /// Adds the counts of each of a scheme's blocks to those of the ranks that hold it. Returns the
  /// table's counts, which have each event once, and the bytes of all copies.
  ZchCounts add_to_ranks(const SchemeConfig& config, const std::vector<ZchCounts>& blocks,
                         std::vector<ZchCounts>& ranks) const;

 private:
  struct Holder {
    int rank;
    int block;
    int dim;
    Part samples;  ///< The share of the block's lookups that the rank serves.
  };

  std::int64_t row_bytes(Module module, int dim) const;

  TableSpec spec_;
  OptimizerType optimizer_;
  int blocks_ = 0;
  std::vector<Holder> holders_;
};

}  // namespace embsim
