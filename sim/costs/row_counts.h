#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "embsim/batch.h"
#include "runtime/sharding/sharding_plan.h"

namespace embsim {

/// How one batch's lookups spread over some rows. Bin k has the rows that are looked up more than
/// 2^(k - 1) times and at most 2^k times, and the last bin has all the hotter ones too.
struct RowCounts {
  static constexpr std::size_t kBins = 24;

  /// Adds a row that has so many lookups.
  void add(std::int64_t count);
  double distinct() const;
  double total() const;
  /// The lookups, other than each row's first, that miss an LRU cache of so many rows.
  double repeats_missing(double cache_rows) const;

  std::array<double, kBins> rows{};
  std::array<double, kBins> lookups{};
};

/// The rows that a batch looks up in one table, sorted so that any block's can be counted.
class SortedRows {
 public:
  /// Takes the rows of these features, in a share of the batch's samples. Pruned ids are left out.
  void assign(const JaggedBatch& batch, std::span<const int> features, Part samples = {});

  RowCounts counts_in(RowRange block) const;
  /// The bags that hold the rows, including the empty ones.
  std::int64_t bags() const { return bags_; }

 private:
  std::vector<Row> rows_;
  std::int64_t bags_ = 0;
};

}  // namespace embsim
