#include "runtime/tables/kv/eviction_rounds.h"

#include <algorithm>
#include <map>
#include <utility>

#include "core/ops/preconditions.h"
#include "core/staging.h"
#include "runtime/tables/kv/eviction.h"

namespace embsim {
namespace {

/// The bin of the score that is `excess`-th from the lowest. The backend counts its own rows for
/// each guess, so that none of their headers goes to the host.
std::int64_t bin_of_lowest(Stream& stream, KeyedRows& rows, std::int64_t excess) {
  std::map<std::int64_t, std::int64_t> outside;
  const std::int64_t slots = rows.scan_outside_pool(
      stream,
      [&](const TableKey& /*tag*/, const Usage& usage) { ++outside[bin_of_score(usage.count)]; });
  const auto has_too_few = [&](std::int64_t bin) {
    std::int64_t found =
        rows.pool().count_rows(stream, slots, std::max<std::int64_t>(0, bin * kScoreStride - 1));
    for (auto lower = outside.begin(); lower != outside.upper_bound(bin); ++lower)
      found += lower->second;
    return found < excess;
  };
  std::int64_t low = -1;  // It has too few, and `high` has enough once the first loop ends.
  std::int64_t high = 0;
  while (has_too_few(high)) low = std::exchange(high, 2 * high + 1);
  while (high - low > 1) {
    const std::int64_t middle = (low + high) / 2;
    (has_too_few(middle) ? low : high) = middle;
  }
  return high;
}

/// A user's score runs on the host, so it needs every row's header there.
void evict_by_score(Stream& stream, KeyedRows& rows, const EvictionScore& score, std::int64_t now,
                    std::int64_t excess) {
  std::vector<TableKey> tags;
  std::vector<Usage> usage;
  const auto add = [&](const TableKey& tag, const Usage& used) {
    tags.push_back(tag);
    usage.push_back(used);
  };
  const std::int64_t slots = rows.scan_outside_pool(stream, add);
  const View<TableKey> in_pool = rows.pool().tags().subview(0, slots);
  const std::vector<Usage> pool_usage =
      to_host(stream, View<const Usage>(rows.pool().headers().usage, slots, in_pool.memory()));
  for (auto used = pool_usage.begin(); const TableKey& tag : to_host(stream, in_pool)) {
    if (tag.valid != 0) add(tag, *used);
    ++used;
  }
  rows.erase(stream, lowest_scored(score, tags, usage, now, excess));
}

}  // namespace

std::int64_t evict_rows(Stream& stream, KeyedRows& rows, const Eviction& eviction,
                        std::int64_t now) {
  using enum EvictionRule;
  if (eviction.rule == none) throw Error("evict", "there is no rule", "set eviction.rule");
  require_time(now, "clock");
  if (eviction.rule == l2_norm)
    return rows.evict(stream, {.kind = EvictionRound::small, .min_norm = eviction.min_norm});
  if (!ranks_rows(eviction.rule)) return rows.evict(stream, {.lapse = lapse_of(eviction, now)});

  const std::int64_t excess =
      rows.size() - rows_to_keep(eviction, rows.config().layout.bytes_in_dram());
  if (eviction.rule == feature_score) {
    const std::int64_t bin = excess > 0 ? bin_of_lowest(stream, rows, excess) : -1;
    return rows.evict(stream, {.lapse = lapse_up_to_bin(eviction, bin)});
  }
  if (excess <= 0) return 0;
  if (eviction.rule == oldest)
    return rows.evict(stream, {.kind = EvictionRound::oldest, .excess = excess});
  evict_by_score(stream, rows, eviction.score, now, excess);
  return excess;
}

}  // namespace embsim
