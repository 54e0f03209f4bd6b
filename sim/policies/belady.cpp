#include <bit>
#include <deque>

#include "sim/policies/classic.h"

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

/// Belady's rule for batch turns: of the cached rows and the batch's, keep those whose next uses
/// come first. No policy that takes batch turns, and fetches only rows that missed, has fewer
/// distinct misses.
class BatchBelady final : public BatchPolicy {
 public:
  explicit BatchBelady(const PolicyOptions& options)
      : future_(*options.future), awaited_(future_.size()), room_(options.rows) {}

  std::vector<CacheKey> update(std::span<const CacheKey> keys,
                               std::span<const std::uint8_t> hits) override {
    const auto end = static_cast<Time>(now_ + keys.size());
    for (const std::uint8_t hit : hits) {
      const auto [ordinal, next] = future_[now_++];
      if (next == NextUses::kNever) {
        finished_.push_back(ordinal);
      } else if (next >= end) {
        awaited_.insert(next);
      } else {
        continue;  // A row is dealt with at its last lookup in the batch.
      }
      room_ -= hit == 0 ? 1 : 0;
    }
    std::vector<CacheKey> leaving;
    for (; room_ < 0; ++room_)
      leaving.push_back(finished_.empty() ? future_[awaited_.take_largest()].ordinal
                                          : pop_front(finished_));
    return leaving;
  }

 private:
  const NextUses& future_;
  TimeSet awaited_;
  std::deque<IdOrdinal> finished_;  ///< Cached, and never used again.
  std::int64_t room_;
  Time now_ = 0;
};

std::unique_ptr<BatchPolicy> make_batch_belady(const PolicyOptions& options) {
  return std::make_unique<BatchBelady>(options);
}

}  // namespace

extern constexpr PolicyKind kBelady{.name = "belady",
                                    .make = make_policy<Belady>,
                                    .lookahead = PolicyKind::Lookahead::whole_trace,
                                    .make_batch_policy = make_batch_belady};

}  // namespace embsim
