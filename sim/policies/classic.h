#pragma once

#include "sim/policies/cache_policy.h"
#include "sim/policies/for_each_ordinal.h"

namespace embsim {

/// A built-in `LookupPolicy`. It keeps an `Entry` for each row, which starts as zero.
template <class Entry>
struct ClassicRule : LookupPolicy {
  void begin_batch(CacheKey key_bound) final { by_ordinal.resize(key_bound); }

  HugeVector<Entry> by_ordinal;
};

/// The quick way to run a `ClassicRule` that takes lookup turns and has no admission rule. It makes
/// no virtual calls and no checks.
template <class Rule>
class ClassicPolicy final : public CachePolicy {
 public:
  explicit ClassicPolicy(const PolicyOptions& options)
      : CachePolicy(options.rows), rule_(options.rows) {}

  void access(const Lookups& lookups, const History& /*history*/, Outcome& outcome) override {
    const View<const IdOrdinal> ordinals = lookups.ordinals;
    rule_.begin_batch(lookups.known_ordinals);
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

template <class Rule>
std::unique_ptr<LookupPolicy> make_rule(std::int64_t rows) {
  return std::make_unique<Rule>(rows);
}

/// Describes the policy that follows a `ClassicRule`.
template <class Rule>
constexpr PolicyKind classic_kind(std::string_view name) {
  return {.name = name,
          .make = make_policy<ClassicPolicy<Rule>>,
          .make_lookup_policy = make_rule<Rule>};
}

/// Takes the first of a queue.
template <class Queue>
auto pop_front(Queue& queue) {
  const auto front = queue.front();
  queue.pop_front();
  return front;
}

}  // namespace embsim
