#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "embsim/collision.h"
#include "embsim/communicator.h"
#include "embsim/fields.h"
#include "embsim/key_value.h"
#include "embsim/tiers.h"

namespace embsim {

/// A table of any module, with the options of that module.
struct TableOptions {
  /// The table. A `kv` table's `rows` only size its caches and weigh it against other tables. Its
  /// placement is `device` if its rows are resident; otherwise they lie in `store`, below a cache.
  TableSpec spec;
  /// The share of a cached table's rows that is cached. The default is 0.2.
  std::optional<double> load_factor{};
  /// How ids find rows. The buckets and `input_hash_size` also route a `kv` table's ids. A shard
  /// owns whole buckets.
  CollisionOptions collision{.buckets = 64, .input_hash_size = 0};
  Store store = Store::dram;
  /// When a `kv` table evicts. Its limits hold for each shard, and its `feature_scores` are those
  /// of this table's features.
  Eviction eviction{};
  std::int64_t dram_rows =
      0;                    ///< For the store `dram_ssd`: each shard's rows in the host's memory.
  double admit_chance = 1;  ///< As in `KeyValueOptions`.
};
Fields fields_of(TableOptions& options);

struct ShardedEmbeddingOptions {
  /// The tables. Either all of them pool, or none does and all have one width.
  std::vector<TableOptions> tables;
  std::vector<int> feature_table_map{};  ///< Each feature's table, if `features` does not say.
  /// How rows are updated. First weights depend on its seed, and never on the sharding.
  Optimizer optimizer{};
  ShardingOptions sharding{};  ///< How the tables are split among the communicator's ranks.
  /// Whether caches lock lines, for a schedule that prefetches or looks up ahead.
  bool prefetch_pipeline = false;
  std::filesystem::path folder{};  ///< The folder in which RocksDB works.
  /// A plan's file may name an optimizer, which replaces the default type unless this is set.
  bool keeps_optimizer = false;
};
Fields fields_of(ShardedEmbeddingOptions& options);

/// Tables that are spread over ranks, as in TorchRec's sharded embedding collections. Each rank
/// gives its own batch, of any size, and gets its own output. All make the same calls in the same
/// order.
///
/// A batch has a fixed shape, or a variable one of one rank. Outputs and gradients are fp32.
/// `backward` updates each row once, by the sum of all ranks' gradients.
class ShardedEmbedding final : public EmbeddingModule {
 public:
  ShardedEmbedding(Stream& stream, Communicator& ranks, ShardedEmbeddingOptions options);

  std::int64_t step() const override;
  void set_step(std::int64_t step) override;

  /// Sends every shard to rank 0, which alone gives a checkpoint. The file has whole tables.
  void save(Stream& stream, CheckpointWriter* checkpoint);
  /// Each rank takes its own shards, however the tables were sharded when they were saved.
  void load(Stream& stream, const Checkpoint& checkpoint);

  /// A digest of the bits of all shards' weights, and of their ids.
  std::string weights_digest(Stream& stream);
  /// The bytes that the collectives have moved so far, over all ranks.
  CollectiveBytes collective_bytes();
  /// What the tiers of the key-value tables have counted so far, over all ranks.
  std::vector<TierCounts> tiers();

  struct State;
  /// This rank's shards, for embsim's own train pipeline.
  State& state() const;

 private:
  /// Readies all shards to be read, once every rank has come to the same `call`.
  void flush_rows(Stream& stream, const char* call);
};

}  // namespace embsim
