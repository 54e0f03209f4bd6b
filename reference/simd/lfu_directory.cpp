#include <algorithm>
#include <array>

#include "core/id_numbering.h"
#include "core/portable/launcher.h"
#include "reference/simd/batch_misses.h"
#include "reference/simd/lfu_key.h"
#include "reference/simd/operators.h"
#include "reference/simd/set_places.h"
#include "reference/simd/stream.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reference/simd/lfu_directory.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "reference/simd/find_way-inl.h"

HWY_BEFORE_NAMESPACE();
namespace embsim::simd::HWY_NAMESPACE {
namespace {

/// How many ids ahead a set is requested from memory.
constexpr int kAhead = 16;

template <int kWays, class T>
HWY_INLINE void prefetch_set(const Buffer<T>& by_line, std::int64_t set) {
  for (std::size_t way = 0; way < kWays; way += 64 / sizeof(T)) {
    __builtin_prefetch(by_line.data() + set * kWays + way);
  }
}

/// Entries of count * kWays + way.
template <int kWays>
using Ways = std::array<std::int64_t, kWays>;

/// One stage of FBGEMM's network. Each vector meets its partner, shuffled so that lanes line up.
template <int kMask, int kWays>
HWY_INLINE void exchange(Ways<kWays>& ways) {
  const hn::CappedTag<std::int64_t, kWays> d;
  constexpr int kLanes = hn::MaxLanes(decltype(d){});
  const auto way_bits = hn::Set(d, kWays - 1);
  const auto shuffle = hn::IndicesFromVec(d, hn::Xor(hn::Iota(d, 0), hn::Set(d, kMask % kLanes)));
  const Ways<kWays> before = ways;
#pragma GCC unroll 8
  for (int i = 0; i < kWays; i += kLanes) {
    const auto mine = hn::LoadU(d, &before[i]);
    const auto theirs = hn::TableLookupLanes(hn::LoadU(d, &before[(i ^ kMask) & -kLanes]), shuffle);
    const auto is_lower = hn::Lt(hn::Iota(d, i), hn::Xor(hn::Iota(d, i), hn::Set(d, kMask)));
    const auto lower = hn::IfThenElse(is_lower, mine, theirs);
    const auto upper = hn::IfThenElse(is_lower, theirs, mine);
    hn::StoreU(hn::IfThenElse(hn::Gt(lower, hn::Or(upper, way_bits)), theirs, mine), d, &ways[i]);
  }
}

template <int kWays, int... kMasks>
void run_network(Ways<kWays>& ways) {
  (exchange<kMasks, kWays>(ways), ...);
}

/// How often each id has been used. Past some height, only the ids that occur take memory.
class IdCounts {
 public:
  explicit IdCounts(const CacheConfig& config)
      : sparse_(config.sparse || config.sentinel > std::int64_t{1} << 28),
        counts_(sparse_ ? 0 : config.sentinel) {}

  void prefetch(LinearId id) const {
    if (!sparse_) __builtin_prefetch(&counts_[id], 1);
  }

  std::int64_t& operator[](LinearId id) {
    if (!sparse_) return counts_[id];
    IdOrdinal key = 0;
    numbering_.number({&id, 1}, &key);
    counts_.resize(numbering_.size());
    return counts_[key];
  }

 private:
  bool sparse_;
  IdNumbering numbering_;
  HugeVector<std::int64_t> counts_;
};

/// A cached id's count lives in its line, so that neither a hit nor the choice of a victim reads
/// the array of all counts, which is far larger than the CPU's caches.
template <int kWays>
class LfuDirectory final : public CacheDirectory {
 public:
  LfuDirectory(Stream& stream, const CacheConfig& config)
      : CacheDirectory(stream.backend(), config), set_of_(config), count_of_id_(config) {
    make_room();
  }

 private:
  void make_room() {
    extend(backend(), tags_, set_of_.room() * kWays, 0xff);
    extend(backend(), count_of_line_, tags_.size(), 0);
    extend(backend(), uses_of_line_, tags_.size(), 0);
  }

  void admit(Stream& stream, ConstLinearIdView ids) {
    require_ids(stream, ids, config().sentinel);
    if (set_of_.add(ids)) make_room();
  }

  void do_prefetch(Stream& stream, const Pass& pass) override {
    const ConstLinearIdView ids = pass.ids;
    admit(stream, ids);
    const View<const CacheLine> hit_lines = probe(stream, ids);
    const LfuKey key(counters_.uvm.num_requested_indices);
    sort_misses(static_cast<SimdStream&>(stream), key);

    const View<const std::int64_t> keys = sort_.sorted_keys.view();
    for (std::int64_t first = 0, last = 0; first < keys.size(); first = last) {
      if (first + kAhead < keys.size()) {
        const std::int32_t later = key.set(keys[first + kAhead]);
        prefetch_set<kWays>(count_of_line_, later);
        prefetch_set<kWays>(uses_of_line_, later);
        prefetch_set<kWays>(tags_, later);
      }
      const std::int32_t set = key.set(keys[first]);
      while (last < keys.size() && key.set(keys[last]) == set) ++last;
      insert(set * kWays, sort_.sorted_positions.view().subview(first, last - first),
             pass.insertions);
    }
    for (const CacheLine line : hit_lines) uses_of_line_.data()[line] = 0;
    if (!pass.locations.empty()) do_locate(stream, ids, pass.locations);
  }

