#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <array>
#include <bit>
#include <limits>

#include "core/element_math.h"
#include "core/preconditions.h"
#include "reference/simd/operators.h"
#include "reference/simd/victim_order.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reference/simd/lru_directory.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace embsim::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// How many ids ahead a set is requested from memory.
constexpr int kAhead = 16;

/// The way of `set` that holds `id`, or `kCacheWays`.
template <class Tag>
HWY_INLINE int find_way(const Tag* set, Tag id) {
  const hn::CappedTag<Tag, kCacheWays> d;
  const auto wanted = hn::Set(d, id);
  std::uint64_t matches = std::uint64_t{1} << kCacheWays;
#pragma GCC unroll 8
  for (std::size_t way = 0; way < kCacheWays; way += hn::MaxLanes(d)) {
    std::uint64_t bits = 0;
    hn::StoreMaskBits(d, hn::Eq(hn::Load(d, set + way), wanted),
                      reinterpret_cast<std::uint8_t*>(&bits));
    matches |= bits << way;
  }
  return std::countr_zero(matches);
}

/// A step never sorts the whole batch: it probes every id, then sorts only the misses. Hits and
/// misses interleave at random, so the loops choose by arithmetic, not by branching.
///
/// `Tag` is 32 bits wide whenever the ids allow, which halves the memory that a probe reads.
template <class Tag>
class LruDirectory final : public CacheDirectory {
 public:
  LruDirectory(Stream& stream, const CacheGeometry& geometry)
      : CacheDirectory(stream.backend(), geometry),
        set_of_(geometry.sets),
        tags_(stream.backend(), geometry.sets * kCacheWays),
        stamps_(stream.backend(), geometry.sets * kCacheWays + 1),
        slot_of_set_(stream.backend(), geometry.sets),
        sets_(stream.backend()),
        misses_(stream.backend()),
        occurrences_(stream.backend()),
        slots_(stream.backend()),
        touched_sets_(stream.backend()),
        taken_(stream.backend()),
        orders_(stream.backend()) {
    stream.fill(tags_.view(), 0xff);
    stream.fill(stamps_.view(), 0);
    stream.fill(slot_of_set_.view(), 0xff);
  }

 private:
  void do_prefetch(Stream& /*stream*/, View<const LinearId> ids,
                   View<CacheLine> locations) override {
    hash(ids);
    if (clock_ == std::numeric_limits<Stamp>::max()) rewind_clock();
    ++clock_;

    const std::int64_t misses = stamp_hits(ids, locations);
    if (misses > 0) {
      const std::int64_t distinct = deduplicate(misses);
      const std::int64_t touched = list_touched_sets(distinct);
      const std::int64_t groups = ceil_div<std::int64_t>(touched, kSetsPerGroup);
      simd::order_victims(stamps_.data(), touched_sets_.data(), groups,
                          orders_.resize(groups).data());
      insert(distinct, touched);
      locate_misses(ids, locations);
    }
  }

  CacheCounters do_counters(Stream& /*stream*/) const override { return counters_; }

  /// Checks the ids and finds their sets.
  void hash(View<const LinearId> ids) {
    const LinearId sentinel = geometry().sentinel;
    const SetHash set_of = set_of_;
    std::int32_t* sets = sets_.resize(ids.size() + kAhead).data();
    for (std::int64_t i = 0; i < ids.size(); ++i) {
      if (!in_range(ids[i], sentinel + 1)) throw id_outside_space(i, ids[i], sentinel);
      sets[i] = set_of(ids[i]);
    }
    std::fill_n(sets + ids.size(), kAhead, 0);
  }

  HWY_INLINE static void prefetch_set(const Tag* tags, std::int64_t set) {
    for (std::size_t way = 0; way < kCacheWays; way += 64 / sizeof(Tag)) {
      __builtin_prefetch(tags + set * kCacheWays + way);
    }
  }

