#include <algorithm>
#include <array>

#include "sim/policies/classic.h"
#include "sim/policies/ordinal_list.h"

namespace embsim {
namespace {

/// ARC (Megiddo and Modha, 2003): one LRU list for rows used once and one for the others, each with
/// a list of its ghosts. A lookup of a ghost gives its list more of the cache.
struct Arc final : ClassicRule<OrdinalLink> {
  enum Place : std::uint8_t { absent, once, often, once_ghost, often_ghost };

  explicit Arc(std::int64_t cache_rows) : rows(cache_rows) {}

  bool hit(IdOrdinal ordinal) override {
    came_from = static_cast<Place>(by_ordinal[ordinal].state);
    if (came_from == absent) return false;
    if (came_from == once_ghost) {
      target = std::min(target + std::max(size(often_ghost) / size(once_ghost), 1.0),
                        static_cast<double>(rows));
    } else if (came_from == often_ghost) {
      target = std::max(target - std::max(size(once_ghost) / size(often_ghost), 1.0), 0.0);
    }
    lists[came_from].erase(by_ordinal, ordinal);
    by_ordinal[ordinal].state = absent;
    if (came_from > often) return false;
    put(ordinal, often);
    return true;
  }

  IdOrdinal evict() override {
    if (came_from == absent) {
      const std::int64_t used_once = lists[once].size() + lists[once_ghost].size();
      if (used_once >= rows) {
        if (lists[once_ghost].empty()) return forget_oldest(once);
        forget_oldest(once_ghost);
      } else if (used_once + lists[often].size() + lists[often_ghost].size() - rows >= rows) {
        forget_oldest(often_ghost);
      }
    }
    const bool over_target =
        size(once) > target || (size(once) == target && came_from == often_ghost);
    const bool from_once = (over_target && !lists[once].empty()) || lists[often].empty();
    const IdOrdinal ordinal = lists[from_once ? once : often].pop_front(by_ordinal);
    put(ordinal, from_once ? once_ghost : often_ghost);
    return ordinal;
  }

  void insert(IdOrdinal ordinal) override { put(ordinal, came_from == absent ? once : often); }

  void put(IdOrdinal ordinal, Place place) {
    by_ordinal[ordinal].state = place;
    lists[place].push_back(by_ordinal, ordinal);
  }

  IdOrdinal forget_oldest(Place place) {
    const IdOrdinal ordinal = lists[place].pop_front(by_ordinal);
    by_ordinal[ordinal].state = absent;
    return ordinal;
  }

  double size(Place place) const { return static_cast<double>(lists[place].size()); }

  std::int64_t rows;
  std::array<OrdinalList, 5> lists;  ///< By place.
  double target = 0;                 ///< For the list of rows used once.
  Place came_from = absent;          ///< The row that is being looked up.
};

}  // namespace

extern constexpr PolicyKind kArc = classic_kind<Arc>("arc");

}  // namespace embsim
