#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <array>
#include <bit>
#include <limits>

#include "core/ops/preconditions.h"
#include "core/portable/element_math.h"
#include "reference/simd/operators.h"
#include "reference/simd/set_places.h"
#include "reference/simd/victim_order.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reference/simd/lru_directory.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "reference/simd/find_way-inl.h"
#include "reference/simd/set_hash-inl.h"

HWY_BEFORE_NAMESPACE();
namespace embsim::simd::HWY_NAMESPACE {
namespace {

/// Ids are probed a block at a time, in short passes over scratch that stays in the L1 cache.
constexpr std::int64_t kBlock = 1024;
/// How many ids ahead a set is requested from memory.
constexpr int kAhead = 24;

/// Calls `visit(i)` for each of the lines that is `kNotCached`.
template <class Visit>
HWY_INLINE void for_each_absent(View<const CacheLine> lines, const Visit& visit) {
  const hn::CappedTag<CacheLine, 16> d;
  constexpr std::int64_t kLanes = hn::MaxLanes(d);
  std::int64_t first = 0;
  for (; first + 64 <= lines.size(); first += 64) {
    std::uint64_t absent = 0;
#pragma GCC unroll 8
    for (std::int64_t i = 0; i < 64; i += kLanes)
      absent |= bits_of(d, hn::Eq(hn::LoadU(d, &lines[first + i]), hn::Set(d, kNotCached))) << i;
    for (; absent != 0; absent &= absent - 1) visit(first + std::countr_zero(absent));
  }
  for (; first < lines.size(); ++first) {
    if (lines[first] == kNotCached) visit(first);
  }
}

/// A step never sorts the whole batch: it probes every id, then sorts only the misses. Hits and
/// misses interleave at random, so the loops choose by arithmetic, not by branching.
///
/// `Tag` is 32 bits wide whenever the ids allow, which halves the memory that a probe reads.
template <class Tag, int kWays>
class LruDirectory final : public CacheDirectory {
 public:
  LruDirectory(Stream& stream, const CacheConfig& config)
      : CacheDirectory(stream.backend(), config), set_of_(config) {
    make_room();
  }

 private:
  void make_room() {
    extend(backend(), tags_, set_of_.room() * kWays, 0xff);
    extend(backend(), stamp_memory_, kWays + tags_.size(), 0);
    extend(backend(), slot_of_set_, set_of_.room(), 0xff);
    stamps_ = stamp_memory_.view().subview(kWays, tags_.size());
  }

  /// Writes the first line of each id's set.
  void find_first_lines(View<const Tag> ids, CacheLine* lines) {
    if (!config().sparse) return find_sets<kWays>(ids, config().sets, lines);
    if (set_of_.add(ids)) make_room();
    std::ranges::transform(set_of_.added(), lines, [](IdOrdinal place) { return place * kWays; });
  }

  void do_prefetch(Stream& /*stream*/, const Pass& pass) override {
    const bool later_pass = pass.now == latest_;
    latest_ = pass.now;
    if (pass.now - epoch_ >= std::numeric_limits<Stamp>::max()) rewind_clock(pass.released);
    const auto now = static_cast<Stamp>(pass.now - epoch_);

    const std::int64_t misses =
        later_pass ? probe_again(pass, now) : probe(pass.ids, pass.locations, now);
    if (misses > 0) {
      const std::int64_t distinct = deduplicate(misses);
      const std::int64_t touched = list_touched_sets(distinct);
      const auto groups = ceil_div<std::int64_t>(touched, kSetsPerGroup);
      simd::order_victims(stamps_.data(), touched_sets_.data(), groups,
                          orders_.resize(groups).data());
      choose_victims(distinct, touched);
      insert(distinct, now, static_cast<Stamp>(pass.released - epoch_), pass.insertions);
      locate_misses(pass.ids, pass.locations);
    }
  }

  void do_locate(Stream& /*stream*/, ConstLinearIdView ids, View<CacheLine> locations) override {
    for (std::int64_t first = 0; first < ids.size(); first += kBlock) {
      const View<const Tag> block = find_block(ids, first);
      std::copy_n(block_lines_.begin(), block.size(), &locations[first]);
    }
  }

  CacheCounters do_counters(Stream& /*stream*/) const override { return counters_; }

  /// Checks `count` ids from `first` on, and copies them to `block_ids_`.
  View<const Tag> load_block(ConstLinearIdView ids, std::int64_t first, std::int64_t count) {
    const std::uint64_t sentinel = config().sentinel;
    std::uint64_t signs = 0;
    for (std::int64_t i = 0; i < count; ++i) {
      const std::uint64_t id = ids[first + i];
      signs |= id | (sentinel - id);
      block_ids_[i] = static_cast<Tag>(id);
    }
    if (signs >> 63 != 0) {
      while (static_cast<std::uint64_t>(ids[first]) <= sentinel) ++first;
      throw id_outside_space(first, ids[first], config().sentinel);
    }
    return {block_ids_.data(), count};
  }

