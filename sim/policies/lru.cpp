#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <utility>

#include "sim/policies/classic.h"
#include "sim/policies/ordinal_list.h"
#include "sim/sizing/bit_ranks.h"

namespace embsim {
namespace {

/// Evicts the least recently used row. A row's state says whether it is cached.
struct LruList final : ClassicRule<OrdinalLink> {
  explicit LruList(std::int64_t /*rows*/) {}

  bool hit(IdOrdinal ordinal) override {
    if (by_ordinal[ordinal].state == 0) return false;
    list.erase(by_ordinal, ordinal);
    list.push_back(by_ordinal, ordinal);
    return true;
  }

  IdOrdinal evict() override {
    const IdOrdinal ordinal = list.pop_front(by_ordinal);
    by_ordinal[ordinal].state = 0;
    return ordinal;
  }

  void insert(IdOrdinal ordinal) override {
    by_ordinal[ordinal].state = 1;
    list.push_back(by_ordinal, ordinal);
  }

  OrdinalList list;
};

/// The same policy for lookup turns without an admission rule, several times as fast. Each lookup
/// takes the next time, and a bit says whether that is still its row's last. A row is cached unless
/// its time is before the oldest.
///
/// Lookups are taken in short runs. Most rows are either too recent to be evicted within the run,
/// or gone before it, so evictions are put off until a lookup's answer depends on them.
class Lru final : public CachePolicy {
 public:
  explicit Lru(const PolicyOptions& options) : CachePolicy(options.rows) {}

  void access(const Lookups& lookups, const History& /*history*/, Outcome& outcome) override {
    serve(
        lookups, /*keeps_ordinals=*/true,
        [&](std::int32_t lookup) { outcome.add(lookup, Outcome::missed | Outcome::fetched); },
        [&](std::uint64_t time) { outcome.evicted.push_back(ordinals_[time]); });
  }

  CacheCounts count(const Lookups& lookups) override {
    return serve(
        lookups, /*keeps_ordinals=*/false, [](std::int32_t /*lookup*/) {},
        [](std::uint64_t /*time*/) {});
  }

 private:
  using Time = std::uint32_t;

  /// A lookup that may miss, and the time of its row before it.
  struct Doubt {
    std::int32_t lookup;
    Time previous;
  };

  static constexpr std::int64_t kEndOfTime = std::numeric_limits<Time>::max();
  static constexpr std::int32_t kRun = 512;

  template <class Missed, class Evicted>
  CacheCounts serve(const Lookups& lookups, bool keeps_ordinals, const Missed& missed,
                    const Evicted& evicted) {
    const auto count = static_cast<std::int32_t>(lookups.ordinals.size());
    time_of_ordinal_.resize(lookups.known_ordinals);
    if (now_ + count >= 64 * live_.size()) renumber(count, keeps_ordinals);
    if (keeps_ordinals) std::ranges::copy(lookups.ordinals, ordinals_.data() + now_);
    mark_live(count);

    CacheCounts counts{.lookups = count};
    for (std::int32_t first = 0, end = 0; first < count; first = end) {
      end = first + std::min(kRun, count - first);
      std::int64_t placed = counts.misses;
      for (const auto [lookup, previous] : enter(lookups.ordinals, first, end, counts)) {
        if (previous >= oldest_) {
          make_room(counts.misses - std::exchange(placed, counts.misses), evicted);
          if (previous >= oldest_) {
            live_[previous / 64] ^= std::uint64_t{1} << previous % 64;
            continue;
          }
        }
        counts.misses += 1;
        counts.distinct_misses += previous < now_ ? 1 : 0;
        missed(lookup);
      }
      make_room(counts.misses - placed, evicted);
    }
    now_ += count;
    return counts;
  }

