#include <algorithm>

#include "core/base/ratio.h"
#include "sim/replay/count_fields.h"

namespace embsim {

double CacheCounts::hit_rate() const { return ratio(lookups - misses, lookups); }
double CacheCounts::distinct_hit_rate() const {
  return ratio(distinct_lookups - distinct_misses, distinct_lookups);
}
double CacheCounts::all_hit_share() const { return ratio(samples_all_hit, samples); }

CacheCounts& CacheCounts::operator+=(const CacheCounts& more) {
  for (const auto& [name, count] : kCountFields) this->*count += more.*count;
  return *this;
}

int CacheResult::worst_rank() const {
  const auto burden = [](const CacheCounts& rank) {
    return std::pair(rank.link_bytes(), rank.distinct_misses);
  };
  return static_cast<int>(std::ranges::max_element(ranks, {}, burden) - ranks.begin());
}

}  // namespace embsim