  /// Lists the real ids that are absent in `misses_`, repeats included, and returns how many.
  std::int64_t stamp_hits(View<const LinearId> ids, View<CacheLine> locations) {
    const auto sentinel = static_cast<Tag>(geometry().sentinel);
    const Tag* tags = tags_.data();
    Stamp* stamps = stamps_.data();
    const std::int32_t* sets = sets_.data();
    Tag* misses = misses_.resize(ids.size()).data();
    const Stamp now = clock_;
    const std::int64_t spare_line = tags_.size();  // Takes the stamps of misses.
    stamps[spare_line] = now;

    std::int64_t missed = 0;
    std::int64_t sentinels = 0;
    std::int64_t distinct_hits = 0;
    for (std::int64_t i = 0; i < ids.size(); ++i) {
      prefetch_set(tags, sets[i + kAhead]);
      __builtin_prefetch(stamps + std::int64_t{sets[i + kAhead]} * kCacheWays, 1);
      const auto id = static_cast<Tag>(ids[i]);
      if (id == sentinel) {
        ++sentinels;
        if (!locations.empty()) locations[i] = kNotCached;
        continue;
      }
      const std::int64_t first_line = std::int64_t{sets[i]} * kCacheWays;
      const int way = find_way(tags + first_line, id);
      const std::int64_t miss = way / kCacheWays;
      const std::int64_t line = first_line + way + (-miss & (spare_line - first_line - way));
      distinct_hits += stamps[line] != now ? 1 : 0;
      stamps[line] = now;
      misses[missed] = id;
      missed += miss;
      if (!locations.empty()) locations[i] = static_cast<CacheLine>(line | -miss);
    }

    counters_.uvm.num_calls += 1;
    counters_.uvm.num_requested_indices += ids.size();
    counters_.uvm.num_unique_indices += distinct_hits + (sentinels > 0 ? 1 : 0);
    counters_.lookups += ids.size() - sentinels;
    counters_.misses += missed;
    counters_.distinct_lookups += distinct_hits;
    return missed;
  }

  /// Leaves the distinct misses ascending, and in `occurrences_` a running total of their counts.
  std::int64_t deduplicate(std::int64_t count) {
    Tag* misses = misses_.data();
    sort_(misses, count, hwy::SortAscending());
    std::int32_t* occurrences = occurrences_.resize(count + 1).data();
    occurrences[0] = 0;
    std::int64_t distinct = 0;
    Tag previous = kEmpty;
    for (std::int64_t i = 0; i < count; ++i) {
      const Tag id = misses[i];
      distinct += id != previous ? 1 : 0;
      misses[distinct - 1] = previous = id;
      occurrences[distinct] = static_cast<std::int32_t>(i + 1);
    }
    counters_.uvm.num_unique_indices += distinct;
    counters_.uvm.num_unique_misses += distinct;
    counters_.distinct_lookups += distinct;
    return distinct;
  }

  /// Gives each set with a miss a slot in `touched_sets_`, and notes each miss's slot.
  std::int64_t list_touched_sets(std::int64_t distinct) {
    const SetHash set_of = set_of_;
    const Tag* misses = misses_.data();
    std::int32_t* slot_of_set = slot_of_set_.data();
    std::int32_t* slots = slots_.resize(distinct + kAhead).data();
    std::int32_t* touched_sets = touched_sets_.resize(distinct + kSetsPerGroup).data();
    for (std::int64_t m = 0; m < distinct; ++m) slots[m] = set_of(misses[m]);

    std::int32_t touched = 0;
    for (std::int64_t m = 0; m < distinct; ++m) {
      const std::int32_t set = slots[m];
      const std::int32_t slot = slot_of_set[set];
      const std::int32_t is_new = slot >> 31;  // All ones or all zeros.
      slots[m] = slot_of_set[set] = slot + (is_new & (touched + 1));
      touched_sets[touched] = set;
      touched -= is_new;
    }
    std::fill_n(slots + distinct, kAhead, 0);
    std::fill_n(touched_sets + touched, kSetsPerGroup, 0);
    for (std::int32_t slot = 0; slot < touched; ++slot) slot_of_set[touched_sets[slot]] = -1;
    return touched;
  }

