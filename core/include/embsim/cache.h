#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string_view>

#include "embsim/backend.h"
#include "embsim/fields.h"

namespace embsim {

/// The lines in one set of a cache, which are as many as a warp has lanes.
inline constexpr int kCacheWays = 32;

/// FBGEMM's three caches. docs/reference/operators.md gives their rules.
enum class CacheAlgorithm : std::uint8_t { lru, lfu, direct_mapped };

/// FBGEMM's `uvm_cache_stats`, summed over batches. The members are described as the LRU cache
/// counts them. As in FBGEMM, the LFU cache counts only `num_conflict_misses`. The direct-mapped
/// cache leaves `num_unique_indices` and `num_unique_misses` at 0, and counts the rows that it
/// inserted in `num_conflict_unique_misses`.
struct UvmCacheStats {
  std::int64_t num_calls = 0;                   ///< Batches that held any id.
  std::int64_t num_requested_indices = 0;       ///< Ids, sentinels included.
  std::int64_t num_unique_indices = 0;          ///< Distinct ids of a batch, the sentinel included.
  std::int64_t num_unique_misses = 0;           ///< Distinct real ids absent before insertion.
  std::int64_t num_conflict_unique_misses = 0;  ///< Unique misses that found no line.
  std::int64_t num_conflict_misses = 0;         ///< Real lookups still absent after insertion.

  /// The names of the counters, in FBGEMM's order.
  static constexpr std::array<std::string_view, 6> kNames{
      "num_calls",         "num_requested_indices",      "num_unique_indices",
      "num_unique_misses", "num_conflict_unique_misses", "num_conflict_misses"};

  /// The counters, in the order of `kNames`.
  std::array<std::int64_t, 6> values() const {
    return {num_calls,         num_requested_indices,      num_unique_indices,
            num_unique_misses, num_conflict_unique_misses, num_conflict_misses};
  }
  bool operator==(const UvmCacheStats&) const = default;
};
Fields fields_of(const UvmCacheStats& stats);

/// FBGEMM's counters, and four more that a hit rate needs. The four leave sentinels out.
struct CacheCounters {
  UvmCacheStats uvm;
  std::int64_t lookups = 0;           ///< Lookups of cached tables.
  std::int64_t misses = 0;            ///< Lookups whose row was absent before their batch.
  std::int64_t distinct_lookups = 0;  ///< Lookups, with each id counted once a batch.
  std::int64_t distinct_misses = 0;   ///< Misses, with each id counted once a batch.

  bool operator==(const CacheCounters&) const = default;
};
Fields fields_of(const CacheCounters& counters);

/// FBGEMM's `MultiPassPrefetchConfig`: a batch is cut into passes, which bounds the scratch memory.
struct Multipass {
  std::int64_t num_passes = 1;  ///< The most passes that a batch is cut into.
  /// The fewest ids in a pass, other than the last.
  std::int64_t min_splitable_pass_size = std::int64_t{6} << 20;

  /// The length of each pass but the last, for a batch of this many ids.
  std::int64_t pass_length(std::int64_t ids) const;
};
Fields fields_of(Multipass& multipass);

/// The size and policy of a set-associative cache.
struct CacheConfig {
  std::int64_t sets = 1;  ///< The number of sets, each of `ways()` lines.
  LinearId sentinel = 0;  ///< FBGEMM's `total_cache_hash_size`: real ids lie below it.
  CacheAlgorithm algorithm = CacheAlgorithm::lru;
  bool locking = false;   ///< For LRU: a batch's lines cannot be evicted until it is released.
  Multipass multipass{};  ///< Only LRU can prefetch in several passes.
  /// For LRU and LFU on the CPU backends: 64 ways, as on AMD's GPUs with wide wavefronts.
  bool wide_sets = false;
  /// For a simulation on the CPU backends: a set takes memory only once an id has fallen in it.
  /// Hits and counters stay the same, but lines get other numbers, which rise with the sets in use.
  bool sparse = false;

  /// The lines in each set.
  int ways() const {
    return algorithm == CacheAlgorithm::direct_mapped ? 1 : wide_sets ? 2 * kCacheWays : kCacheWays;
  }
};
Fields fields_of(CacheConfig& config);

/// The sets of a cache that holds the share `load_factor` of the rows, by FBGEMM's rule:
/// max(1, ceil(floor(cached_rows * load_factor) / ways)).
std::int64_t cache_sets_for(std::int64_t cached_rows, double load_factor, int ways = kCacheWays);

/// An id that has just taken a line.
struct Insertion {
  LinearId id;
  CacheLine line;  ///< `kNotCached` in an entry that is not used.
};

/// Records which id sits in which cache line, without holding any rows. Every backend gives the
/// same lines and counters. Only embsim's backends derive from it, and its protected and private
/// parts may change.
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

  /// The settings with which the directory was made.
  const CacheConfig& config() const { return config_; }

  /// Takes one batch: advances the clock, inserts the batch's misses, and then writes each id's
  /// line or `kNotCached` to `locations`. `insertions` gets the misses that found a line, in no set
  /// order. Each of the two outputs is as long as `ids`, or empty if it is not wanted.
  void prefetch(Stream& stream, ConstLinearIdView ids, View<CacheLine> locations = {},
                View<Insertion> insertions = {});

  /// Writes each id's line or `kNotCached`, and changes neither a line nor a counter.
  void locate(Stream& stream, ConstLinearIdView ids, View<CacheLine> locations);

  /// The number of batches so far, as one element. A GPU's directory keeps it in the GPU's memory,
  /// where the replays of a captured `prefetch` advance it too.
  virtual View<const std::int64_t> clock() const { return {&clock_, 1}; }

  /// The batches that have been prefetched with locking, and not yet released.
  int locked_batches() const { return static_cast<int>(clock_ - released_); }
  /// Gives up the locks of the oldest batch that holds any.
  void release();

  /// Waits for the stream and returns the totals so far. Each pass counts as a batch.
  CacheCounters counters(Stream& stream) const;

 protected:
  const Backend& backend() const { return backend_; }

  /// One pass of a prefetch. Its arguments have been checked, and it has at least one id.
  struct Pass {
    ConstLinearIdView ids;
    View<CacheLine> locations;
    View<Insertion> insertions;  ///< Every entry starts as unused.
    std::int64_t now;            ///< The number of the pass's batch, from 1.
    /// The last batch that was released. Batches are released in order, so a line is locked exactly
    /// if a later batch has used it.
    std::int64_t released;
  };

 private:
  virtual void do_prefetch(Stream& stream, const Pass& pass) = 0;
  /// Takes a batch without ids, which has no pass but advances the clock.
  virtual void do_skip_batch(Stream& /*stream*/) {}
  virtual void do_locate(Stream& stream, ConstLinearIdView ids, View<CacheLine> locations) = 0;
  /// Returns all of `uvm` as LRU would count it, whatever the algorithm, and no `distinct_misses`.
  virtual CacheCounters do_counters(Stream& stream) const = 0;

  const Backend& backend_;
  CacheConfig config_;
  std::int64_t clock_ = 0;
  std::int64_t released_ = 0;
};

/// Makes an empty directory, which matches FBGEMM's down to the hash and the order of victims. LFU
/// keeps a count of 8 bytes for every id below the sentinel. With more than 2^28 ids, or in a
/// sparse directory, the CPU backends keep counts only for the ids that occur.
std::unique_ptr<CacheDirectory> make_cache_directory(Stream& stream, const CacheConfig& config);

}  // namespace embsim
