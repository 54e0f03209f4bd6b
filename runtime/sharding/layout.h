#pragma once

#include <vector>

#include "embsim/sharded_embedding.h"
#include "runtime/sharding/sharding_plan.h"

namespace embsim {

/// Says which rank and module looks up which feature. Every rank works out the same layout.
struct ShardLayout {
  /// One feature's lookups of one shard.
  struct Segment {
    int feature;
    Shard shard;
    /// Whether an earlier segment, in the order of the ranks, has given the same columns a partial
    /// sum.
    bool adds = false;
  };

  /// The shards that one module holds: those of a TBE that are of one kind, and so share launches.
  struct Group {
    std::vector<Shard> shards;
    double load_factor;
    std::vector<int> shard_of_segment{};
  };

  struct Rank {
    std::vector<Group> groups;
    std::vector<Segment> segments;  ///< The rank's segments, in the order of its groups.
  };

  /// Throws unless the options make sense.
  ShardLayout(ShardedEmbeddingOptions given, int rank_count);

  const TableSpec& table_of(int feature) const {
    return plan.tables[options.feature_table_map[feature]].spec;
  }
  /// Where a key-value table keeps its rows under the plan.
  Store store_of(int table) const;
  /// How each table's ids find their shards. Neither pruned ids nor padding go to a shard.
  std::vector<Routing> routings() const;
  /// Makes the module that holds a group. It sums bags, and has a feature for each segment.
  std::unique_ptr<LocalEmbedding> make_module(Stream& stream, const Group& group) const;
  int features() const { return static_cast<int>(options.feature_table_map.size()); }
  bool is_pooled() const { return plan.tables.front().spec.pooling != Pooling::none; }

  ShardedEmbeddingOptions options;
  ShardingPlan plan;
  std::vector<std::vector<Shard>> shards;  ///< The shards of each table.
  std::vector<Rank> ranks;
};

std::vector<TableSpec> specs_of(const ShardedEmbeddingOptions& options);

}  // namespace embsim
