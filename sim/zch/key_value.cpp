#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <queue>

#include "runtime/tables/kv/eviction.h"
#include "sim/zch/scheme.h"
#include "sim/zch/tiered_rows.h"

namespace embsim {
namespace {

class KeyValueScheme final : public Scheme {
 public:
  KeyValueScheme(const Backend& backend, const SchemeConfig& config) : Scheme(config) {
    for (int s = 0; s < config.shards; ++s) {
      Eviction eviction = config.eviction;
      if (eviction.rule != EvictionRule::none) eviction.max_rows = config.slots_of(s);
      shards_.push_back({eviction, EvictionTimer(eviction, config.slot_bytes())});
      if (config.dram_rows > 0)
        shards_.back().tiers = std::make_unique<TieredRows>(backend, config, s);
    }
  }

  void evict(std::int64_t now) override {
    for (Shard& shard : shards_) {
      if (shard.last_round != step_) run_round(shard, now);
    }
  }

  std::vector<TierCounts> tiers() override {
    std::vector<TierCounts> sums;
    for (const Shard& shard : shards_) {
      if (shard.tiers) add_tiers(sums, shard.tiers->counts());
    }
    return sums;
  }

 private:
  using Seniority = std::pair<std::int64_t, RawId>;

  struct Shard {
    Eviction eviction;
    EvictionTimer timer;
    std::int64_t last_round = 0;
    absl::flat_hash_map<RawId, Usage> rows{};
    /// For `oldest`, which would otherwise scan at every step: each row once, at a time when it was
    /// seen.
    std::priority_queue<Seniority, std::vector<Seniority>, std::greater<>> by_age{};
    std::unique_ptr<TieredRows> tiers{};
  };

  void do_serve(ConstRawIdView ids, std::int64_t now) override {
    const KeyAdmission admits{config_.admit_chance, ++step_};
    const std::vector<int> increments = increments_of(config_.eviction, feature_ends_.size());
    std::int64_t i = 0;
    for (int f = 0; f < std::ssize(feature_ends_); ++f) {
      for (; i < feature_ends_[f]; ++i) {
        Shard& shard = shards_[shard_of(ids[i])];
        if (shard.tiers) shard.tiers->add(ids[i]);
        look_up(shard, ids[i], {now, increments.empty() ? 1 : increments[f]}, admits);
      }
    }
    for (Shard& shard : shards_) {
      if (shard.tiers) shard.tiers->serve(admits);
      if (shard.timer.is_due(step_, std::ssize(shard.rows))) run_round(shard, now);
    }
  }

  /// `use` has the time of the lookup, and what it adds to the row's count.
  void look_up(Shard& shard, RawId id, Usage use, KeyAdmission admits) {
    if (!admits(id) && !shard.rows.contains(id)) return refused(id);
    const auto [row, is_new] = shard.rows.try_emplace(id);
    row->second = {use.last_seen, row->second.count + use.count};
    if (is_new) admitted(id);
    if (is_new && shard.eviction.rule == EvictionRule::oldest)
      shard.by_age.emplace(use.last_seen, id);
  }

  void run_round(Shard& shard, std::int64_t now) {
    const Eviction& eviction = shard.eviction;
    const std::int64_t excess =
        std::ssize(shard.rows) - rows_to_keep(eviction, config_.slot_bytes());
    if (eviction.rule == EvictionRule::oldest) {
      evict_oldest(shard, excess);
    } else if (eviction.rule == EvictionRule::score) {
      evict_by_score(shard, excess, now);
    } else if (eviction.rule == EvictionRule::feature_score) {
      evict_lapsed(shard, lapse_up_to_bin(eviction, bin_of_lowest(shard, excess)));
    } else {
      evict_lapsed(shard, lapse_of(eviction, now));
    }
    if (shard.tiers) shard.tiers->erase_evicted();
    shard.timer.note_round(step_, std::ssize(shard.rows));
    shard.last_round = step_;
  }

  void evict_oldest(Shard& shard, std::int64_t excess) {
    while (excess > 0) {
      const auto [seen, id] = shard.by_age.top();
      shard.by_age.pop();
      const auto row = shard.rows.find(id);
      if (row->second.last_seen > seen) {
        shard.by_age.emplace(row->second.last_seen, id);
      } else {
        remove(shard, id);
        --excess;
      }
    }
  }

  void evict_by_score(Shard& shard, std::int64_t excess, std::int64_t now) {
    if (excess <= 0) return;
    std::vector<TableKey> tags;
    std::vector<Usage> usage;
    for (const auto& [id, used] : shard.rows) {
      tags.push_back({id, 0, 1});
      usage.push_back(used);
    }
    for (const TableKey& tag : lowest_scored(shard.eviction.score, tags, usage, now, excess))
      remove(shard, tag.key);
  }

  /// The bin of the score that is `excess`-th from the lowest, or -1 if no row is in excess.
  static std::int64_t bin_of_lowest(const Shard& shard, std::int64_t excess) {
    if (excess <= 0) return -1;
    std::vector<std::int64_t> scores;
    scores.reserve(shard.rows.size());
    for (const auto& [id, used] : shard.rows) scores.push_back(used.count);
    std::ranges::nth_element(scores, scores.begin() + excess - 1);
    return bin_of_score(scores[excess - 1]);
  }

  void evict_lapsed(Shard& shard, const Lapse& has_lapsed) {
    for (auto next = shard.rows.begin(); next != shard.rows.end();) {
      const auto row = next++;
      if (has_lapsed(row->second)) remove(shard, row->first);
    }
  }

  void remove(Shard& shard, RawId id) {
    shard.rows.erase(id);
    evicted(id);
    if (shard.tiers) shard.tiers->evict(id);
  }

  std::vector<Shard> shards_;
  std::int64_t step_ = 0;
};

}  // namespace

std::unique_ptr<Scheme> make_key_value_scheme(const Backend& backend, const SchemeConfig& config) {
  return std::make_unique<KeyValueScheme>(backend, config);
}

}  // namespace embsim
