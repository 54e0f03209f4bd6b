#pragma once

#include "sim/policies/cache_policy.h"
#include "sim/replay/for_each_key.h"

namespace embsim {

/// A fully associative cache that takes one lookup at a time, and admits every miss. Its `Rule` is
/// made from the options, and has:
///
///     HugeVector<Anything> by_key;  // Grows here, and each entry starts as zero.
///     bool hit(IdOrdinal);
///     IdOrdinal evict();            // Called after a miss, if the cache is full.
///     void insert(IdOrdinal);
template <class Rule>
class ClassicPolicy final : public CachePolicy {
 public:
  explicit ClassicPolicy(const PolicyOptions& options)
      : CachePolicy(options.rows), rule_(options) {}

  void access(const Lookups& lookups, const History& /*history*/, Outcome& outcome) override {
    const View<const IdOrdinal> keys = lookups.keys;
    rule_.by_key.resize(lookups.known_keys);
    for_each_key(keys, rule_.by_key, [&](std::int32_t i, const auto& /*entry*/) {
      if (rule_.hit(keys[i])) return;
      if (!take_free_row()) outcome.evicted.push_back(rule_.evict());
      rule_.insert(keys[i]);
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
