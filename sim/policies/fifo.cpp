#include <deque>

#include "sim/policies/classic.h"

namespace embsim {
namespace {

/// Rows leave in the order that they came.
struct Fifo {
  explicit Fifo(const PolicyOptions& /*options*/) {}

  bool hit(IdOrdinal ordinal) const { return by_ordinal[ordinal] != 0; }

  IdOrdinal evict() {
    by_ordinal[queue.front()] = 0;
    return pop_front(queue);
  }

  void insert(IdOrdinal ordinal) {
    by_ordinal[ordinal] = 1;
    queue.push_back(ordinal);
  }

  HugeVector<std::uint8_t> by_ordinal;  ///< Whether the row is cached.
  std::deque<IdOrdinal> queue;
};

}  // namespace

extern constexpr PolicyKind kFifo{"fifo", make_policy<ClassicPolicy<Fifo>>};

}  // namespace embsim
