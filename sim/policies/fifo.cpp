#include <deque>

#include "sim/policies/classic.h"

namespace embsim {
namespace {

/// Rows leave in the order that they came. A row's entry says whether it is cached.
struct Fifo final : ClassicRule<std::uint8_t> {
  explicit Fifo(std::int64_t /*rows*/) {}

  bool hit(IdOrdinal ordinal) override { return by_ordinal[ordinal] != 0; }

  IdOrdinal evict() override {
    by_ordinal[queue.front()] = 0;
    return pop_front(queue);
  }

  void insert(IdOrdinal ordinal) override {
    by_ordinal[ordinal] = 1;
    queue.push_back(ordinal);
  }

  std::deque<IdOrdinal> queue;
};

}  // namespace

extern constexpr PolicyKind kFifo = classic_kind<Fifo>("fifo");

}  // namespace embsim
