#include <bit>

#include "sim/policies/cache_policy.h"

namespace embsim {
namespace {

using Time = NextUses::Time;

/// A set of times that finds its largest in a few steps: each level has a bit for each word of the
/// one below.
class TimeSet {
 public:
  explicit TimeSet(std::int64_t size) {
    do {
      size = size / 64 + 1;
      levels_.emplace_back(size);
    } while (size > 1);
  }

  bool contains(Time time) const { return (levels_.front()[time / 64] >> time % 64 & 1) != 0; }

  void insert(Time time) {
    for (auto& level : levels_) {
      level[time / 64] |= std::uint64_t{1} << time % 64;
      time /= 64;
    }
  }

  Time take_largest() {
    Time time = 0;
    for (std::size_t above = levels_.size(); above > 0; --above) {
      time = 64 * time + 63 - std::countl_zero(levels_[above - 1][time]);
    }
    Time at = time;
    for (auto& level : levels_) {
      if ((level[at / 64] ^= std::uint64_t{1} << at % 64) != 0) break;
      at /= 64;
    }
    return time;
  }

 private:
  std::vector<HugeVector<std::uint64_t>> levels_;
};

/// Belady's rule: evict the row whose next use is furthest away. No policy that admits every miss
/// has fewer. A cached row is known by the time of that use, so a lookup hits if its own time is in
/// the set. Times that have passed stay there, below all that matter.
class Belady final : public CachePolicy {
 public:
  explicit Belady(const PolicyOptions& options)
      : CachePolicy(options.rows), future_(*options.future), awaited_(future_.size()) {}

  void access(const Lookups& lookups, const History& /*history*/, Outcome& outcome) override {
    for (std::int32_t i = 0; i < std::ssize(lookups.ordinals); ++i, ++now_) {
      if (!awaited_.contains(now_)) {
        outcome.add(i, Outcome::missed | Outcome::fetched);
        if (!take_free_row()) outcome.evicted.push_back(evict());
      }
      const auto [ordinal, next] = future_[now_];
      if (next == NextUses::kNever) {
        finished_.push_back(ordinal);
      } else {
        awaited_.insert(next);
      }
    }
  }

 private:
  IdOrdinal evict() {
    if (finished_.empty()) return future_[awaited_.take_largest()].ordinal;
    const IdOrdinal ordinal = finished_.back();
    finished_.pop_back();
    return ordinal;
  }

  const NextUses& future_;
  TimeSet awaited_;
  std::vector<IdOrdinal> finished_;  ///< Cached, and never used again.
  Time now_ = 0;
};

}  // namespace

extern constexpr PolicyKind kBelady{"belady", make_policy<Belady>, /*by_batch=*/false,
                                    PolicyKind::Lookahead::whole_trace};

}  // namespace embsim
