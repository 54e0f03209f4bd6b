#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <set>
#include <unordered_map>

#include "core/preconditions.h"
#include "reference/plain/operators.h"

namespace embsim::plain {
namespace {

struct Line {
  LinearId tag = -1;
  std::int64_t stamp = 0;
};
using Set = std::array<Line, kCacheWays>;

/// The ways from oldest to newest. FBGEMM sorts them with this bitonic network, which is not
/// stable, and the order that it gives to equal stamps decides which rows stay.
std::array<int, kCacheWays> victim_order(const Set& set) {
  std::array<int, kCacheWays> ways{};
  std::iota(ways.begin(), ways.end(), 0);
  for (const int mask : {1, 3, 1, 7, 2, 1, 15, 4, 2, 1, 31, 8, 4, 2, 1}) {
    for (int i = 0; i < kCacheWays; ++i) {
      const int j = i ^ mask;
      if (i < j && set[ways[i]].stamp > set[ways[j]].stamp) std::swap(ways[i], ways[j]);
    }
  }
  return ways;
}

class LruDirectory final : public CacheDirectory {
 public:
  using CacheDirectory::CacheDirectory;

 private:
  void do_prefetch(Stream& /*stream*/, View<const LinearId> ids,
                   View<CacheLine> locations) override {
    const LinearId sentinel = geometry().sentinel;
    for (std::int64_t i = 0; i < ids.size(); ++i) {
      if (ids[i] < 0 || ids[i] > sentinel) throw id_outside_space(i, ids[i], sentinel);
    }
    ++clock_;
    counters_.uvm.num_calls += 1;
    counters_.uvm.num_requested_indices += ids.size();
    counters_.lookups += ids.size() - std::count(ids.begin(), ids.end(), sentinel);
    counters_.misses += count_absent(ids);

    populate({ids.begin(), ids.end()});

    counters_.uvm.num_conflict_misses += count_absent(ids);
    for (std::int64_t i = 0; i < locations.size(); ++i) locations[i] = find(ids[i]);
  }

  CacheCounters do_counters(Stream& /*stream*/) const override { return counters_; }

  void populate(std::set<LinearId> distinct) {
    counters_.uvm.num_unique_indices += std::ssize(distinct);
    distinct.erase(geometry().sentinel);
    counters_.distinct_lookups += std::ssize(distinct);

    // Every hit is stamped before any insertion, so that none is evicted.
    std::map<std::int64_t, std::vector<LinearId>> misses_of_set;
    for (const LinearId id : distinct) {
      if (const CacheLine line = find(id); line != kNotCached) {
        sets_[line / kCacheWays][line % kCacheWays].stamp = clock_;
      } else {
        misses_of_set[set_of(id)].push_back(id);
      }
    }
    for (const auto& [set, misses] : misses_of_set) {
      counters_.uvm.num_unique_misses += std::ssize(misses);
      counters_.uvm.num_conflict_unique_misses += std::ssize(misses) - insert(sets_[set], misses);
    }
  }

  /// Returns how many of the misses, which ascend, found a line.
  int insert(Set& set, const std::vector<LinearId>& misses) const {
    int inserted = 0;
    for (const int way : victim_order(set)) {
      if (inserted == std::ssize(misses) || set[way].stamp == clock_) break;
      set[way] = {misses[inserted++], clock_};
    }
    return inserted;
  }

  std::int64_t count_absent(View<const LinearId> ids) const {
    return std::count_if(ids.begin(), ids.end(), [&](LinearId id) {
      return id != geometry().sentinel && find(id) == kNotCached;
    });
  }

  CacheLine find(LinearId id) const {
    const auto set = sets_.find(set_of(id));
    for (int way = 0; set != sets_.end() && way < kCacheWays; ++way) {
      if (set->second[way].tag == id) return static_cast<CacheLine>(set->first * kCacheWays + way);
    }
    return kNotCached;
  }

  std::int64_t set_of(LinearId id) const {
    auto hash = static_cast<std::uint64_t>(id);
    hash ^= hash >> 33;
    hash *= 0xff51afd7ed558ccd;
    hash ^= hash >> 33;
    hash *= 0xc4ceb9fe1a85ec53;
    hash ^= hash >> 33;
    return static_cast<std::int64_t>(hash % geometry().sets);
  }

  std::unordered_map<std::int64_t, Set> sets_;
  std::int64_t clock_ = 1;
  CacheCounters counters_;
};

}  // namespace

std::unique_ptr<CacheDirectory> make_lru_directory(Stream& stream, const CacheGeometry& geometry) {
  return std::make_unique<LruDirectory>(stream.backend(), geometry);
}

}  // namespace embsim::plain
