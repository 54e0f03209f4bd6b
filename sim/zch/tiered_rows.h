#pragma once

#include <memory>
#include <vector>

#include "runtime/tables/kv/keyed_rows.h"
#include "sim/zch/scheme.h"

namespace embsim {

/// Counts one shard's traffic between HBM, DRAM and an SSD, while its rows come and go. It runs the
/// module's own cache and store, with rows of one column, and with memory in place of the SSD.
class TieredRows {
 public:
  TieredRows(const Backend& backend, const SchemeConfig& config, int shard);

  /// Adds a lookup to the next batch. Features come in order.
  void add(RawId key, int feature);
  /// Runs the batch. `KeyBatch` explains the increments.
  void serve(const std::vector<int>& increments, KeyAdmission admission, std::int64_t now);
  void evict(const Eviction& eviction, std::int64_t now);
  std::vector<TierCounts> counts();

 private:
  std::int64_t row_bytes_;
  std::unique_ptr<Stream> stream_;
  std::unique_ptr<KeyedRows> rows_;
  std::vector<RawId> keys_;
  std::vector<std::int64_t> offsets_{0};  ///< Each feature has one bag.
  std::vector<Slot> slots_;
};

}  // namespace embsim
