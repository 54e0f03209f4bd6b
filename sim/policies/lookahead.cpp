#include <deque>

#include "sim/policies/cache_policy.h"
#include "sim/policies/ordinal_list.h"

namespace embsim {
namespace {

/// A fully associative cache that fills for a batch at once, as FBGEMM's do, and knows the next
/// few. It evicts the least recent row that none of them needs, or else the one that they need
/// last. It never evicts a row of this batch: a miss that finds no other stays uncached.
class LookaheadPolicy final : public CachePolicy {
 public:
  explicit LookaheadPolicy(const PolicyOptions& options) : CachePolicy(options.rows) {}

  void observe_future(const Lookups& lookups) override {
    links_.resize(lookups.known_ordinals);
    last_seen_.resize(lookups.known_ordinals);
    const auto number = static_cast<std::int32_t>(first_ + std::ssize(window_));
    UpcomingBatch& batch = window_.emplace_back();
    for (const IdOrdinal ordinal : lookups.ordinals) {
      LastNeed& last = last_seen_[ordinal];
      if (last.batch == number) continue;
      if (last.batch >= first_) upcoming(last.batch).rows[last.position].next_batch = number;
      if (links_[ordinal].state == kIdle) move(ordinal, number);
      last = {number, static_cast<std::int32_t>(batch.rows.size())};
      batch.rows.push_back({ordinal, kIdle});
    }
  }

  void access(const Lookups& lookups, const History& history, Outcome& outcome) override {
    for (std::int32_t i = 0; i < std::ssize(lookups.ordinals); ++i) {
      outcome.add_if(links_[lookups.ordinals[i]].state == kAbsent, i, Outcome::missed);
    }
    for (auto& [lookup, flags] : outcome.events()) {
      const IdOrdinal ordinal = lookups.ordinals[lookup];
      if (history.is_first(lookup) && make_room(outcome)) {
        move(ordinal, first_);
        flags |= Outcome::fetched;
      }
      if (links_[ordinal].state == kAbsent) flags |= Outcome::uncached;
    }
    for (const auto [ordinal, next_batch] : window_.front().rows) {
      if (links_[ordinal].state != kAbsent) move(ordinal, next_batch);
    }
    window_.pop_front();
    ++first_;
  }

 private:
  // Any other state is the number, from 1, of the next batch that needs the cached row.
  static constexpr std::int32_t kAbsent = 0;
  static constexpr std::int32_t kIdle = -1;

  struct Need {
    IdOrdinal ordinal;
    std::int32_t next_batch;
  };

  struct UpcomingBatch {
    std::vector<Need> rows;  ///< Each once.
    OrdinalList waiting;     ///< The cached rows that no earlier batch needs.
  };

  struct LastNeed {
    std::int32_t batch;
    std::int32_t position;  ///< Among that batch's rows.
  };

  UpcomingBatch& upcoming(std::int32_t batch) { return window_[batch - first_]; }
  OrdinalList& list_of(std::int32_t state) {
    return state == kIdle ? idle_ : upcoming(state).waiting;
  }

  void move(IdOrdinal ordinal, std::int32_t state) {
    if (links_[ordinal].state != kAbsent) list_of(links_[ordinal].state).erase(links_, ordinal);
    links_[ordinal].state = state;
    list_of(state).push_back(links_, ordinal);
  }

  bool make_room(Outcome& outcome) {
    if (take_free_row()) return true;
    OrdinalList* list = &idle_;
    for (std::size_t later = window_.size() - 1; list->empty() && later > 0; --later)
      list = &window_[later].waiting;
    if (list->empty()) return false;
    links_[outcome.evicted.emplace_back(list->pop_front(links_))].state = kAbsent;
    return true;
  }

  std::deque<UpcomingBatch> window_;
  std::int32_t first_ = 1;  ///< The batch at its front.
  OrdinalList idle_;
  OrdinalList::Links links_;
  HugeVector<LastNeed> last_seen_;
};

}  // namespace

extern constexpr PolicyKind kLookahead{"lookahead", make_policy<LookaheadPolicy>, /*by_batch=*/true,
                                       PolicyKind::Lookahead::next_batches};

}  // namespace embsim
