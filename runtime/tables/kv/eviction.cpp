#include "runtime/tables/kv/eviction.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <queue>
#include <tuple>

#include "core/base/text.h"
#include "core/names.h"
#include "core/ops/preconditions.h"

namespace embsim {
namespace {

using Seniority = std::tuple<std::int64_t, int, RawId>;

bool goes_by_age(EvictionRule rule) {
  return rule == EvictionRule::age || rule == EvictionRule::age_and_count;
}
bool goes_by_count(EvictionRule rule) {
  return rule == EvictionRule::count || rule == EvictionRule::age_and_count;
}

Seniority seniority_of(Record record) {
  return {record.usage().last_seen, record.tag().table, record.tag().key};
}

double norm_of(Record record, const RecordLayout& layout) {
  double squares = 0;
  for (int c = 0; c < layout.dim; ++c) squares += std::pow(double{record.weight(layout, c)}, 2);
  return std::sqrt(squares);
}

void scan_all(Stream& stream, KeyedRows& rows, bool whole, const KeyedRows::Visit& visit) {
  for (int t = 0; t < std::ssize(rows.config().tables); ++t) rows.scan(stream, {t, whole}, visit);
}

void evict_oldest(Stream& stream, KeyedRows& rows, std::int64_t excess) {
  if (excess <= 0) return;
  // A heap of only the rows that go, since all of them may not fit in memory.
  std::priority_queue<Seniority> oldest;
  scan_all(stream, rows, false, [&](Record record) {
    if (std::ssize(oldest) == excess && seniority_of(record) < oldest.top()) oldest.pop();
    if (std::ssize(oldest) < excess) oldest.push(seniority_of(record));
    return false;
  });
  scan_all(stream, rows, false, [&](Record record) {
    const bool goes = seniority_of(record) <= oldest.top();
    if (goes) record.invalidate();
    return goes;
  });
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

bool has_lapsed(const Eviction& eviction, Usage& usage, std::int64_t now) {
  if (eviction.count_decay != 1)
    usage.count =
        static_cast<std::int64_t>(static_cast<double>(usage.count) * eviction.count_decay);
  return (!goes_by_age(eviction.rule) || usage.last_seen < now - eviction.ttl) &&
         (!goes_by_count(eviction.rule) || usage.count < eviction.min_count);
}

std::int64_t evict_rows(Stream& stream, KeyedRows& rows, const Eviction& eviction,
                        std::int64_t now) {
  if (eviction.rule == EvictionRule::none)
    throw Error("evict", "there is no rule", "set eviction.rule");
  require_time(now, "clock");
  const std::int64_t before = rows.size();
  const RecordLayout& layout = rows.config().layout;
  const bool by_norm = eviction.rule == EvictionRule::l2_norm;
  if (eviction.rule == EvictionRule::oldest) {
    evict_oldest(stream, rows, before - most_rows(eviction, layout.bytes()));
  } else {
    scan_all(stream, rows, by_norm, [&](Record record) {
      Usage usage = record.usage();
      const std::int64_t count = usage.count;
      const bool goes =
          by_norm ? norm_of(record, layout) < eviction.min_norm : has_lapsed(eviction, usage, now);
      record.set(usage);
      if (goes) record.invalidate();
      return goes || usage.count != count;
    });
  }
  return before - rows.size();
}

}  // namespace embsim
