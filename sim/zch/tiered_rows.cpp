#include "sim/zch/tiered_rows.h"

#include <algorithm>

#include "runtime/tables/kv/eviction_rounds.h"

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

void TieredRows::add(RawId key, int feature) {
  offsets_.resize(feature + 1, std::ssize(keys_));
  keys_.push_back(key);
}

void TieredRows::serve(const std::vector<int>& increments, KeyAdmission admission,
                       std::int64_t now) {
  const std::vector<int> tables(offsets_.size());
  offsets_.push_back(std::ssize(keys_));
  slots_.resize(keys_.size());
  const JaggedView bags{BatchShape::fixed(static_cast<int>(tables.size()), 1), keys_, offsets_};
  rows_->admit(*stream_, {bags, tables, increments, admission}, {}, slots_, now);
  keys_.clear();
  offsets_.assign(1, 0);
}

void TieredRows::evict(const Eviction& eviction, std::int64_t now) {
  evict_rows(*stream_, *rows_, eviction, now);
}

std::vector<TierCounts> TieredRows::counts() {
  return rows_->cache_counters().tiers.counts(Store::dram_ssd, row_bytes_);
}

}  // namespace embsim