  void do_locate(Stream& stream, ConstLinearIdView ids, View<CacheLine> locations) override {
    admit(stream, ids);
    for (std::int64_t i = 0; i < ids.size(); ++i) {
      if (i + kAhead < ids.size()) prefetch_set<kWays>(tags_, set_of_(ids[i + kAhead]));
      locations[i] = std::max(find(ids[i]), kNotCached);
    }
  }

  CacheCounters do_counters(Stream& /*stream*/) const override { return counters_; }

  /// The id's line, or a negative number.
  HWY_INLINE CacheLine find(LinearId id) const {
    const CacheLine first_line = set_of_(id) * kWays;
    return first_line +
           find_way_among<kWays>(tags_.data() + first_line, static_cast<std::uint64_t>(id));
  }

  /// Counts the hits and lists the misses. Returns the lines that were hit.
  View<const CacheLine> probe(Stream& stream, ConstLinearIdView ids) {
    LinearId* absent = misses_.room_for(ids.size());
    CacheLine* hit_lines = hit_lines_.resize(ids.size()).data();
    std::int32_t* uses = uses_of_line_.data();
    std::int64_t distinct_hits = 0;
    for (std::int64_t i = 0; i < ids.size(); ++i) {
      if (i + kAhead < ids.size()) {
        const std::int32_t later = set_of_(ids[i + kAhead]);
        prefetch_set<kWays>(tags_, later);
        prefetch_set<kWays>(uses_of_line_, later);
      }
      if (const CacheLine line = find(ids[i]); line < 0) {
        *absent++ = ids[i];
      } else {
        hit_lines[distinct_hits] = line;
        distinct_hits += uses[line]++ == 0 ? 1 : 0;
      }
    }
    misses_.count(stream, absent, config().sentinel, distinct_hits, counters_);
    const View<const CacheLine> hits(hit_lines, distinct_hits);
    for (const CacheLine line : hits) count_of_line_.data()[line] += uses[line];
    return hits;
  }

  /// Counts the misses, and orders them by set, falling count and rising id.
  void sort_misses(SimdStream& stream, LfuKey key) {
    const std::int64_t n = misses_.size();
    const View<std::int64_t> counts = count_of_miss_.resize(n);
    const Keyed<> unsorted = sort_.unsorted(n);
    for (std::int32_t m = 0; m < n; ++m) {
      if (m + kAhead < n) count_of_id_.prefetch(misses_.id(m + kAhead));
      const LinearId id = misses_.id(m);
      counts[m] = count_of_id_[id] += misses_.uses(m);
      unsorted.set(m, key(set_of_(id), counts[m]));
    }
    sort_.sorted(stream, key.bits(config().sets));
  }

  /// Pairs one set's misses with its rarest lines. An empty line counts 0, below any id.
  void insert(CacheLine first_line, View<const std::int32_t> misses, View<Insertion> insertions) {
    const std::int64_t* count_of_miss = count_of_miss_.data();
    std::int64_t* counts = count_of_line_.data() + first_line;
    std::uint64_t* tags = tags_.data() + first_line;
    std::int64_t taken = 0;
    // In a warm cache most sets admit nothing, and need no sorting.
    if (*std::min_element(counts, counts + kWays) <= count_of_miss[misses[0]]) {
      Ways<kWays> ways;
      for (int way = 0; way < kWays; ++way) ways[way] = counts[way] * kWays + way;
      run_network<kWays, 1, 3, 1, 7, 2, 1, 15, 4, 2, 1, 31, 8, 4, 2, 1>(ways);
      if constexpr (kWays == 64) run_network<kWays, 63, 16, 8, 4, 2, 1>(ways);
      for (; taken < std::min<std::int64_t>(misses.size(), kWays); ++taken) {
        const std::int32_t miss = misses[taken];
        const std::int64_t way = ways[taken] % kWays;
        if (counts[way] > count_of_miss[miss]) break;
        if (counts[way] > 0) count_of_id_[static_cast<LinearId>(tags[way])] = counts[way];
        counters_.uvm.num_conflict_misses += uses_of_line_.data()[first_line + way];
        tags[way] = misses_.id(miss);
        counts[way] = count_of_miss[miss];
        if (insertions.empty()) continue;
        insertions[miss] = {misses_.id(miss), first_line + static_cast<CacheLine>(way)};
      }
    }
    counters_.uvm.num_conflict_unique_misses += misses.size() - taken;
    for (; taken < misses.size(); ++taken) {
      counters_.uvm.num_conflict_misses += misses_.uses(misses[taken]);
    }
  }

  SetPlaces set_of_;
  CacheCounters counters_;
  IdCounts count_of_id_;  ///< Out of date while the id is cached.
  Buffer<std::uint64_t> tags_{backend()};
  Buffer<std::int64_t> count_of_line_{backend()};
  Buffer<std::int32_t> uses_of_line_{backend()};  ///< By this batch; 0 between steps.

  // Scratch for one step.
  BatchMisses misses_{backend()};
  Buffer<CacheLine> hit_lines_{backend()};
  Buffer<std::int64_t> count_of_miss_{backend()};
  PairSort<> sort_{backend()};
};

}  // namespace

std::unique_ptr<CacheDirectory> make_lfu(Stream& stream, const CacheConfig& config) {
  if (config.wide_sets) return std::make_unique<LfuDirectory<64>>(stream, config);
  return std::make_unique<LfuDirectory<32>>(stream, config);
}

}  // namespace embsim::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace embsim::simd {

HWY_EXPORT(make_lfu);

std::unique_ptr<CacheDirectory> make_lfu_directory(Stream& stream, const CacheConfig& config) {
  return HWY_DYNAMIC_DISPATCH(make_lfu)(stream, config);
}

}  // namespace embsim::simd
#endif
