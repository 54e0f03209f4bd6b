#pragma once

#include <cstdint>
#include <limits>

#include "embsim/error.h"
#include "sim/policies/for_each_ordinal.h"
#include "sim/policies/lookups.h"

namespace embsim {

/// The whole future of one cache's lookups, at 8 bytes each.
class NextUses {
 public:
  using Time = std::uint32_t;
  /// Stands for no next use. Time 0 is free for that, since the first lookup follows none.
  static constexpr Time kNever = 0;

  struct Use {
    IdOrdinal ordinal;
    Time next;
  };

  /// Makes room for so many lookups, so that the uses need not move as they grow.
  void reserve(std::int64_t lookups) { uses_.reserve(lookups); }

  void add(const Lookups& lookups) {
    const std::size_t first = uses_.size();
    if (first + lookups.ordinals.size() >= std::numeric_limits<Time>::max()) {
      throw Error("belady", "cannot follow 2^32 lookups of one cache", "replay a shorter trace");
    }
    uses_.resize(first + lookups.ordinals.size());
    after_last_.resize(lookups.known_ordinals);
    for_each_ordinal(lookups.ordinals, after_last_, [&](std::int32_t i, Time& after_last) {
      const auto now = static_cast<Time>(first + i);
      uses_[after_last == 0 ? now : after_last - 1].next = now;
      uses_[now] = {lookups.ordinals[i], kNever};
      after_last = now + 1;
    });
  }

  std::int64_t size() const { return std::ssize(uses_); }
  const Use& operator[](Time time) const { return uses_[time]; }

 private:
  HugeVector<Use> uses_;
  HugeVector<Time> after_last_;  ///< By ordinal: one more than the time of its last use, or 0.
};

}  // namespace embsim
