#include <algorithm>
#include <iterator>

#include "sim/policies/cache_policy.h"
#include "sim/policies/for_each_ordinal.h"

namespace embsim {
namespace {

/// Holds nothing while it counts the first batches, and then for good the rows that they used most.
/// Of rows with equal counts, it prefers those that came first.
class Static final : public CachePolicy {
 public:
  explicit Static(const PolicyOptions& options)
      : CachePolicy(options.rows), learning_batches_(options.learning_batches) {}

  void access(const Lookups& lookups, const History& history, Outcome& outcome) override {
    cached_.resize(lookups.known_ordinals);
    for_each_ordinal(lookups.ordinals, cached_, [&](std::int32_t i, std::uint8_t cached) {
      outcome.add_if(cached == 0, i, Outcome::missed | Outcome::uncached);
    });
    if (history.now() > learning_batches_) return;
    uses_.resize(lookups.known_ordinals);
    std::ranges::copy_if(history.distinct(), std::back_inserter(by_arrival_),
                         [&](IdOrdinal ordinal) { return uses_[ordinal] == 0; });
    for_each_ordinal(lookups.ordinals, uses_,
                     [](std::int32_t /*lookup*/, std::int64_t& uses) { ++uses; });
    if (history.now() == learning_batches_) load(outcome.preloaded);
  }

 private:
  void load(std::vector<IdOrdinal>& chosen) {
    chosen = std::move(by_arrival_);
    std::ranges::stable_sort(chosen, std::greater(),
                             [&](IdOrdinal ordinal) { return uses_[ordinal]; });
    chosen.resize(std::min<std::int64_t>(std::ssize(chosen), rows()));
    for (const IdOrdinal ordinal : chosen) cached_[ordinal] = 1;
    uses_ = HugeVector<std::int64_t>();
  }

  std::int64_t learning_batches_;
  std::vector<IdOrdinal> by_arrival_;
  HugeVector<std::int64_t> uses_;
  HugeVector<std::uint8_t> cached_;
};

}  // namespace

extern constexpr PolicyKind kStatic{.name = "static",
                                    .make = make_policy<Static>,
                                    .by_batch = true,
                                    .eviction = PolicyKind::Eviction::never};

}  // namespace embsim
