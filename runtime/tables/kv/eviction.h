#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/ops/key_value.h"
#include "embsim/eviction.h"

// The rules of eviction, which the key-value module and its simulation share.

namespace embsim {

/// Whether a rule ranks the rows, and evicts down to a number of them.
constexpr bool ranks_rows(EvictionRule rule) {
  using enum EvictionRule;
  return rule == oldest || rule == feature_score || rule == score;
}

/// Throws if the rule lacks a setting, or has one that it does not use. Places start with `prefix`.
void require_eviction(const Eviction& eviction, const std::string& prefix = "eviction.");
/// Throws unless `feature_scores` is empty or has a score for each of so many features.
void require_feature_scores(const Eviction& eviction, std::int64_t features,
                            const std::string& prefix = "eviction.");

/// The most rows that the rule's limits allow.
std::int64_t most_rows(const Eviction& eviction, std::int64_t row_bytes);
/// The rows that a rule which ranks them leaves.
std::int64_t rows_to_keep(const Eviction& eviction, std::int64_t row_bytes);

/// Says when one shard runs a round.
class EvictionTimer {
 public:
  EvictionTimer(const Eviction& eviction, std::int64_t row_bytes);

  /// Whether the steps or the limits call for a round after this step.
  bool is_due(std::int64_t step, std::int64_t rows) const {
    return (every_steps_ > 0 && step % every_steps_ == 0) ||
           (rows > most_rows_ && step >= paused_until);
  }
  void note_round(std::int64_t step, std::int64_t rows_left);
  /// Whether a round can hold later ones back.
  bool pauses() const { return pause_ > 0; }

  std::int64_t paused_until = 0;  ///< The first step at which a limit may start a round.

 private:
  std::int64_t every_steps_;
  std::int64_t most_rows_;
  std::int64_t pause_;
};

/// Whether the host's free memory is looked at after this step.
bool checks_free_memory(const Eviction& eviction, std::int64_t step);

/// The test of a rule that goes by age or count, at the time `now`.
Lapse lapse_of(const Eviction& eviction, std::int64_t now);

/// Under `feature_score`, a row's count is its score in thousandths.
inline constexpr int kScoreUnit = 1000;
/// FBGEMM ranks scores by a histogram. Bin 0 has the scores of 0, and each later one is this wide.
inline constexpr std::int64_t kScoreStride = kScoreUnit / 5;
constexpr std::int64_t bin_of_score(std::int64_t count) {
  return count == 0 ? 0 : count / kScoreStride + 1;
}
/// The test that removes the rows up to the upper edge of a bin. Bin -1 removes none.
Lapse lapse_up_to_bin(const Eviction& eviction, std::int64_t bin);
/// What a lookup of each of so many features adds to its row's count, or nothing if that is 1.
std::vector<int> increments_of(const Eviction& eviction, std::size_t features);

/// The keys of the `excess` rows to which a user's score gives the least.
std::vector<TableKey> lowest_scored(const EvictionScore& score, std::span<const TableKey> tags,
                                    std::span<const Usage> usage, std::int64_t now,
                                    std::int64_t excess);

}  // namespace embsim
