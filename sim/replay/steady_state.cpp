#include "sim/replay/steady_state.h"

#include <algorithm>
#include <cmath>

namespace embsim {

SteadyCounts& SteadyCounts::operator+=(const SteadyCounts& more) {
  lookups += more.lookups;
  misses += more.misses;
  return *this;
}

SteadyRate SteadyCounts::hit_rate() const {
  if (lookups == 0) return {};
  const auto rate = [&](Guess guess) { return std::clamp(1 - misses[guess] / lookups, 0.0, 1.0); };
  return {rate(Guess::likely), rate(Guess::high), rate(Guess::low)};
}

SteadyState::SteadyState(const SimulatedCache& cache, const PolicyKind& kind, std::int64_t warmup,
                         std::int64_t learning_batches)
    : cache_(cache), kind_(kind), warmup_(warmup), learning_batches_(learning_batches) {}

void SteadyState::add_batch() {
  const bool was_filled = is_filled();
  const bool has_settled =
      kind_.eviction == PolicyKind::Eviction::never ? batches_ >= learning_batches_ : was_filled;
  all_.resize(cache_.counts().size());
  measured_.resize(all_.size());
  for (std::size_t s = 0; s < all_.size(); ++s) {
    const CacheCounts& counts = cache_.counts()[s];
    all_[s] += counts;
    lookups_ += counts.distinct_lookups;
    if (!was_filled) missed_ += cache_.rows_filled(counts);
    if (has_settled) settled_lookups_ += counts.distinct_lookups;
    if (has_settled && batches_ >= warmup_) measured_[s] += counts;
  }
  cold_batches_ += was_filled ? 0 : 1;
  ++batches_;
}

bool SteadyState::is_measured() const {
  const bool is_enough = kind_.eviction == PolicyKind::Eviction::never ||
                         ratio(settled_lookups_, lookups_) >= kLeastMeasuredShare;
  return is_enough && std::ranges::any_of(measured_, &CacheCounts::distinct_lookups);
}

std::optional<std::int64_t> SteadyState::batches_to_fill(const CacheFootprints* footprints) const {
  if (is_filled()) return cold_batches_;
  const double batches = footprints->batches_to_use(static_cast<double>(cache_.rows_to_fill()));
  if (batches > 1e12) return std::nullopt;
  return std::max(batches_ + 1, static_cast<std::int64_t>(std::ceil(batches)));
}

std::vector<SteadyCounts> SteadyState::counts(const CacheFootprints* footprints) const {
  std::vector<SteadyCounts> shards;
  if (is_measured()) {
    CacheCounts total;
    for (const CacheCounts& shard : measured_) total += shard;
    const double scale = ratio(lookups_, total.distinct_lookups);
    for (const CacheCounts& shard : measured_) {
      const auto lookups = static_cast<double>(shard.distinct_lookups);
      shards.push_back(
          {scale * lookups, measured_misses(static_cast<double>(shard.distinct_misses), lookups,
                                            1 - ratio(settled_lookups_, lookups_)) *
                                scale});
    }
    return shards;
  }
  for (const Guesses<double>& misses : footprints->steady_misses(kind_, *cache_.policy()))
    shards.push_back({0, misses * static_cast<double>(batches_)});
  for (std::size_t s = 0; s < all_.size(); ++s)
    shards[s].lookups = static_cast<double>(all_[s].distinct_lookups);
  return shards;
}

}  // namespace embsim
