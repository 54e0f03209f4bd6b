#pragma once

#include <cstdint>
#include <vector>

#include "sim/policies/lookups.h"

namespace embsim {

/// Which lookups repeat an earlier one. That is the same for every cache that serves them.
class History {
 public:
  enum Mark : std::uint8_t { earlier_in_batch = 1, in_earlier_batch = 2 };
  /// What a history remembers of each row: its marks in 2 bits, or also its last batch, in 4 bytes.
  enum class Detail : std::uint8_t { marks, last_batches };

  /// All batches must have the same detail.
  void advance(const Lookups& lookups, Detail detail);

  /// The batch's number, from 1.
  std::int32_t now() const { return now_; }
  /// The `Mark`s that say where a lookup's row has been used before.
  std::uint8_t marks(std::int64_t lookup) const { return by_lookup_[lookup] & kMarks; }
  bool is_first(std::int64_t lookup) const { return (by_lookup_[lookup] & earlier_in_batch) == 0; }
  /// How many of the lookups in [first, end) are their rows' first in the batch.
  std::int32_t count_firsts(std::int64_t first, std::int64_t end) const;
  /// The batch's rows, each once.
  View<const IdOrdinal> distinct() const { return {distinct_.data(), distinct_count_}; }

  /// The last batch in which a lookup's row was used before it, or 0. This needs that detail.
  std::int32_t last_batch(std::int64_t lookup) const { return batch_of(by_lookup_[lookup]); }
  /// The `last_batch` of the first lookup of each of the `distinct` rows.
  View<const std::int32_t> last_batches() const { return {last_batches_.data(), distinct_count_}; }

 private:
  /// A batch's number above two bits of marks.
  using Entry = std::uint32_t;
  static constexpr Entry kMarks = earlier_in_batch | in_earlier_batch;
  static std::int32_t batch_of(Entry entry) { return static_cast<std::int32_t>(entry >> 2); }

  void advance_marks(const Lookups& lookups);
  void advance_last_batches(const Lookups& lookups);

  std::int32_t now_ = 0;
  /// The marks by ordinal, with four ordinals in a byte so that they stay in the CPU's cache.
  HugeVector<std::uint8_t> packed_marks_;
  /// By ordinal: the row's last batch, and the marks that a repeat in that batch would get.
  HugeVector<Entry> entries_;
  std::vector<Entry> by_lookup_;
  std::vector<IdOrdinal> distinct_;
  std::vector<std::int32_t> last_batches_;
  std::int64_t distinct_count_ = 0;
};

}  // namespace embsim
