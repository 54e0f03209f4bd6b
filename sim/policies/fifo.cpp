#include <deque>

#include "sim/policies/classic.h"

namespace embsim {
namespace {

/// Rows leave in the order that they came.
struct Fifo {
  explicit Fifo(const PolicyOptions& /*options*/) {}

  bool hit(IdOrdinal key) const { return by_key[key] != 0; }

  IdOrdinal evict() {
    by_key[queue.front()] = 0;
    return pop_front(queue);
  }

  void insert(IdOrdinal key) {
    by_key[key] = 1;
    queue.push_back(key);
  }

  HugeVector<std::uint8_t> by_key;  ///< Whether the row is cached.
  std::deque<IdOrdinal> queue;
};

}  // namespace

extern constexpr PolicyKind kFifo{"fifo", make_policy<ClassicPolicy<Fifo>>};

}  // namespace embsim
