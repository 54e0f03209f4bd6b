#include "sim/zch/tiered_rows.h"

#include <algorithm>
#include <array>

namespace embsim {

TieredRows::TieredRows(const Backend& backend, const SchemeConfig& config, int shard)
    : row_bytes_(config.row_bytes), stream_(backend.make_stream({.threads = 1})) {
  const KeyedRowsConfig narrow{{Buckets::over(0, 1)}, {.dim = 1}, {{0}}};
  const auto own = [&](std::int64_t rows) {
    return std::max<std::int64_t>(1, config.share_of(rows, shard));
  };
  rows_ = make_cached_rows(
      *stream_, narrow, ceil_div<std::int64_t>(own(config.cache_rows), kCacheWays),
      make_dram_ssd_store(narrow.layout, own(config.dram_rows), make_dram_store(narrow)));
}

void TieredRows::serve(KeyAdmission admission) {
  const int table = 0;
  const std::array<std::int64_t, 2> offsets{0, std::ssize(keys_)};
  const JaggedView one_bag{BatchShape::fixed(1, 1), keys_, View(offsets.data(), 2)};
  slots_.resize(keys_.size());
  rows_->admit(*stream_, {one_bag, {&table, 1}, {}, admission}, {}, slots_, kUncounted);
  keys_.clear();
}

void TieredRows::erase_evicted() {
  rows_->erase(*stream_, evicted_);
  evicted_.clear();
}

std::vector<TierCounts> TieredRows::counts() {
  return rows_->cache_counters().tiers.counts(Store::dram_ssd, row_bytes_);
}

}  // namespace embsim
