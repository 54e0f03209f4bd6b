#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <unordered_map>
#include <vector>

#include "core/ops/preconditions.h"
#include "reference/plain/hashes.h"
#include "reference/plain/operators.h"

namespace embsim::plain {
namespace {

struct Line {
  LinearId tag = -1;
  std::int64_t stamp = 0;
  int locks = 0;
};
using Set = std::vector<Line>;

/// The ways from cheapest to dearest. FBGEMM sorts them with this bitonic network, which is not
/// stable, and the order that it gives to equal costs decides which rows stay.
std::vector<int> victim_order(const std::vector<std::int64_t>& costs) {
  std::vector<int> ways(costs.size());
  std::iota(ways.begin(), ways.end(), 0);
  for (const int mask : {1, 3, 1, 7, 2, 1, 15, 4, 2, 1, 31, 8, 4, 2, 1, 63, 16, 8, 4, 2, 1}) {
    if (mask >= std::ssize(ways)) break;
    for (int i = 0; i < std::ssize(ways); ++i) {
      const int j = i ^ mask;
      if (i < j && costs[ways[i]] > costs[ways[j]]) {
        std::swap(ways[i], ways[j]);
      }
    }
  }
  return ways;
}

/// The direct-mapped cache is the LRU one with a single way. Locks are counted as FBGEMM counts
/// them, and not inferred from the stamps.
class Directory final : public CacheDirectory {
 public:
  using CacheDirectory::CacheDirectory;

 private:
  void do_prefetch(Stream& stream, const Pass& pass) override {
    const ConstLinearIdView ids = pass.ids;
    const LinearId sentinel = config().sentinel;
    require_ids(ids);
    std::map<LinearId, std::int64_t> occurrences;
    for (const LinearId id : ids) ++occurrences[id];
    counters_.uvm.num_calls += 1;
    counters_.uvm.num_requested_indices += ids.size();
    counters_.uvm.num_unique_indices += std::ssize(occurrences);
    counters_.lookups += ids.size() - occurrences[sentinel];
    occurrences.erase(sentinel);
    counters_.distinct_lookups += std::ssize(occurrences);
    counters_.misses += count_absent(ids);

    clock_ = pass.now;
    unlock_until(pass.released);
    const std::vector<LinearId> inserted = populate(ids, occurrences);

    counters_.uvm.num_conflict_misses += count_absent(ids);
    for (const LinearId id : ids) {
      if (config().locking && find(id) != kNotCached) lines_of_batch_[clock_].insert(find(id));
    }
    if (!pass.locations.empty()) do_locate(stream, ids, pass.locations);
    for (std::int64_t i = 0; i < std::min(std::ssize(inserted), pass.insertions.size()); ++i) {
      pass.insertions[i] = {inserted[i], find(inserted[i])};
    }
  }

  void do_locate(Stream& /*stream*/, ConstLinearIdView ids, View<CacheLine> locations) override {
    require_ids(ids);
    for (std::int64_t i = 0; i < ids.size(); ++i) locations[i] = find(ids[i]);
  }

  CacheCounters do_counters(Stream& /*stream*/) const override { return counters_; }

  void require_ids(ConstLinearIdView ids) const {
    const LinearId sentinel = config().sentinel;
    for (std::int64_t i = 0; i < ids.size(); ++i) {
      if (ids[i] < 0 || ids[i] > sentinel) throw id_outside_space(i, ids[i], sentinel);
    }
  }

  void unlock_until(std::int64_t batch) {
    while (!lines_of_batch_.empty() && lines_of_batch_.begin()->first <= batch) {
      for (const CacheLine line : lines_of_batch_.begin()->second) --at(line).locks;
      lines_of_batch_.erase(lines_of_batch_.begin());
    }
  }

  void use(Line& line) const {
    if (config().locking && line.stamp != clock_) ++line.locks;
    line.stamp = clock_;
  }