  /// Writes each id's line, or `kNotCached`, to `block_lines_`.
  void find_lines(View<const Tag> ids) {
    find_first_lines(ids, block_lines_.data());
    const Tag* tags = tags_.data();
    CacheLine* HWY_RESTRICT lines = block_lines_.data();
    Matches<kWays>* HWY_RESTRICT matches = block_matches_.data();
    std::fill_n(lines + ids.size(), kAhead, 0);
    for (std::int64_t i = 0; i < ids.size(); ++i) {
      const std::int64_t later = lines[i + kAhead];
      for (std::size_t way = 0; way < kWays; way += 64 / sizeof(Tag)) {
        __builtin_prefetch(tags + later + way);
      }
      matches[i].compare(tags + lines[i], ids[i]);
    }
    for (std::int64_t i = 0; i < ids.size(); ++i) {
      const int way = matches[i].way();
      lines[i] = (lines[i] + way) | way >> 31;  // All ones is `kNotCached`.
    }
  }

  /// Returns the block of ids from `first` on, with their lines in `block_lines_`.
  View<const Tag> find_block(ConstLinearIdView ids, std::int64_t first) {
    const View<const Tag> block = load_block(ids, first, std::min(kBlock, ids.size() - first));
    find_lines(block);
    return block;
  }

  /// Stamps the lines, and returns how many of them were older.
  std::int64_t stamp(View<const CacheLine> lines, Stamp now) {
    Stamp* stamps = stamps_.data();
    stamps[kNotCached] = now;
    std::int64_t older = 0;
#pragma GCC unroll 4
    for (const std::int64_t line : lines) {
      older += static_cast<std::uint16_t>(stamps[line]) < static_cast<std::uint16_t>(now) ? 1 : 0;
      stamps[line] = now;
    }
    return older;
  }

  /// Lists the real ids that are absent in `misses_`, repeats included, and returns how many.
  std::int64_t probe(ConstLinearIdView ids, View<CacheLine> locations, Stamp now) {
    const auto sentinel = static_cast<Tag>(config().sentinel);
    Tag* const misses = misses_.resize(ids.size()).data();
    std::int64_t missed = 0;
    std::int64_t absent = 0;
    std::int64_t distinct_hits = 0;
    for (std::int64_t first = 0; first < ids.size(); first += kBlock) {
      const View<const Tag> block = find_block(ids, first);
      const View<const CacheLine> lines(block_lines_.data(), block.size());
      distinct_hits += stamp(lines, now);
      for_each_absent(lines, [&](std::int64_t i) {
        const Tag id = misses[missed] = block[i];
        missed += id != sentinel ? 1 : 0;
        ++absent;
      });
      if (!locations.empty()) std::ranges::copy(lines, &locations[first]);
    }
    const std::int64_t sentinels = absent - missed;

    counters_.uvm.num_calls += 1;
    counters_.uvm.num_requested_indices += ids.size();
    counters_.uvm.num_unique_indices += distinct_hits + (sentinels > 0 ? 1 : 0);
    counters_.lookups += ids.size() - sentinels;
    counters_.misses += missed;
    counters_.distinct_lookups += distinct_hits;
    return missed;
  }

  /// A later pass counts a line again although it is stamped now, so for a moment it stamps newer.
  std::int64_t probe_again(const Pass& pass, Stamp now) {
    const View<CacheLine> lines =
        pass.locations.empty() ? places_.resize(pass.ids.size()) : pass.locations;
    const std::int64_t misses = probe(pass.ids, lines, static_cast<Stamp>(now + 1));
    for (const CacheLine line : lines) stamps_.data()[line] = now;
    return misses;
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
    const Tag* misses = misses_.data();
    std::int32_t* slot_of_set = slot_of_set_.data();
    std::int32_t* slots = places_.resize(distinct).data();
    std::int32_t* touched_sets = touched_sets_.resize(distinct + kSetsPerGroup).data();
    find_first_lines({misses, distinct}, slots);  // The probe has made room for these.

    std::int32_t touched = 0;
    for (std::int64_t m = 0; m < distinct; ++m) {
      const std::int32_t set = static_cast<std::uint32_t>(slots[m]) / kWays;
      const std::int32_t slot = slot_of_set[set];
      const std::int32_t is_new = slot >> 31;  // All ones or all zeros.
      slots[m] = slot_of_set[set] = slot + (is_new & (touched + 1));
      touched_sets[touched] = set;
      touched -= is_new;
    }
    std::fill_n(touched_sets + touched, kSetsPerGroup, 0);
    for (std::int32_t slot = 0; slot < touched; ++slot) slot_of_set[touched_sets[slot]] = -1;
    return touched;
  }

  /// Turns each miss's slot into a line: a set's k-th smallest miss gets its k-th oldest.
  void choose_victims(std::int64_t distinct, std::int64_t touched) {
    const std::int32_t* touched_sets = touched_sets_.data();
    const VictimOrder<kWays>* orders = orders_.data();
    std::int32_t* places = places_.data();
    std::int32_t* taken = taken_.resize(touched).data();
    std::fill_n(taken, touched, 0);

    for (std::int64_t m = 0; m < distinct; ++m) {
      const auto slot = static_cast<std::uint32_t>(places[m]);
      // Past the last rank, the newest line stands in: by then it is locked or stamped now.
      const int rank = std::min(taken[slot]++, kWays - 1);
      places[m] =
          touched_sets[slot] * kWays + orders[slot / kSetsPerGroup].way[rank][slot % kSetsPerGroup];
    }
  }

