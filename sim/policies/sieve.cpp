#include <deque>

#include "sim/policies/classic.h"

namespace embsim {
namespace {

/// SIEVE (Zhang and others, 2024): a hand moves from the oldest row to the newest, spares once each
/// row that was hit, and evicts the first that was not. The queue is kept in two parts, cut at the
/// hand.
struct Sieve final : ClassicRule<std::uint8_t> {
  enum State : std::uint8_t { absent, cached, visited };

  explicit Sieve(std::int64_t /*rows*/) {}

  bool hit(IdOrdinal ordinal) override {
    if (by_ordinal[ordinal] == absent) return false;
    by_ordinal[ordinal] = visited;
    return true;
  }

  IdOrdinal evict() override {
    while (true) {
      const IdOrdinal ordinal = pop_front(ahead);
      const bool spared = by_ordinal[ordinal] == visited;
      by_ordinal[ordinal] = spared ? cached : absent;
      if (spared) passed.push_back(ordinal);
      if (ahead.empty()) ahead.swap(passed);
      if (!spared) return ordinal;
    }
  }

  void insert(IdOrdinal ordinal) override {
    by_ordinal[ordinal] = cached;
    ahead.push_back(ordinal);
  }

  std::deque<IdOrdinal> passed;
  std::deque<IdOrdinal> ahead;
};

}  // namespace

extern constexpr PolicyKind kSieve = classic_kind<Sieve>("sieve");

}  // namespace embsim
