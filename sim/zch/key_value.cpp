#include <absl/container/flat_hash_map.h>

#include <queue>

#include "runtime/tables/kv/eviction.h"
#include "sim/zch/scheme.h"

namespace embsim {
namespace {

class KeyValueScheme final : public Scheme {
 public:
  explicit KeyValueScheme(const SchemeConfig& config) : Scheme(config), shards_(config.shards) {}

 private:
  using Seniority = std::pair<std::int64_t, RawId>;

  struct Shard {
    absl::flat_hash_map<RawId, Usage> rows;
    /// For `oldest`, which would otherwise scan at every step: each row once, at a time when it was
    /// seen.
    std::priority_queue<Seniority, std::vector<Seniority>, std::greater<>> by_age;
  };

  void do_serve(ConstRawIdView ids, std::int64_t now) override {
    const EvictionRule rule = config_.eviction.rule;
    for (const RawId id : ids) {
      Shard& shard = shards_[shard_of(id)];
      const auto [row, is_new] = shard.rows.try_emplace(id);
      row->second = {now, row->second.count + 1};
      if (is_new) admitted(id);
      if (is_new && rule == EvictionRule::oldest) shard.by_age.emplace(now, id);
    }
    ++step_;
    for (int s = 0; s < config_.shards && rule != EvictionRule::none; ++s) {
      Eviction eviction = config_.eviction;
      eviction.max_rows = config_.slots_of(s);
      if (!is_due(eviction, step_, std::ssize(shards_[s].rows), config_.slot_bytes())) continue;
      if (rule == EvictionRule::oldest) {
        evict_oldest(shards_[s], eviction.max_rows);
      } else {
        evict_lapsed(shards_[s], now);
      }
    }
  }

  void evict_oldest(Shard& shard, std::int64_t most) {
    while (std::ssize(shard.rows) > most) {
      const auto [seen, id] = shard.by_age.top();
      shard.by_age.pop();
      const auto row = shard.rows.find(id);
      if (row->second.last_seen > seen) {
        shard.by_age.emplace(row->second.last_seen, id);
      } else {
        shard.rows.erase(row);
        evicted(id);
      }
    }
  }

  void evict_lapsed(Shard& shard, std::int64_t now) {
    const Lapse has_lapsed = lapse_of(config_.eviction, now);
    for (auto next = shard.rows.begin(); next != shard.rows.end();) {
      const auto row = next++;
      if (!has_lapsed(row->second)) continue;
      evicted(row->first);
      shard.rows.erase(row);
    }
  }

  std::vector<Shard> shards_;
  std::int64_t step_ = 0;
};

}  // namespace

std::unique_ptr<Scheme> make_key_value_scheme(const SchemeConfig& config) {
  return std::make_unique<KeyValueScheme>(config);
}

}  // namespace embsim
