#include "app/report/describe_tiers.h"

#include "app/report/describe.h"
#include "runtime/tables/kv/tiers.h"

namespace embsim::report {

Table tier_table(std::vector<std::string> header) {
  const std::size_t labels = header.size() + 1;
  extend(header, {"tier", "lookups", "hits", "read per batch", "written per batch"});
  return {"lr", header, {}, labels};
}

void add_tier_rows(Table& table, const std::vector<std::string>& labels,
                   const std::vector<TierCounts>& tiers, std::int64_t batches) {
  for (const TierCounts& tier : tiers) {
    auto& row = table.rows.emplace_back(
        &tier == tiers.data() ? labels : std::vector<std::string>(labels.size()));
    extend(row, {tier.tier, tier.lookups, percent(tier.hit_rate()),
                 bytes_per(tier.bytes_read, batches), bytes_per(tier.bytes_written, batches)});
  }
}

}  // namespace embsim::report
