#include "sim/zch/scheme.h"

#include <algorithm>
#include <utility>

#include "runtime/tables/kv/tiers.h"
#include "runtime/tables/zch/collision_map.h"

namespace embsim {

std::int64_t SchemeConfig::input_hash_size() const {
  if (module == Module::dense) return 0;
  if (module == Module::kv) return collision.input_hash_size.value_or(kVirtualRows);
  return MapConfig{module, slots, collision}.input_hash_size();
}

std::int64_t SchemeConfig::share_of(std::int64_t rows, int shard) const {
  if (module == Module::dense) return RowRange::block(rows, shard, shards).count;
  const EvenSplit by_bucket{rows, collision.buckets};
  const EvenSplit by_shard{collision.buckets, shards};
  return by_bucket.first(by_shard.first(shard + 1)) - by_bucket.first(by_shard.first(shard));
}

std::int64_t SchemeConfig::slot_bytes(std::int64_t of_row) const {
  if (module == Module::kv) return dram_bytes_of_row(of_row);
  constexpr int kWord = 8;
  int beside = 0;
  // The id and its slot, then a count, a time or both.
  if (module == Module::mch)
    beside = (collision.mch.policy == MchPolicy::distance_lfu ? 4 : 3) * kWord;
  if (module == Module::hash)
    beside = kWord + (collision.hash.eviction == HashEviction::none ? 0 : kWord / 2);
  return of_row + beside;
}

std::int64_t SchemeConfig::simulated_slots() const {
  if (module != Module::mch && module != Module::hash) return 0;
  if (!most_ids) return slots;
  if (module == Module::hash) return slots / 8 > *most_ids ? 0 : slots;
  return std::min(slots, collision.buckets * (*most_ids + 1));  // One slot of each is reserved.
}

Scheme::Scheme(const SchemeConfig& config) : config_(config), counts_(config.shards) {
  buckets_ = config.module == Module::dense
                 ? Routing::by_blocks(config.slots, config.shards).buckets
                 : Buckets::over(config.input_hash_size(), config.collision.buckets);
  for (int bucket = 0; bucket < buckets_.count; ++bucket)
    shard_of_bucket_.push_back(Routing{buckets_, config.shards}.shard_of_bucket(bucket));
}

void Scheme::serve(ConstRawIdView ids, std::int64_t now,
                   std::span<const std::int64_t> feature_ends) {
  feature_ends_.assign(feature_ends.begin(), feature_ends.end());
  if (feature_ends_.empty()) feature_ends_.push_back(ids.size());
  const std::int64_t bound = config_.input_hash_size();
  returning_.clear();
  for (const RawId id : ids) {
    ZchCounts& counts = counts_[shard_of(id)];
    ++counts.lookups;
    counts.came_back += static_cast<std::int64_t>(gone_.erase(id));
    if (untrained_.erase(id) > 0) returning_.insert(id);
    counts.lost_lookups += static_cast<std::int64_t>(returning_.count(id));
    if (id == reserved_id_) {
      ++reserved_;
    } else if (bound > 0 && !in_range(id, bound)) {
      ++out_of_range_;
    }
  }
  do_serve(ids, now);
}

std::vector<ZchCounts> Scheme::levels() const {
  std::vector<ZchCounts> levels;
  for (int shard = 0; shard < config_.shards; ++shard) {
    const std::int64_t live = counts_[shard].live_ids;
    const std::int64_t rows = config_.module == Module::kv ? live : config_.slots_of(shard);
    levels.push_back({.live_ids = live, .bytes = config_.slot_bytes() * rows});
  }
  return levels;
}

std::vector<ZchCounts> Scheme::take_counts() {
  for (std::size_t s = 0; s < counts_.size(); ++s)
    (s == 0 ? first_shard_used_ : others_used_) |= counts_[s].lookups > 0;
  std::vector<ZchCounts> taken = std::exchange(counts_, levels());
  for (std::size_t s = 0; s < taken.size(); ++s) taken[s].bytes = counts_[s].bytes;
  return taken;
}

void Scheme::lost(RawId id, std::int64_t ZchCounts::*cause) {
  ZchCounts& counts = counts_[shard_of(id)];
  ++(counts.*cause);
  if (returning_.contains(id)) {
    untrained_.insert(id);  // `serve` has counted this lookup as lost.
  } else {
    ++counts.lost_lookups;
  }
}

void Scheme::evicted(RawId id) {
  ZchCounts& counts = counts_[shard_of(id)];
  ++counts.evictions;
  --counts.live_ids;
  gone_.insert(id);
  untrained_.insert(id);
}

}  // namespace embsim
