#pragma once

#include <functional>
#include <vector>

#include "embsim/bucketize.h"
#include "embsim/communicator.h"
#include "runtime/tables/raw_batch.h"

namespace embsim {

/// A row-wise sharded collection's lookup. Shards return a row for each id, and pooling comes last,
/// so a mean divides by its whole bag's length.
class ShardedLookup {
 public:
  /// Writes the rows of some of one table's ids, which were routed to this shard as they are.
  using Shard = std::function<void(int shard, int table, View<const RawId> ids, View<float> rows)>;

  struct Routing {
    Blocks blocks;
    std::int64_t modulus = 0;  ///< If it is not 0, ids that are not pruned are first folded by it.
  };

  /// `routings` are by table, and the map is spelt out. With `ranks`, each shard is on its own.
  ShardedLookup(const Backend& backend, const std::vector<Routing>& routings,
                std::vector<int> feature_table_map, int shards, int dim, Pooling pooling,
                Communicator* ranks);

  std::int64_t output_size(const JaggedView& batch) const;
  void forward(Stream& stream, const JaggedView& batch, const Shard& look_up, AnyView output);

 private:
  /// The batch's ids, folded, in the backend's memory. `starts` are its features'.
  View<const RawId> stage_ids(Stream& stream, const std::vector<std::int64_t>& starts);
  /// Fills `send_` and `permute_`. Returns where each shard's and feature's ids start.
  std::vector<std::int64_t> route(Stream& stream);

  /// `starts` has those of the shard's features, and then their end.
  void serve(int shard, const std::int64_t* starts, const Shard& look_up, View<const RawId> ids,
             View<float> rows) const;
  void serve_on_ranks(Stream& stream, const std::vector<std::int64_t>& starts,
                      const Shard& look_up);

  std::vector<Blocks> blocks_;        ///< By feature.
  std::vector<std::int64_t> moduli_;  ///< The same.
  std::vector<int> feature_table_map_;
  int shards_;
  int dim_;
  Pooling pooling_;
  Communicator* ranks_;
  RawBatch batch_;
  Buffer<RawId> staged_, send_;
  Buffer<std::int64_t> feature_starts_, shard_starts_, permute_;
  Buffer<float> rows_, answer_;
};

}  // namespace embsim
