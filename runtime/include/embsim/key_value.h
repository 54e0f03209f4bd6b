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

namespace embsim {

struct KeyValueOptions {
  /// Of module `kv`, and of one width, type and pooling. Buckets take equal runs of the keys below
  /// `rows`. Other keys, or all if it is 0, go by their remainder. `placement` is not used.
  std::vector<TableSpec> tables;
  std::vector<int> feature_table_map{};  ///< Each feature's table, if `features` does not say.
  Optimizer optimizer{};
  /// A new row is uniform within this of 0, and depends on the optimizer's seed, the table and the
  /// key alone.
  float init_range = 0.01F;

  Store store = Store::resident;
  std::int64_t cache_sets = 1024;  ///< Of 32 rows each.
  /// For RocksDB, which works in a folder of its own in here. That is emptied when the module
  /// starts and ends: only checkpoints last.
  std::filesystem::path folder{};
  std::int64_t memory_bytes = std::int64_t{256} << 20;  ///< For RocksDB's buffers and caches.

  int buckets = 64;  ///< Fixed for the life of the tables.
  Part part{};
  int first_column =
      0;  ///< If its rows are some columns of wider ones, which decides their first weights.

  Eviction eviction{};
  std::function<std::int64_t()> clock{};  ///< From 0 to 2^62. By default, the step.
};
Fields fields_of(KeyValueOptions& options);

/// One table's rows on the host, by bucket and then by key.
struct KeyValueTable {
  std::vector<RawId> keys;
  std::vector<float> weights;  ///< Widened, if need be.
  std::vector<float> momentum1;
  std::vector<float> momentum2;
  std::vector<std::int64_t> last_seen;
  std::vector<std::int64_t> counts;

  bool operator==(const KeyValueTable&) const = default;
};

struct KeyValueCounters {
  std::int64_t rows = 0;
  std::int64_t bytes =
      0;  ///< Of those rows, each with its state and 32 bytes for its key and usage.
  std::int64_t evicted = 0;
  std::int64_t distinct_lookups = 0;  ///< This and the rest are the cache's. Each key once a batch.
  std::int64_t distinct_misses = 0;
  std::int64_t scratch_rows = 0;  ///< Those misses that found no line.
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

  // These go between steps.

  /// Applies the rule now, and returns how many rows went.
  std::int64_t evict(Stream& stream);
  KeyValueTable table(Stream& stream, int index);

  KeyValueCounters counters() const;
};

}  // namespace embsim
