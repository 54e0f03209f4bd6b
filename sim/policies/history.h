#pragma once

#include <cstdint>
#include <vector>

#include "sim/policies/lookups.h"

namespace embsim {

/// Which lookups repeat an earlier one. That is the same for every cache that serves them.
class History {
 public:
  enum Mark : std::uint8_t { earlier_in_batch = 1, in_earlier_batch = 2 };

  void advance(const Lookups& lookups);

  /// The batch's number, from 1.
  std::int32_t now() const { return now_; }
  /// The `Mark`s that say where a lookup's row has been used before.
  std::uint8_t marks(std::int64_t lookup) const { return marks_[lookup]; }
  bool is_first(std::int64_t lookup) const { return (marks_[lookup] & earlier_in_batch) == 0; }
  /// The batch's rows, each once.
  View<const IdOrdinal> distinct() const { return {distinct_.data(), distinct_count_}; }

 private:
  std::int32_t now_ = 0;
  /// The marks by ordinal, with four ordinals in a byte so that they stay in the CPU's cache.
  HugeVector<std::uint8_t> by_ordinal_;
  std::vector<std::uint8_t> marks_;
  std::vector<IdOrdinal> distinct_;
  std::int64_t distinct_count_ = 0;
};

}  // namespace embsim
