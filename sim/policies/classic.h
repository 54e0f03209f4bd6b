#pragma once

#include "sim/policies/cache_policy.h"
#include "sim/replay/for_each_key.h"

namespace embsim {

/// A fully associative cache that takes one lookup at a time, and admits every miss. Its `Rule` is
/// made from the options, and has:
///
///     HugeVector<Anything> by_key;  // Grows here, and each entry starts as zero.
///     bool hit(Key);
///     Key evict();                  // Called after a miss, if the cache is full.
///     void insert(Key);
template <class Rule>
class ClassicPolicy final : public CachePolicy {
 public:
  explicit ClassicPolicy(const PolicyOptions& options)
      : CachePolicy(options.rows), rule_(options), room_(options.rows) {}

  void access(const Lookups& lookups, const History& /*history*/, Outcome& outcome) override {
    const View<const IdOrdinal> keys = lookups.keys;
    rule_.by_key.resize(lookups.known_keys);
    for_each_key(keys, rule_.by_key, [&](std::int32_t i, const auto& /*entry*/) {
      if (rule_.hit(keys[i])) return;
      if (room_ == 0) {
        outcome.evicted.push_back(rule_.evict());
      } else {
        --room_;
      }
      rule_.insert(keys[i]);
      outcome.add(i, Outcome::missed | Outcome::fetched);
    });
  }

 private:
  Rule rule_;
  std::int64_t room_;
};

template <class Rule>
std::unique_ptr<CachePolicy> make_classic(const PolicyOptions& options) {
  return std::make_unique<ClassicPolicy<Rule>>(options);
}

/// Takes the first of a queue.
template <class Queue>
auto pop_front(Queue& queue) {
  const auto front = queue.front();
  queue.pop_front();
  return front;
}

}  // namespace embsim