  /// A set's k-th smallest miss takes its k-th oldest line, unless this batch uses that line.
  void insert(std::int64_t distinct, std::int64_t touched) {
    Tag* tags = tags_.data();
    Stamp* stamps = stamps_.data();
    const Tag* misses = misses_.data();
    const std::int32_t* slots = slots_.data();
    const std::int32_t* touched_sets = touched_sets_.data();
    const VictimOrder* orders = orders_.data();
    const Stamp now = clock_;
    std::int32_t* taken = taken_.resize(touched).data();
    std::fill_n(taken, touched, 0);

    for (std::int64_t m = 0; m < distinct; ++m) {
      const auto slot = static_cast<std::uint32_t>(slots[m]);
      // Past the last rank, the newest line stands in: by then it is stamped now.
      const int rank = std::min(taken[slot]++, kCacheWays - 1);
      const std::int64_t line = std::int64_t{touched_sets[slot]} * kCacheWays +
                                orders[slot / kSetsPerGroup].way[rank][slot % kSetsPerGroup];
      if (stamps[line] != now) {
        tags[line] = misses[m];
        stamps[line] = now;
      } else {
        counters_.uvm.num_conflict_unique_misses += 1;
        counters_.uvm.num_conflict_misses += occurrences_.data()[m + 1] - occurrences_.data()[m];
      }
    }
  }

  void locate_misses(View<const LinearId> ids, View<CacheLine> locations) const {
    for (std::int64_t i = 0; i < locations.size(); ++i) {
      if (locations[i] != kNotCached) continue;
      const CacheLine first_line = sets_.data()[i] * kCacheWays;
      const int way = find_way(tags_.data() + first_line, static_cast<Tag>(ids[i]));
      if (way < kCacheWays) locations[i] = first_line + way;
    }
  }

  /// Only the order of stamps within a set matters, so each is replaced by the number of older
  /// ones beside it, which frees the rest of the range.
  void rewind_clock() {
    for (std::int64_t first_line = 0; first_line < tags_.size(); first_line += kCacheWays) {
      Stamp* stamps = stamps_.data() + first_line;
      std::array<Stamp, kCacheWays> older{};
      for (int other = 0; other < kCacheWays; ++other) {
        for (int way = 0; way < kCacheWays; ++way) older[way] += stamps[other] < stamps[way];
      }
      std::copy(older.begin(), older.end(), stamps);
    }
    clock_ = kCacheWays;
  }

  static constexpr Tag kEmpty = std::numeric_limits<Tag>::max();

  SetHash set_of_;
  Stamp clock_ = 1;
  CacheCounters counters_;
  Buffer<Tag> tags_;
  Buffer<Stamp> stamps_;

  // Scratch for one step.
  hwy::Sorter sort_;
  Buffer<std::int32_t> slot_of_set_;   ///< By set; -1 between steps.
  Buffer<std::int32_t> sets_;          ///< By position in the batch.
  Buffer<Tag> misses_;                 ///< By miss.
  Buffer<std::int32_t> occurrences_;   ///< By miss.
  Buffer<std::int32_t> slots_;         ///< By miss.
  Buffer<std::int32_t> touched_sets_;  ///< By slot.
  Buffer<std::int32_t> taken_;         ///< By slot: the lines handed out so far.
  Buffer<VictimOrder> orders_;         ///< By group of slots.
};

}  // namespace

std::unique_ptr<CacheDirectory> make_directory(Stream& stream, const CacheGeometry& geometry) {
  if (geometry.sentinel < std::numeric_limits<std::uint32_t>::max()) {
    return std::make_unique<LruDirectory<std::uint32_t>>(stream, geometry);
  }
  return std::make_unique<LruDirectory<std::uint64_t>>(stream, geometry);
}

}  // namespace embsim::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace embsim::simd {

HWY_EXPORT(make_directory);

std::unique_ptr<CacheDirectory> make_lru_directory(Stream& stream, const CacheGeometry& geometry) {
  return HWY_DYNAMIC_DISPATCH(make_directory)(stream, geometry);
}

}  // namespace embsim::simd
#endif
