#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string_view>

#include "embsim/backend.h"

namespace embsim {

inline constexpr int kCacheWays = 32;

/// FBGEMM's three caches. docs/operators.md gives their rules.
enum class CacheAlgorithm : std::uint8_t { lru, lfu, direct_mapped };

/// FBGEMM's `uvm_cache_stats`, summed over batches, as the LRU cache counts them. As in FBGEMM, LFU
/// counts only the last; the direct-mapped cache leaves the third and fourth at 0, and counts the
/// rows that it inserted in the fifth.
struct UvmCacheStats {
  std::int64_t num_calls = 0;                   ///< Batches that held any id.
  std::int64_t num_requested_indices = 0;       ///< Ids, sentinels included.
  std::int64_t num_unique_indices = 0;          ///< Distinct ids of a batch, the sentinel included.
  std::int64_t num_unique_misses = 0;           ///< Distinct real ids absent before insertion.
  std::int64_t num_conflict_unique_misses = 0;  ///< Those of them that found no line.
  std::int64_t num_conflict_misses = 0;         ///< Real lookups still absent after insertion.

  static constexpr std::array<std::string_view, 6> kNames{
      "num_calls",         "num_requested_indices",      "num_unique_indices",
      "num_unique_misses", "num_conflict_unique_misses", "num_conflict_misses"};

  /// In FBGEMM's order, which is that of `kNames`.
  std::array<std::int64_t, 6> values() const {
    return {num_calls,         num_requested_indices,      num_unique_indices,
            num_unique_misses, num_conflict_unique_misses, num_conflict_misses};
  }
  bool operator==(const UvmCacheStats&) const = default;
};

/// FBGEMM's counters, and four more that a hit rate needs. Those leave sentinels out.
struct CacheCounters {
  UvmCacheStats uvm;
  std::int64_t lookups = 0;
  std::int64_t misses = 0;            ///< Lookups whose row was absent before their batch.
  std::int64_t distinct_lookups = 0;  ///< Each id once a batch.
  std::int64_t distinct_misses = 0;

  bool operator==(const CacheCounters&) const = default;
};

struct CacheGeometry {
  std::int64_t sets = 1;
  LinearId sentinel = 0;  ///< FBGEMM's `total_cache_hash_size`: real ids lie below it.
  CacheAlgorithm algorithm = CacheAlgorithm::lru;

  int ways() const { return algorithm == CacheAlgorithm::direct_mapped ? 1 : kCacheWays; }
};

/// FBGEMM's sizing rule: max(1, ceil(floor(cached_rows * load_factor) / ways)).
std::int64_t cache_sets_for(std::int64_t cached_rows, double load_factor, int ways = kCacheWays);

/// Which id sits in which cache line. Every backend gives the same lines and counters.
/// Only embsim's backends derive from it, and its virtual functions may change.
class CacheDirectory {
 public:
  CacheDirectory(const Backend& backend, const CacheGeometry& geometry)
      : backend_(backend), geometry_(geometry) {}
  CacheDirectory(const CacheDirectory&) = delete;
  CacheDirectory& operator=(const CacheDirectory&) = delete;
  virtual ~CacheDirectory() = default;

  const CacheGeometry& geometry() const { return geometry_; }

  /// One step: advances the clock, inserts the batch's misses, then writes each id's line or
  /// `kNotCached` to `locations`. Leave `locations` empty if only the counters matter.
  /// An id outside [0, sentinel] is an error, after which lines and counters are unspecified.
  void prefetch(Stream& stream, View<const LinearId> ids, View<CacheLine> locations = {});

  /// Waits for the stream and returns the totals so far.
  CacheCounters counters(Stream& stream) const;

 private:
  /// Called with checked arguments and at least one id.
  virtual void do_prefetch(Stream& stream, View<const LinearId> ids, View<CacheLine> locations) = 0;
  /// All of `uvm` as LRU would count it, whatever the algorithm; `distinct_misses` is left out.
  virtual CacheCounters do_counters(Stream& stream) const = 0;

  const Backend& backend_;
  CacheGeometry geometry_;
};

/// An empty directory, exact down to FBGEMM's hash and victim order. LFU keeps a count of 8 bytes
/// for every id below the sentinel.
std::unique_ptr<CacheDirectory> make_cache_directory(Stream& stream, const CacheGeometry& geometry);

}  // namespace embsim
