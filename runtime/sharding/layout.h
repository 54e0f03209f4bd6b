#pragma once

#include <vector>

#include "embsim/sharded_embedding.h"
#include "runtime/sharding/sharding_plan.h"

namespace embsim {

/// Which rank and module looks up what. Every rank works out the same.
struct ShardLayout {
  /// One feature's lookups of one shard.
  struct Segment {
    int feature;
    Shard shard;
    bool adds = false;  ///< An earlier segment, by rank, has given the same columns a partial sum.
  };

  /// Shards that one module holds: a TBE's dense ones, or a single one of another kind.
  struct Group {
    std::vector<Shard> shards;
    double load_factor;
    std::vector<int> shard_of_segment{};
  };

  struct Rank {
    std::vector<Group> groups;
    std::vector<Segment> segments;  ///< By group.
  };

  /// Throws unless the options make sense.
  ShardLayout(ShardedEmbeddingOptions given, int rank_count);

  const TableSpec& table_of(int feature) const {
    return plan.tables[options.feature_table_map[feature]].spec;
  }
  /// By table. Neither pruned ids nor padding go to a shard.
  std::vector<Routing> routings() const;
  /// Makes the module that holds a group. It sums bags, and has a feature for each segment.
  std::unique_ptr<LocalEmbedding> make_module(Stream& stream, const Group& group) const;
  int features() const { return static_cast<int>(options.feature_table_map.size()); }
  bool is_pooled() const { return plan.tables.front().spec.pooling != Pooling::none; }

  ShardedEmbeddingOptions options;
  ShardingPlan plan;
  std::vector<std::vector<Shard>> shards;  ///< By table.
  std::vector<Rank> ranks;
};

std::vector<TableSpec> specs_of(const ShardedEmbeddingOptions& options);

}  // namespace embsim