  /// Gives a run's lookups their times, counts the distinct ones, and settles the sure hits. It
  /// returns the other lookups. All this has no branch, and is done while rows' times are awaited.
  std::span<const Doubt> enter(View<const IdOrdinal> ordinals, std::int32_t first, std::int32_t end,
                               CacheCounts& counts) {
    const auto start = static_cast<Time>(now_);
    const auto safe = static_cast<Time>(beyond_reach(now_ + first));
    std::uint64_t* live = live_.data();
    Doubt* next = doubts_.data();
    std::int64_t distinct = 0;
    for_each_ordinal(ordinals, first, end, time_of_ordinal_, [&](std::int32_t i, Time& time) {
      const Time previous = std::exchange(time, start + i);
      const Time in_doubt = previous < safe ? 1 : 0;
      const Time spent = previous & (in_doubt - 1);  // No row ever has the time 0.
      live[spent / 64] &= ~(std::uint64_t{1} << spent % 64);
      *next = {i, previous};
      next += in_doubt;
      distinct += previous < start ? 1 : 0;
    });
    counts.distinct_lookups += distinct;
    return {doubts_.data(), next};
  }

  /// A time that the oldest cannot reach within a run, since each lookup takes one row from before
  /// it.
  std::uint64_t beyond_reach(std::uint64_t present) {
    if (room_ >= kRun) return oldest_;
    std::uint64_t time = (oldest_ | 63) + 1;
    for (int rows = 0; rows < kRun; time += 64) {
      if (time + 64 > present) return kEndOfTime;
      rows += std::popcount(live_[time / 64]);
    }
    return time;
  }

  /// Takes so many rows: first those that were never used, and then the oldest.
  template <class Evicted>
  void make_room(std::int64_t rows, const Evicted& evicted) {
    const std::int64_t unused = std::min(rows, room_);
    room_ -= unused;
    rows -= unused;
    while (rows > 0) {
      const std::uint64_t from = oldest_;
      std::uint64_t later = live_[from / 64] >> from % 64;
      for (; later != 0 && rows > 0; later &= later - 1, --rows)
        evicted(from + std::countr_zero(later));
      oldest_ = later == 0 ? (from | 63) + 1 : from + std::countr_zero(later);
    }
  }

  /// Gives the cached rows consecutive times from 1. That reads every ordinal, so it leaves room
  /// for at least as many lookups; and for more if no ordinals are kept by time.
  void renumber(std::int64_t coming, bool keeps_ordinals) {
    if (!live_.empty()) live_[oldest_ / 64] &= ~std::uint64_t{0} << oldest_ % 64;
    const BitRanks ranks(live_, oldest_ / 64);
    const std::int64_t times =
        std::min(std::max(8 * (ranks.total() + coming + 8),
                          std::ssize(time_of_ordinal_) * (keeps_ordinals ? 1 : 8)),
                 kEndOfTime);
    if (ranks.total() + coming + 64 > times)
      throw Error("lru", "cannot hold 2^32 rows and lookups at once", "choose a smaller cache");
    if (keeps_ordinals) ordinals_.resize(times);
    for (IdOrdinal ordinal = 0; now_ > 1 && ordinal < std::ssize(time_of_ordinal_); ++ordinal) {
      Time& time = time_of_ordinal_[ordinal];
      time = time < oldest_ ? 0 : 1 + ranks.before(time);
      if (keeps_ordinals) ordinals_[time] = ordinal;
    }
    const std::int64_t cached = ranks.total();
    live_.assign(times / 64, 0);
    oldest_ = now_ = 1;
    mark_live(cached);
    now_ += cached;
  }

  /// The times from now on.
  void mark_live(std::int64_t count) {
    for (std::uint64_t time = now_; time < now_ + count; time = (time | 63) + 1) {
      const std::uint64_t bits = std::min(64 - time % 64, now_ + count - time);
      live_[time / 64] |= ~std::uint64_t{0} >> (64 - bits) << time % 64;
    }
  }

  HugeVector<Time> time_of_ordinal_;
  HugeVector<IdOrdinal> ordinals_;  ///< By time, if evictions are reported.
  /// A bit for each time, set if that is its row's last use. Only those from the oldest to now
  /// count.
  HugeVector<std::uint64_t> live_;
  std::uint64_t oldest_ = 1;
  std::uint64_t now_ = 1;  ///< The time of the batch's first lookup, until the batch is done.

  std::array<Doubt, kRun> doubts_{};
};

}  // namespace

extern constexpr PolicyKind kLru{.name = "lru",
                                 .make = make_policy<Lru>,
                                 .has_fast_path = PolicyKind::Counting::by_ordinals,
                                 .eviction = PolicyKind::Eviction::lru,
                                 .make_lookup_policy = make_rule<LruList>};

}  // namespace embsim
