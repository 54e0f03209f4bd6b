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

namespace embsim {

/// A table of any module, with the options of that module.
struct TableOptions {
  /// For `kv`, the rows only size its caches and weigh it against other tables. Its placement is
  /// `device` if its rows are resident, and otherwise they lie in `store`, below a cache.
  TableSpec spec;
  std::optional<double> load_factor{};  ///< If it is cached. By default 0.2.
  /// Its buckets and `input_hash_size` also route the ids of `kv`. Shards own whole buckets.
  CollisionOptions collision{.buckets = 64, .input_hash_size = 0};
  Store store = Store::dram;
  Eviction eviction{};  ///< Limits are each shard's.
};
Fields fields_of(TableOptions& options);

struct ShardedEmbeddingOptions {
  std::vector<TableOptions> tables;      ///< All pool, or else none does and all have one width.
  std::vector<int> feature_table_map{};  ///< Each feature's table, if `features` does not say.
  /// Column-wise shards need an element-wise one. First weights depend on its seed, and never on
  /// the sharding.
  Optimizer optimizer{};
  ShardingOptions sharding{};      ///< Its ranks are the communicator's.
  bool prefetch_pipeline = false;  ///< For a schedule that prefetches or looks up ahead.
  std::filesystem::path folder{};  ///< For RocksDB.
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

  /// Of the bits of all shards' weights, and of their ids.
  std::string weights_digest(Stream& stream);
  /// The totals so far, over all ranks.
  CollectiveBytes collective_bytes();

  struct State;
  /// For embsim's train pipeline.
  State& state() const;

 private:
  /// Readies all shards to be read, once every rank has come to the same `call`.
  void settle(Stream& stream, const char* call);
};

}  // namespace embsim
