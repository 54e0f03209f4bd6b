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
class Lru final : public CachePolicy {
 public:
  explicit Lru(const PolicyOptions& options) : CachePolicy(options.rows) {}

  void access(const Lookups& lookups, const History& /*history*/, Outcome& outcome) override {
    run(
        lookups, /*keeps_ordinals=*/true,
        [&](std::int32_t lookup) { outcome.add(lookup, Outcome::missed | Outcome::fetched); },
        [&](std::uint64_t time) { outcome.evicted.push_back(ordinals_[time]); });
  }

  CacheCounts count(const Lookups& lookups) override {
    CacheCounts counts{.lookups = std::ssize(lookups.ordinals)};
    const auto count_miss = [&](std::int32_t lookup) {
      counts.misses += 1;
      counts.distinct_misses += previous_[lookup] < now_ ? 1 : 0;
    };
    run(lookups, /*keeps_ordinals=*/false, count_miss, [](std::uint64_t /*time*/) {});
    const auto start = static_cast<Time>(now_ - counts.lookups);
    counts.distinct_lookups =
        std::ranges::count_if(previous_, [=](Time previous) { return previous < start; });
    return counts;
  }

 private:
  using Time = std::uint32_t;

  static constexpr std::int64_t kEndOfTime = std::numeric_limits<Time>::max();
  static constexpr std::int32_t kRun = 512;

  template <class Missed, class Evicted>
  void run(const Lookups& lookups, bool keeps_ordinals, const Missed& missed,
           const Evicted& evicted) {
    const auto count = static_cast<std::int32_t>(lookups.ordinals.size());
    time_of_ordinal_.resize(lookups.known_ordinals);
    if (now_ + count >= 64 * live_.size()) renumber(count, keeps_ordinals);
    enter(lookups.ordinals);
    for (std::int32_t first = 0, end = 0; first < count; first = end) {
      end = first + std::min(kRun, count - first);
      for (const std::int32_t i : settle_sure_hits(first, end)) {
        if (previous_[i] >= oldest_) {
          live_[previous_[i] / 64] ^= std::uint64_t{1} << previous_[i] % 64;
          continue;
        }
        missed(i);
        if (!take_free_row()) evicted(evict());
      }
    }
    now_ += count;
  }

  /// Gives each lookup its time, and notes its row's time before.
  void enter(View<const IdOrdinal> ordinals) {
    previous_.resize(ordinals.size());
    Time* previous = previous_.data();
    for_each_ordinal(ordinals, time_of_ordinal_,
                     [=, start = static_cast<Time>(now_)](std::int32_t i, Time& time) {
                       previous[i] = std::exchange(time, start + i);
                     });
    if (!ordinals_.empty()) std::ranges::copy(ordinals, ordinals_.begin() + now_);
    mark_live(ordinals.size());
  }

  /// Hits and misses mix at random, so this uses no branch. It returns the run's other lookups.
  std::span<const std::int32_t> settle_sure_hits(std::int32_t first, std::int32_t end) {
    const std::uint64_t safe = beyond_reach(now_ + first);
    const Time* previous = previous_.data();
    std::size_t hits = 0;
    std::size_t doubts = 0;
    for (std::int32_t i = first; i < end; ++i) {
      const std::size_t is_safe = previous[i] >= safe ? 1 : 0;
      sure_[hits] = previous[i];
      doubtful_[doubts] = i;
      hits += is_safe;
      doubts += 1 - is_safe;
    }
    std::uint64_t* live = live_.data();
    for (const Time time : std::span(sure_).first(hits))
      live[time / 64] ^= std::uint64_t{1} << time % 64;
    return std::span(doubtful_).first(doubts);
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

  /// Returns the row's time.
  std::uint64_t evict() {
    std::uint64_t later = live_[oldest_ / 64] >> oldest_ % 64;
    for (; later == 0; later = live_[oldest_ / 64]) oldest_ = (oldest_ | 63) + 1;
    oldest_ += std::countr_zero(later);
    return oldest_++;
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

  std::vector<Time> previous_;  ///< By lookup.
  std::array<Time, kRun> sure_{};
  std::array<std::int32_t, kRun> doubtful_{};
};

}  // namespace

extern constexpr PolicyKind kLru{.name = "lru",
                                 .make = make_policy<Lru>,
                                 .has_fast_path = PolicyKind::Counting::by_ordinals,
                                 .eviction = PolicyKind::Eviction::lru,
                                 .make_lookup_policy = make_rule<LruList>};

}  // namespace embsim
