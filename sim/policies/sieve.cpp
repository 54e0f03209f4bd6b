#include <deque>

#include "sim/policies/classic.h"

namespace embsim {
namespace {

/// SIEVE (Zhang and others, 2024): a hand moves from the oldest row to the newest, spares once each
/// row that was hit, and evicts the first that was not. The queue is kept in two parts, cut at the
/// hand.
struct Sieve {
  enum State : std::uint8_t { absent, cached, visited };

  explicit Sieve(const PolicyOptions& /*options*/) {}

  bool hit(IdOrdinal key) {
    if (by_key[key] == absent) return false;
    by_key[key] = visited;
    return true;
  }

  IdOrdinal evict() {
    while (true) {
      const IdOrdinal key = pop_front(ahead);
      const bool spared = by_key[key] == visited;
      by_key[key] = spared ? cached : absent;
      if (spared) passed.push_back(key);
      if (ahead.empty()) ahead.swap(passed);
      if (!spared) return key;
    }
  }

  void insert(IdOrdinal key) {
    by_key[key] = cached;
    ahead.push_back(key);
  }

  HugeVector<State> by_key;
  std::deque<IdOrdinal> passed;
  std::deque<IdOrdinal> ahead;
};

}  // namespace

extern constexpr PolicyKind kSieve{"sieve", make_policy<ClassicPolicy<Sieve>>};

}  // namespace embsim
