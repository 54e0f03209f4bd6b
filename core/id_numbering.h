#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "core/base/huge_pages.h"
#include "embsim/view.h"

namespace embsim {

/// A small number that stands for an id, so that what is known of each id can lie in an array.
using IdOrdinal = std::int32_t;

/// Gives each distinct id an ordinal, counting from 0 in the order that the ids first appear.
class IdNumbering {
 public:
  /// Numbers any ids with a hash table, at 24 to 48 bytes for each distinct id.
  IdNumbering() = default;
  /// Numbers ids in [0, span) with an array, which is faster and takes 4 bytes for each possible
  /// id.
  explicit IdNumbering(std::int64_t span) : by_id_(span) {}

  /// Numbers ids in [0, span) with a hash table, until that would outgrow the array.
  static IdNumbering below(std::int64_t span);

  /// The number of distinct ids so far.
  IdOrdinal size() const { return size_; }
  /// Writes each id's ordinal to `ordinals`, and numbers the ids that are new.
  void number(View<const std::int64_t> ids, IdOrdinal* ordinals);
  /// An id's ordinal, or -1 if it has none yet.
  IdOrdinal find(std::int64_t id) const;
  /// The id of each ordinal.
  std::vector<std::int64_t> ids() const;

  /// The sum of spans that a job of so many lookups may spend on speed: at most 128 MiB.
  static constexpr std::int64_t most_span(std::int64_t lookups) {
    return 8 * std::clamp<std::int64_t>(lookups, 1 << 16, 1 << 22);
  }

 private:
  struct [[gnu::packed]] Slot {
    std::int64_t id;
    IdOrdinal ordinal_plus_one;  ///< 0 in an empty slot.
  };

  void number_by_array(View<const std::int64_t> ids, IdOrdinal* ordinals);
  void number_by_hash(View<const std::int64_t> ids, IdOrdinal* ordinals);
  void grow();
  void move_to_array();

  IdOrdinal size_ = 0;
  std::int64_t span_ = 0;        ///< A bound on the ids of a hash table, or 0.
  HugeVector<IdOrdinal> by_id_;  ///< Each id's ordinal plus one, or 0.
  HugeVector<Slot> slots_;       ///< Probed linearly, and at most half full.
  int shift_ = 0;
};

}  // namespace embsim
