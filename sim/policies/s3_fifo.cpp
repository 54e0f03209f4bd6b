#include <algorithm>
#include <deque>

#include "sim/policies/classic.h"
#include "sim/policies/ordinal_list.h"

namespace embsim {
namespace {

/// S3-FIFO (Yang and others, 2023), with libCacheSim's settings. New rows enter a small queue, and
/// move on to the main one if they are hit twice there, or come back while they are remembered.
struct S3Fifo final : ClassicRule<OrdinalLink> {
  /// A state from `cached` on also counts the row's hits, up to three.
  enum State : std::uint8_t { absent, ghost, cached, most_hit = cached + 3 };

  explicit S3Fifo(std::int64_t cache_rows)
      : small_rows(std::max<std::int64_t>(1, part_of(cache_rows, 0.1))),
        main_rows(cache_rows - small_rows),
        most_ghosts(part_of(cache_rows, 0.9)) {}

  static std::int64_t part_of(std::int64_t rows, double share) {
    return static_cast<std::int64_t>(static_cast<double>(rows) * share);
  }

  bool hit(IdOrdinal ordinal) override {
    std::int32_t& state = by_ordinal[ordinal].state;
    if (state >= cached) {
      state = std::min<std::int32_t>(state + 1, most_hit);
      return true;
    }
    remembered = state == ghost;
    if (remembered) ghosts.erase(by_ordinal, ordinal);
    state = absent;
    return false;
  }

  IdOrdinal evict() override {
    has_evicted = true;
    if (std::ssize(main) <= main_rows) {
      while (!small.empty()) {
        const IdOrdinal ordinal = pop_front(small);
        if (by_ordinal[ordinal].state < cached + 2) return remember(ordinal);
        by_ordinal[ordinal].state = cached;
        main.push_back(ordinal);
      }
    }
    while (by_ordinal[main.front()].state > cached) {
      --by_ordinal[main.front()].state;
      main.push_back(pop_front(main));
    }
    by_ordinal[main.front()].state = absent;
    return pop_front(main);
  }

  void insert(IdOrdinal ordinal) override {
    by_ordinal[ordinal].state = cached;
    const bool fills_main = !has_evicted && std::ssize(small) >= small_rows;
    (remembered || fills_main ? main : small).push_back(ordinal);
  }

  IdOrdinal remember(IdOrdinal ordinal) {
    by_ordinal[ordinal].state = ghost;
    ghosts.push_back(by_ordinal, ordinal);
    if (ghosts.size() > most_ghosts) by_ordinal[ghosts.pop_front(by_ordinal)].state = absent;
    return ordinal;
  }

  std::int64_t small_rows;
  std::int64_t main_rows;
  std::int64_t most_ghosts;
  std::deque<IdOrdinal> small;
  std::deque<IdOrdinal> main;
  OrdinalList ghosts;
  bool remembered = false;  ///< The row that is coming in.
  bool has_evicted = false;
};

}  // namespace

extern constexpr PolicyKind kS3Fifo = classic_kind<S3Fifo>("s3-fifo");

}  // namespace embsim