  /// Each miss takes its line, unless a batch that is not yet released uses that line.
  void insert(std::int64_t distinct, Stamp now, Stamp released, View<Insertion> insertions) {
    Tag* tags = tags_.data();
    Stamp* stamps = stamps_.data();
    const Tag* misses = misses_.data();
    const CacheLine* lines = places_.data();
    for (std::int64_t m = 0; m < distinct; ++m) {
      if (m + kAhead < distinct) {
        __builtin_prefetch(stamps + lines[m + kAhead], 1);
        __builtin_prefetch(tags + lines[m + kAhead], 1);
      }
      const CacheLine line = lines[m];
      if (stamps[line] <= released) {
        tags[line] = misses[m];
        stamps[line] = now;
        if (!insertions.empty()) insertions[m] = {static_cast<LinearId>(misses[m]), line};
      } else {
        counters_.uvm.num_conflict_unique_misses += 1;
        counters_.uvm.num_conflict_misses += occurrences_.data()[m + 1] - occurrences_.data()[m];
      }
    }
  }

  /// Probes once more for the ids that were absent.
  void locate_misses(ConstLinearIdView ids, View<CacheLine> locations) {
    for (std::int64_t first = 0; first < locations.size(); first += kBlock) {
      const View<CacheLine> block = locations.subview(first, std::min(kBlock, ids.size() - first));
      std::array<std::int64_t, kBlock> positions;
      std::int64_t absent = 0;
      for_each_absent(block, [&](std::int64_t i) {
        block_ids_[absent] = static_cast<Tag>(ids[first + i]);
        positions[absent++] = i;
      });
      find_lines({block_ids_.data(), absent});
      for (std::int64_t a = 0; a < absent; ++a) block[positions[a]] = block_lines_[a];
    }
  }

  /// Among released lines only the order within a set matters, so each of their stamps is replaced
  /// by the number of older ones beside it, which frees the rest of the range.
  void rewind_clock(std::int64_t released) {
    const std::int64_t shift = released - kWays - epoch_;
    for (std::int64_t first_line = 0; first_line < tags_.size(); first_line += kWays) {
      Stamp* stamps = stamps_.data() + first_line;
      std::array<Stamp, kWays> older{};
      for (int other = 0; other < kWays; ++other) {
        for (int way = 0; way < kWays; ++way) older[way] += stamps[other] < stamps[way];
      }
      for (int way = 0; way < kWays; ++way) {
        const bool locked = stamps[way] > released - epoch_;
        stamps[way] = locked ? static_cast<Stamp>(stamps[way] - shift) : older[way];
      }
    }
    epoch_ += shift;
  }

  static constexpr Tag kEmpty = std::numeric_limits<Tag>::max();

  std::int64_t epoch_ = 0;   ///< The batch that a stamp of 0 stands for.
  std::int64_t latest_ = 0;  ///< The batch of the last pass.
  CacheCounters counters_;
  SetPlaces set_of_;
  Buffer<Tag> tags_{backend()};
  Buffer<Stamp> stamp_memory_{backend()};
  View<Stamp> stamps_;  ///< The element before them takes the stamps of misses.

  // Scratch for one step.
  hwy::Sorter sort_;
  std::array<Tag, kBlock> block_ids_{};
  std::array<CacheLine, kBlock + kAhead> block_lines_{};
  std::array<Matches<kWays>, kBlock> block_matches_{};
  Buffer<std::int32_t> slot_of_set_{backend()};  ///< By set; -1 between steps.
  Buffer<Tag> misses_{backend()};                ///< By miss.
  Buffer<std::int32_t> occurrences_{backend()};  ///< By miss.
  Buffer<std::int32_t> places_{
      backend()};  ///< By miss: its first line, then its slot, then its victim.
  Buffer<std::int32_t> touched_sets_{backend()};  ///< By slot.
  Buffer<std::int32_t> taken_{backend()};         ///< By slot: the lines handed out so far.
  Buffer<VictimOrder<kWays>> orders_{backend()};  ///< By group of slots.
};

}  // namespace

std::unique_ptr<CacheDirectory> make_directory(Stream& stream, const CacheConfig& config) {
  if (config.wide_sets) return std::make_unique<LruDirectory<std::uint64_t, 64>>(stream, config);
  if (config.sentinel < std::numeric_limits<std::uint32_t>::max()) {
    return std::make_unique<LruDirectory<std::uint32_t, 32>>(stream, config);
  }
  return std::make_unique<LruDirectory<std::uint64_t, 32>>(stream, config);
}

}  // namespace embsim::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace embsim::simd {

HWY_EXPORT(make_directory);

std::unique_ptr<CacheDirectory> make_lru_directory(Stream& stream, const CacheConfig& config) {
  return HWY_DYNAMIC_DISPATCH(make_directory)(stream, config);
}

}  // namespace embsim::simd
#endif
