#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <vector>

#include "embsim/embedding_module.h"
#include "embsim/eviction.h"
#include "embsim/fields.h"
#include "embsim/optimizer.h"
#include "embsim/sharding.h"
#include "embsim/table.h"
#include "embsim/tiers.h"

namespace embsim {

struct KeyValueOptions {
  /// The tables, all of module `kv` and of one width, type and pooling. Buckets take equal runs of
  /// the keys below a table's `rows`. Other keys, or all keys if `rows` is 0, go by their
  /// remainder. `placement` is not used.
  std::vector<TableSpec> tables;
  std::vector<int> feature_table_map{};  ///< Each feature's table, if `features` does not say.
  Optimizer optimizer{};
  /// A new row is uniform within this distance of 0. Its values depend only on the optimizer's
  /// seed, the table and the key.
  float init_range = 0.01F;

  Store store = Store::resident;
  std::int64_t cache_sets = 1024;  ///< The size of the cache above a store, in sets of 32 rows.
  /// The folder in which RocksDB makes a folder of its own. That is emptied when the module starts
  /// and ends, so only checkpoints last.
  std::filesystem::path folder{};
  /// The memory for RocksDB's buffers and caches.
  std::int64_t memory_bytes = std::int64_t{256} << 20;

  int buckets = 64;  ///< The buckets of each table, whose number can never change.
  Part part{};
  /// Where the rows start, if they are some columns of wider rows. It decides their first weights.
  int first_column = 0;

  Eviction eviction{};
  /// Gives the time by which rows age, from 0 to 2^62. The default is the step.
  std::function<std::int64_t()> clock{};
  /// If not empty, a seed for each table. A table's first weights and its stochastic rounding are
  /// then those of the only table of a module with that seed, whichever other tables this module
  /// has.
  std::vector<std::uint64_t> table_seeds{};

  std::int64_t dram_rows = 0;  ///< The rows that the store `dram_ssd` keeps in the host's memory.
  /// The chance that a key without a row gets one, in each batch that has the key. Until then it
  /// reads zeros, so keys that are seldom seen take no memory.
  double admit_chance = 1;
  /// Gives the bytes that `Eviction::min_free_bytes` is held against. By default the system says.
  std::function<std::int64_t()> free_memory{};
};
Fields fields_of(KeyValueOptions& options);

/// One table's rows on the host, by bucket and then by key.
struct KeyValueTable {
  std::vector<RawId> keys;
  std::vector<float> weights;  ///< The rows, widened to fp32 if need be.
  std::vector<float> momentum1;
  std::vector<float> momentum2;
  std::vector<std::int64_t> last_seen;
  std::vector<std::int64_t> counts;  ///< Lookups; or under `feature_score`, scores in thousandths.

  bool operator==(const KeyValueTable&) const = default;
};

struct KeyValueCounters {
  std::int64_t rows = 0;
  /// The DRAM that FBGEMM would count for the rows: each with its state, and about 32 bytes more.
  std::int64_t bytes = 0;
  std::int64_t evicted = 0;
  std::int64_t distinct_lookups = 0;  ///< The cache's lookups, with each key counted once a batch.
  std::int64_t distinct_misses = 0;
  std::int64_t scratch_rows = 0;    ///< The distinct misses that found no line in the cache.
  std::vector<TierCounts> tiers{};  ///< The cache and the tiers below it; none for resident rows.
};
Fields fields_of(const KeyValueCounters& counters);

/// Tables whose rows appear on first use, as in FBGEMM's KV-ZCH. Every 64-bit value is a key, -1
/// too.
///
/// `prefetch` starts to read a batch's rows from the store, in the background. Ages and counts
/// advance in `forward`. Eviction runs when a batch ends, if it is due. In evaluation, a key
/// without a row reads zeros.
class KeyValueEmbedding final : public LocalEmbedding {
 public:
  KeyValueEmbedding(Stream& stream, KeyValueOptions options);

  // Call `evict` and `table` between steps.

  /// Applies the eviction rule now, and returns how many rows were evicted.
  std::int64_t evict(Stream& stream);
  KeyValueTable table(Stream& stream, int index);

  KeyValueCounters counters() const;
};

}  // namespace embsim
