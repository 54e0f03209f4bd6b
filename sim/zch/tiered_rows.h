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
  /// About the memory that it takes for each line of its cache, and for each row.
  static constexpr double kBytesPerLine = 70;
  static constexpr double kBytesPerRow = 250;

  TieredRows(const Backend& backend, const SchemeConfig& config, int shard);

  /// Adds a lookup to the next batch.
  void add(RawId key) { keys_.push_back(key); }
  void serve(KeyAdmission admission);
  /// Adds a row to those that `erase_evicted` will remove.
  void evict(RawId key) { evicted_.push_back({key, 0, 1}); }
  void erase_evicted();
  std::vector<TierCounts> counts();

 private:
  std::int64_t row_bytes_;
  std::unique_ptr<Stream> stream_;
  std::unique_ptr<KeyedRows> rows_;
  std::vector<RawId> keys_;
  std::vector<Slot> slots_;
  std::vector<TableKey> evicted_;
};

}  // namespace embsim
