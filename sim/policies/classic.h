#pragma once

#include "sim/policies/cache_policy.h"
#include "sim/policies/for_each_ordinal.h"

namespace embsim {

/// A fully associative cache that takes one lookup at a time, and admits every miss. Its `Rule` is
/// made from the options, and has:
///
///     HugeVector<Anything> by_ordinal;  // Grows here, and each entry starts as zero.
///     bool hit(IdOrdinal);
///     IdOrdinal evict();            // Called after a miss, if the cache is full.
///     void insert(IdOrdinal);
template <class Rule>
class ClassicPolicy final : public CachePolicy {
 public:
  explicit ClassicPolicy(const PolicyOptions& options)
      : CachePolicy(options.rows), rule_(options) {}

  void access(const Lookups& lookups, const History& /*history*/, Outcome& outcome) override {
    const View<const IdOrdinal> ordinals = lookups.ordinals;
    rule_.by_ordinal.resize(lookups.known_ordinals);
    for_each_ordinal(ordinals, rule_.by_ordinal, [&](std::int32_t i, const auto& /*entry*/) {
      if (rule_.hit(ordinals[i])) return;
      if (!take_free_row()) outcome.evicted.push_back(rule_.evict());
      rule_.insert(ordinals[i]);
      outcome.add(i, Outcome::missed | Outcome::fetched);
    });
  }

 private:
  Rule rule_;
};

/// Takes the first of a queue.
template <class Queue>
auto pop_front(Queue& queue) {
  const auto front = queue.front();
  queue.pop_front();
  return front;
}

}  // namespace embsim