  /// Returns the ids that found a line.
  std::vector<LinearId> populate(ConstLinearIdView ids,
                                 const std::map<LinearId, std::int64_t>& occurrences) {
    const bool lfu = config().algorithm == CacheAlgorithm::lfu;
    // Every id is counted, and every hit stamped, before any insertion.
    std::map<std::int64_t, std::vector<LinearId>> misses_of_set;
    for (const auto& [id, count] : occurrences) {
      if (lfu) frequency_[id] += count;
      if (const CacheLine line = find(id); line != kNotCached) {
        use(at(line));
      } else {
        misses_of_set[set_of(id)].push_back(id);
      }
    }
    if (config().algorithm == CacheAlgorithm::direct_mapped) {
      // On a GPU a line's misses race. Here the earliest lookup wins.
      std::map<LinearId, std::int64_t> first_lookup;
      for (std::int64_t i = 0; i < ids.size(); ++i) first_lookup.emplace(ids[i], i);
      for (auto& [number, misses] : misses_of_set)
        std::ranges::sort(misses, {}, [&](LinearId id) { return first_lookup.at(id); });
    }
    std::vector<LinearId> inserted;
    for (const auto& [number, misses] : misses_of_set) {
      const std::int64_t place = config().sparse ? std::ssize(place_of_set_) : number;
      Set& set =
          sets_.try_emplace(place_of_set_.try_emplace(number, place).first->second, config().ways())
              .first->second;
      if (lfu) {
        replace_rarest(set, misses);
      } else {
        replace_oldest(set, misses);
      }
      counters_.uvm.num_unique_misses += std::ssize(misses);
      for (const LinearId id : misses) {
        if (find(id) != kNotCached) {
          inserted.push_back(id);
        } else {
          counters_.uvm.num_conflict_unique_misses += 1;
        }
      }
    }
    return inserted;
  }

  /// The misses take their turns in order. A locked line is passed over, but uses up one of the
  /// visits.
  void replace_oldest(Set& set, const std::vector<LinearId>& misses) const {
    std::vector<std::int64_t> stamps;
    for (const Line& line : set) stamps.push_back(line.stamp);
    std::vector<int> visits = victim_order(stamps);
    visits.resize(std::min(visits.size(), misses.size()));
    auto miss = misses.begin();
    for (const int way : visits) {
      if (set[way].locks > 0) continue;
      if (stamps[way] == clock_) break;
      set[way].tag = *miss++;
      use(set[way]);
    }
  }

  /// The most frequent misses take the least frequent lines. A tie replaces, and even a line that
  /// this batch hit may go.
  void replace_rarest(Set& set, std::vector<LinearId> misses) const {
    std::stable_sort(misses.begin(), misses.end(),
                     [&](LinearId a, LinearId b) { return frequency_.at(a) > frequency_.at(b); });
    std::vector<std::int64_t> counts;
    for (const Line& line : set) counts.push_back(line.tag < 0 ? -1 : frequency_.at(line.tag));
    int inserted = 0;
    for (const int way : victim_order(counts)) {
      if (inserted == std::ssize(misses) || counts[way] > frequency_.at(misses[inserted])) break;
      set[way].tag = misses[inserted++];
    }
  }

  std::int64_t count_absent(ConstLinearIdView ids) const {
    return std::count_if(ids.begin(), ids.end(), [&](LinearId id) {
      return id != config().sentinel && find(id) == kNotCached;
    });
  }

  Line& at(CacheLine line) { return sets_[line / config().ways()][line % config().ways()]; }

  CacheLine find(LinearId id) const {
    const auto place = place_of_set_.find(set_of(id));
    const auto set = place == place_of_set_.end() ? sets_.end() : sets_.find(place->second);
    const int ways = config().ways();
    for (int way = 0; set != sets_.end() && way < ways; ++way) {
      if (set->second[way].tag == id) return static_cast<CacheLine>(set->first * ways + way);
    }
    return kNotCached;
  }

  std::int64_t set_of(LinearId id) const {
    return static_cast<std::int64_t>(murmur_finaliser(id) % config().sets);
  }

  /// Where each set's lines are numbered: at its own number, unless the directory is sparse.
  std::unordered_map<std::int64_t, std::int64_t> place_of_set_;
  std::unordered_map<std::int64_t, Set> sets_;  ///< By place.
  std::unordered_map<LinearId, std::int64_t> frequency_;
  std::map<std::int64_t, std::set<CacheLine>> lines_of_batch_;  ///< Until it is released.
  std::int64_t clock_ = 0;
  CacheCounters counters_;
};

}  // namespace

std::unique_ptr<CacheDirectory> make_directory(Stream& stream, const CacheConfig& config) {
  return std::make_unique<Directory>(stream.backend(), config);
}

}  // namespace embsim::plain
