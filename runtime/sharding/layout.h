#pragma once

#include <vector>

#include "embsim/sharded_embedding.h"
#include "runtime/sharding/sharding_plan.h"

namespace embsim {

/// Says which rank and module looks up which feature. Every rank works out the same layout.
struct ShardLayout {
  /// One feature's lookups of one shard. The rank whose samples they are is their reader.
  struct Segment {
    /// The rank that adds up its host's partial sums for a reader.
    int relay_for(int reader) const { return relays[reader % relays.size()]; }
    /// Whether the shard's rank and a reader exchange the segment's rows themselves.
    bool reaches(int reader) const { return relays.empty() || relay_for(reader) == shard.rank; }

    int feature;
    Shard shard;
    int piece;  ///< Which of the router's pieces has the shard's ids.
    /// The ranks that share the slice's rows, if they add their partial sums within their host.
    std::vector<int> relays;
    /// Whether an earlier segment, in the order of the ranks, has given the same columns a partial
    /// sum.
    bool adds = false;
  };

  /// What a shard needs from other ranks to update its rows, besides the gradient of its output.
  enum class Reduction : std::uint8_t {
    none,
    gradients,  ///< A replica needs the other replicas' gradients.
    squares,    ///< Row-wise Adagrad needs the squares of the gradient in the other slices.
  };

  /// The shards that one module holds: those of a TBE that are of one kind, and so share launches.
  struct Group {
    std::vector<Shard> shards;
    double load_factor;
    Reduction reduction;
    std::vector<int> shard_of_segment{};  ///< This never descends.
  };

  /// The shards that a batch's ids are sent to together.
  struct Destination {
    std::vector<Group> groups;
    std::vector<Segment> segments;  ///< The segments, in the order of the groups.
  };

  /// Throws unless the options make sense.
  ShardLayout(ShardedEmbeddingOptions given, int rank_count);

  const TableSpec& table_of(int feature) const {
    return plan.tables[options.feature_table_map[feature]].spec;
  }
  /// Where a key-value table keeps its rows under the plan.
  Store store_of(int table) const;
  /// A shard's place among those of its table's blocks that have rows. A table of raw ids splits
  /// its buckets evenly among these blocks.
  Part block_of(const Shard& shard) const;
  Reduction reduction_of(int table) const;
  /// Whether the optimizer works on whole rows, but takes each of the table's slices for one.
  bool trains_slices_apart(int table) const;
  /// The groups of a rank's shards, and then those of its replicas.
  std::vector<const Group*> groups_of(int rank) const;
  /// How each table's ids find their shards. Neither pruned ids nor padding go to a shard.
  std::vector<Routing> routings() const;
  /// Makes the module that holds a group. It sums bags, and has a feature for each segment.
  std::unique_ptr<LocalEmbedding> make_module(Stream& stream, const Group& group) const;
  /// The rows of the cache that a group's module has, or 0 if it has none.
  std::int64_t cache_rows_of(const Group& group) const;
  int features() const { return static_cast<int>(options.feature_table_map.size()); }
  bool is_pooled() const { return plan.tables.front().spec.pooling != Pooling::none; }

  ShardedEmbeddingOptions options;
  ShardingPlan plan;
  /// The shards of each table. One replica stands for all of a data-parallel table's.
  std::vector<std::vector<Shard>> shards;
  /// Each rank's shards, and last the replicas, of which every rank looks up its own.
  std::vector<Destination> destinations;
};

std::vector<TableSpec> specs_of(const ShardedEmbeddingOptions& options);

}  // namespace embsim
