#include <deque>
#include <queue>

#include "sim/policies/classic.h"

namespace embsim {
namespace {

struct Uses {
  std::int64_t count;  ///< 0 if the row is absent.
  std::int64_t time;

  auto operator<=>(const Uses&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// Evicts the row with the fewest lookups since it came, and of those the least recent. A hit only
/// raises the row's own entry; the queues learn of that when the row is about to leave.
struct Lfu final : ClassicRule<Uses> {
  using Entry = std::pair<Uses, IdOrdinal>;

  explicit Lfu(std::int64_t /*rows*/) {}

  bool hit(IdOrdinal ordinal) override {
    if (by_ordinal[ordinal].count == 0) return false;
    by_ordinal[ordinal] = {by_ordinal[ordinal].count + 1, ++now};
    return true;
  }

  IdOrdinal evict() override {
    while (true) {
      const auto [known, ordinal] = take_least();
      if (by_ordinal[ordinal] == known) {
        by_ordinal[ordinal].count = 0;
        return ordinal;
      }
      reused.emplace(by_ordinal[ordinal], ordinal);
    }
  }

  void insert(IdOrdinal ordinal) override {
    by_ordinal[ordinal] = {1, ++now};
    fresh.emplace_back(by_ordinal[ordinal], ordinal);
  }

  Entry take_least() {
    if (!fresh.empty()) return pop_front(fresh);
    const Entry least = reused.top();
    reused.pop();
    return least;
  }

  std::int64_t now = 0;
  std::deque<Entry> fresh;  ///< With one lookup, for all that is known.
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> reused;
};

}  // namespace

extern constexpr PolicyKind kLfu = classic_kind<Lfu>("lfu");

}  // namespace embsim
