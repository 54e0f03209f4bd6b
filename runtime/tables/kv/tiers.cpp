#include "runtime/tables/kv/tiers.h"

#include <algorithm>

#include "core/base/fields.h"
#include "core/base/ratio.h"

namespace embsim {

double TierCounts::hit_rate() const { return ratio(hits, lookups); }

double TierCounts::iops(double seconds) const {
  return static_cast<double>(rows_read + rows_written) / seconds;
}

double TierCounts::bytes_written_a_day(double seconds) const {
  constexpr double kSecondsInDay = 24 * 60 * 60;
  return static_cast<double>(bytes_written) / seconds * kSecondsInDay;
}

TierCounts& TierCounts::operator+=(const TierCounts& more) {
  lookups += more.lookups;
  hits += more.hits;
  rows_read += more.rows_read;
  rows_written += more.rows_written;
  bytes_read += more.bytes_read;
  bytes_written += more.bytes_written;
  return *this;
}

void add_tiers(std::vector<TierCounts>& sums, const std::vector<TierCounts>& more) {
  for (const TierCounts& counts : more) {
    auto sum = std::ranges::lower_bound(sums, counts.tier, {}, &TierCounts::tier);
    if (sum == sums.end() || sum->tier != counts.tier) sum = sums.insert(sum, {counts.tier});
    *sum += counts;
  }
}

Fields fields_of(const TierCounts& counts) {
  return {
      {"name", counts.tier, "the tier"},
      {"lookups", counts.lookups, "the rows that it was asked for: the misses of the tier above"},
      {"hits", counts.hits, "those that it held"},
      {"hit_rate", counts.hit_rate(), "the share of its lookups that hit"},
      {"rows_read", counts.rows_read, "its hits, and the rows that it handed down"},
      {"rows_written", counts.rows_written, "the rows that came into it, from above or below"},
      {"bytes_read", counts.bytes_read, "the size of the rows read, with optimizer state"},
      {"bytes_written", counts.bytes_written, "the size of the rows written"}};
}

Fields fields_with_rates(const TierCounts& counts, double seconds) {
  return fields_of(counts) +
         Fields{{"iops", counts.iops(seconds), "the rows read and written a second"},
                {"bytes_written_a_day", counts.bytes_written_a_day(seconds),
                 "the bytes written in 24 hours"}};
}

int key_value_row_bytes(int weights_bytes, DType dtype, StateWidths state) {
  const int state_bytes = (state.momentum1 + state.momentum2) * size_of(DType::fp32);
  const int unit = 4 * size_of(dtype);
  return weights_bytes + ceil_div(state_bytes, unit) * unit;
}

std::vector<TierCounts> TierEvents::counts(Store store, std::int64_t row_bytes) const {
  std::vector<TierCounts> tiers;
  const auto add = [&](Tier tier, std::int64_t asked, std::int64_t hits, std::int64_t handed_down,
                       std::int64_t written) {
    const std::int64_t read = hits + handed_down;
    tiers.push_back({tier, asked, hits, read, written, read * row_bytes, written * row_bytes});
  };
  if (store == Store::resident) return tiers;
  tiers.reserve(3);
  add(Tier::hbm, lookups, lookups - misses, written_back, misses);
  const std::int64_t found = misses - new_rows;
  if (store == Store::dram_ssd) {
    add(Tier::dram, misses, found - ssd_hits, demoted, dram_writes);
    add(Tier::ssd, new_rows + ssd_hits, ssd_hits, 0, demoted + bypassed);
  } else {
    add(store == Store::dram ? Tier::dram : Tier::ssd, misses, found, 0, written_back);
  }
  return tiers;
}

}  // namespace embsim
