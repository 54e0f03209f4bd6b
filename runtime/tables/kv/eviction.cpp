#include "runtime/tables/kv/eviction.h"

#include <algorithm>
#include <limits>

#include "core/base/text.h"
#include "core/names.h"
#include "core/ops/preconditions.h"

namespace embsim {
namespace {

bool goes_by_age(EvictionRule rule) {
  return rule == EvictionRule::age || rule == EvictionRule::age_and_count;
}
bool goes_by_count(EvictionRule rule) {
  return rule == EvictionRule::count || rule == EvictionRule::age_and_count;
}

}  // namespace

void require_eviction(const Eviction& eviction, const std::string& prefix) {
  using enum EvictionRule;
  const EvictionRule rule = eviction.rule;
  const auto require = [&](const char* name, auto value, bool used, bool needed) {
    const auto fail = [&](const std::string& hint) {
      throw Error(prefix + name, fmt::format("is {}", value), hint);
    };
    if (!(value >= 0)) fail("it cannot be negative");
    if (!used && value != 0)
      fail(fmt::format("the rule {} does not use it: leave it out", name_of(rule)));
    if (needed && value == 0) fail(fmt::format("the rule {} needs it above 0", name_of(rule)));
  };
  require("ttl", eviction.ttl, goes_by_age(rule), goes_by_age(rule));
  require("min_count", eviction.min_count, goes_by_count(rule), goes_by_count(rule));
  require("min_norm", eviction.min_norm, rule == l2_norm, rule == l2_norm);
  require("every_steps", eviction.every_steps, rule != none, false);
  require("max_bytes", eviction.max_bytes, rule != none, false);
  require("max_rows", eviction.max_rows, rule != none, rule == oldest && eviction.max_bytes == 0);
  if (eviction.count_decay == 1 ||
      (goes_by_count(rule) && eviction.count_decay > 0 && eviction.count_decay < 1))
    return;
  throw Error(prefix + "count_decay", fmt::format("is {}", eviction.count_decay),
              "it is above 0 and at most 1, and only for the rules that count");
}

std::int64_t most_rows(const Eviction& eviction, std::int64_t row_bytes) {
  constexpr std::int64_t kAny = std::numeric_limits<std::int64_t>::max();
  return std::min(eviction.max_rows == 0 ? kAny : eviction.max_rows,
                  eviction.max_bytes == 0 ? kAny : eviction.max_bytes / row_bytes);
}

bool is_due(const Eviction& eviction, std::int64_t step, std::int64_t rows,
            std::int64_t row_bytes) {
  return (eviction.every_steps > 0 && step % eviction.every_steps == 0) ||
         rows > most_rows(eviction, row_bytes);
}

Lapse lapse_of(const Eviction& eviction, std::int64_t now) {
  Lapse lapse{.count_decay = eviction.count_decay};
  if (goes_by_age(eviction.rule)) lapse.seen_by = now - eviction.ttl - 1;
  if (goes_by_count(eviction.rule)) lapse.most_count = eviction.min_count - 1;
  return lapse;
}

std::int64_t evict_rows(Stream& stream, KeyedRows& rows, const Eviction& eviction,
                        std::int64_t now) {
  if (eviction.rule == EvictionRule::none)
    throw Error("evict", "there is no rule", "set eviction.rule");
  require_time(now, "clock");
  if (eviction.rule == EvictionRule::l2_norm)
    return rows.evict(stream, {.kind = EvictionRound::small, .min_norm = eviction.min_norm});
  if (eviction.rule != EvictionRule::oldest)
    return rows.evict(stream, {.lapse = lapse_of(eviction, now)});
  const std::int64_t excess = rows.size() - most_rows(eviction, rows.config().layout.bytes());
  return excess <= 0 ? 0 : rows.evict(stream, {.kind = EvictionRound::oldest, .excess = excess});
}

}  // namespace embsim
