#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string_view>

#include "embsim/backend.h"
#include "embsim/fields.h"

namespace embsim {

/// As many as a warp has lanes.
inline constexpr int kCacheWays = 32;

/// FBGEMM's three caches. docs/reference/operators.md gives their rules.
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
Fields fields_of(const UvmCacheStats& stats);

/// FBGEMM's counters, and four more that a hit rate needs. Those leave sentinels out.
struct CacheCounters {
  UvmCacheStats uvm;
  std::int64_t lookups = 0;
  std::int64_t misses = 0;            ///< Lookups whose row was absent before their batch.
  std::int64_t distinct_lookups = 0;  ///< Each id once a batch.
  std::int64_t distinct_misses = 0;

  bool operator==(const CacheCounters&) const = default;
};
Fields fields_of(const CacheCounters& counters);

/// FBGEMM's `MultiPassPrefetchConfig`: a batch is cut into passes, which bounds the scratch memory.
struct Multipass {
  std::int64_t num_passes = 1;
  std::int64_t min_splitable_pass_size = std::int64_t{6} << 20;

  /// Of each pass but the last, for a batch of this many ids.
  std::int64_t pass_length(std::int64_t ids) const;
};
Fields fields_of(Multipass& multipass);

struct CacheConfig {
  std::int64_t sets = 1;
  LinearId sentinel = 0;  ///< FBGEMM's `total_cache_hash_size`: real ids lie below it.
  CacheAlgorithm algorithm = CacheAlgorithm::lru;
  bool locking = false;   ///< For LRU: a batch's lines cannot be evicted until it is released.
  Multipass multipass{};  ///< For LRU.
  /// For LRU and LFU on the CPU backends: 64 ways, as on AMD's GPUs with wide wavefronts.
  bool wide_sets = false;
  /// For a simulation on the CPU backends: a set takes memory only once an id has fallen in it.
  /// Hits and counters stay the same, but lines get other numbers, which rise with the sets in use.
  bool sparse = false;

  int ways() const {
    return algorithm == CacheAlgorithm::direct_mapped ? 1 : wide_sets ? 2 * kCacheWays : kCacheWays;
  }
};
Fields fields_of(CacheConfig& config);

/// FBGEMM's sizing rule: max(1, ceil(floor(cached_rows * load_factor) / ways)).
std::int64_t cache_sets_for(std::int64_t cached_rows, double load_factor, int ways = kCacheWays);

/// An id that has just taken a line.
struct Insertion {
  LinearId id;
  CacheLine line;  ///< `kNotCached` in an entry that is not used.
};

/// Which id sits in which cache line. Every backend gives the same lines and counters.
/// Only embsim's backends derive from it, and its protected and private parts may change.
///
/// An id outside [0, sentinel] is an error, after which lines and counters are unspecified.
class CacheDirectory {
 public:
  /// The most batches that may hold locks at once.
  static constexpr int kMaxLockedBatches = 1024;

  CacheDirectory(const Backend& backend, const CacheConfig& config)
      : backend_(backend), config_(config) {}
  CacheDirectory(const CacheDirectory&) = delete;
  CacheDirectory& operator=(const CacheDirectory&) = delete;
  virtual ~CacheDirectory() = default;

  const CacheConfig& config() const { return config_; }

  /// One step: advances the clock, inserts the batch's misses, then writes each id's line or
  /// `kNotCached` to `locations`. `insertions` gets those that found a line, in no set order.
  /// Either is as long as `ids`, or empty if it is not wanted.
  void prefetch(Stream& stream, View<const LinearId> ids, View<CacheLine> locations = {},
                View<Insertion> insertions = {});

  /// Writes each id's line or `kNotCached`, and changes neither a line nor a counter.
  void locate(Stream& stream, View<const LinearId> ids, View<CacheLine> locations);

  /// The batches that have been prefetched with locking, and not yet released.
  int locked_batches() const { return static_cast<int>(clock_ - released_); }
  /// Gives up the locks of the oldest of them.
  void release();

  /// Waits for the stream and returns the totals so far. Each pass counts as a batch.
  CacheCounters counters(Stream& stream) const;

 protected:
  const Backend& backend() const { return backend_; }

  /// Checked arguments, with at least one id.
  struct Pass {
    View<const LinearId> ids;
    View<CacheLine> locations;
    View<Insertion> insertions;  ///< All unused so far.
    std::int64_t now;            ///< The number of its batch, from 1.
    /// Batches are released in order, so a line is locked if and only if a later one has used it.
    std::int64_t released;
  };

 private:
  virtual void do_prefetch(Stream& stream, const Pass& pass) = 0;
  virtual void do_locate(Stream& stream, View<const LinearId> ids, View<CacheLine> locations) = 0;
  /// All of `uvm` as LRU would count it, whatever the algorithm; `distinct_misses` is left out.
  virtual CacheCounters do_counters(Stream& stream) const = 0;

  const Backend& backend_;
  CacheConfig config_;
  std::int64_t clock_ = 0;
  std::int64_t released_ = 0;
};

/// An empty directory, exact down to FBGEMM's hash and victim order. LFU keeps a count of 8 bytes
/// for every id below the sentinel; past 2^28 of them, or if it is sparse, the CPU backends do so
/// only for those they see.
std::unique_ptr<CacheDirectory> make_cache_directory(Stream& stream, const CacheConfig& config);

}  // namespace embsim
