#include "runtime/tables/kv/eviction.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <tuple>

#include "core/base/text.h"
#include "core/names.h"
#include "embsim/error.h"

namespace embsim {
namespace {

bool goes_by_age(EvictionRule rule) {
  return rule == EvictionRule::age || rule == EvictionRule::age_and_count;
}
bool goes_by_count(EvictionRule rule) {
  return rule == EvictionRule::count || rule == EvictionRule::age_and_count;
}

std::int64_t pause_of(const Eviction& eviction) {
  constexpr std::int64_t kFbgemmPause = 600;
  if (eviction.max_rows == 0 && eviction.max_bytes == 0) return 0;
  const bool is_fbgemms =
      eviction.rule != EvictionRule::oldest && eviction.rule != EvictionRule::score;
  return eviction.pause_steps.value_or(is_fbgemms ? kFbgemmPause : 0);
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
  require("max_rows", eviction.max_rows, rule != none, ranks_rows(rule) && eviction.max_bytes == 0);
  require("min_free_bytes", eviction.min_free_bytes.value_or(0), rule != none, false);
  require("pause_steps", eviction.pause_steps.value_or(0), rule != none, false);

  const auto allow = [&](const char* name, auto value, bool is_allowed, const char* hint) {
    if (!is_allowed) throw Error(prefix + name, fmt::format("is {}", value), hint);
  };
  const auto is_share = [](double value, bool used) {
    return value == 1 || (used && value > 0 && value < 1);
  };
  allow("count_decay", eviction.count_decay,
        is_share(eviction.count_decay, goes_by_count(rule) || rule == feature_score),
        "it is above 0 and at most 1, and only for the rules that count, and for feature_score");
  allow("keep_share", eviction.keep_share, is_share(eviction.keep_share, ranks_rows(rule)),
        "it is above 0 and at most 1, and only for oldest, feature_score and score");
  allow("keep_share", eviction.keep_share,
        eviction.keep_share < 1 || !ranks_rows(rule) || !eviction.min_free_bytes,
        "a round that min_free_bytes starts would free nothing: give a share below 1");
  const std::int64_t checks = eviction.free_check_steps;
  allow("free_check_steps", checks,
        checks == Eviction().free_check_steps || (checks > 0 && eviction.min_free_bytes),
        "it is above 0, and goes with min_free_bytes");
  constexpr std::int64_t kLongestPause = std::int64_t{1} << 40;
  allow("pause_steps", pause_of(eviction), pause_of(eviction) <= kLongestPause,
        "give at most 2^40");
  constexpr double kHighestScore = 4000;
  for (const double added : eviction.feature_scores) {
    allow("feature_scores", added, rule == feature_score, "only the rule feature_score uses them");
    allow("feature_scores", added,
          added == 0 || (added * kScoreUnit >= 1 && added <= kHighestScore),
          "a score is 0, or from 0.001 to 4,000");
  }
  if ((rule == score) != (eviction.score != nullptr)) {
    throw Error(prefix + "score",
                rule == score ? "is missing" : "is given, but the rule is not score",
                "that rule takes a function of your own, from C++ or Python");
  }
}

void require_feature_scores(const Eviction& eviction, std::int64_t features,
                            const std::string& prefix) {
  const std::int64_t given = std::ssize(eviction.feature_scores);
  if (given == 0 || given == features) return;
  throw Error(
      prefix + "feature_scores",
      fmt::format("has {} for {}", pluralize(given, "score"), pluralize(features, "feature")),
      "give one for each feature, in their order");
}

std::int64_t most_rows(const Eviction& eviction, std::int64_t row_bytes) {
  constexpr std::int64_t kAny = std::numeric_limits<std::int64_t>::max();
  return std::min(eviction.max_rows == 0 ? kAny : eviction.max_rows,
                  eviction.max_bytes == 0 ? kAny : eviction.max_bytes / row_bytes);
}

std::int64_t rows_to_keep(const Eviction& eviction, std::int64_t row_bytes) {
  const std::int64_t most = most_rows(eviction, row_bytes);
  return eviction.keep_share == 1 ? most
                                  : std::llround(eviction.keep_share * static_cast<double>(most));
}

EvictionTimer::EvictionTimer(const Eviction& eviction, std::int64_t row_bytes)
    : every_steps_(eviction.every_steps),
      most_rows_(most_rows(eviction, row_bytes)),
      pause_(pause_of(eviction)) {}

void EvictionTimer::note_round(std::int64_t step, std::int64_t rows_left) {
  constexpr int kAfterTooFew = 10;  // FBGEMM waits ten minutes in place of one.
  if (pauses()) paused_until = step + pause_ * (rows_left > most_rows_ ? kAfterTooFew : 1);
}

bool checks_free_memory(const Eviction& eviction, std::int64_t step) {
  return eviction.min_free_bytes && step % eviction.free_check_steps == 0;
}

Lapse lapse_of(const Eviction& eviction, std::int64_t now) {
  Lapse lapse{.count_decay = eviction.count_decay};
  if (goes_by_age(eviction.rule)) lapse.seen_by = now - eviction.ttl - 1;
  if (goes_by_count(eviction.rule)) lapse.most_count = eviction.min_count - 1;
  return lapse;
}

Lapse lapse_up_to_bin(const Eviction& eviction, std::int64_t bin) {
  return {.most_count = bin * kScoreStride, .count_decay = eviction.count_decay};
}

std::vector<int> increments_of(const Eviction& eviction, std::size_t features) {
  if (eviction.rule != EvictionRule::feature_score) return {};
  std::vector<int> increments(features, kScoreUnit);
  std::ranges::transform(eviction.feature_scores, increments.begin(), [](double added) {
    return static_cast<int>(std::lround(added * kScoreUnit));
  });
  return increments;
}

std::vector<TableKey> lowest_scored(const EvictionScore& score, std::span<const TableKey> tags,
                                    std::span<const Usage> usage, std::int64_t now,
                                    std::int64_t excess) {
  std::vector<std::size_t> rows(tags.size());
  std::iota(rows.begin(), rows.end(), 0);
  std::ranges::sort(rows, {},
                    [&](std::size_t row) { return std::pair(tags[row].table, tags[row].key); });
  std::vector<double> scores(rows.size());
  for (auto first = rows.begin(), end = first; first != rows.end(); first = end) {
    std::vector<std::int64_t> keys, last_seen, counts;
    for (; end != rows.end() && tags[*end].table == tags[*first].table; ++end) {
      keys.push_back(tags[*end].key);
      last_seen.push_back(usage[*end].last_seen);
      counts.push_back(usage[*end].count);
    }
    const std::vector<double> given = score({keys, last_seen, counts, now});
    if (given.size() != keys.size()) {
      throw Error("eviction score",
                  fmt::format("has given {} for {}", pluralize(std::ssize(given), "score"),
                              pluralize(std::ssize(keys), "row")),
                  "return one number for each row");
    }
    for (std::size_t i = 0; i < given.size(); ++i) {
      if (std::isnan(given[i]))
        throw Error("eviction score", fmt::format("is NaN for key {}", keys[i]),
                    "return a number for each row");
      scores[first[static_cast<std::ptrdiff_t>(i)]] = given[i];
    }
  }
  std::ranges::nth_element(rows, rows.begin() + excess, {}, [&](std::size_t row) {
    return std::tuple(scores[row], usage[row].last_seen, tags[row].table, tags[row].key);
  });
  std::vector<TableKey> lowest(excess);
  for (std::int64_t i = 0; i < excess; ++i) lowest[i] = tags[rows[i]];
  return lowest;
}

}  // namespace embsim
