#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/id_numbering.h"
#include "embsim/trace.h"
#include "runtime/sharding/sharding_plan.h"
#include "sim/policies/lookups.h"

namespace embsim {

/// The first of a feature's bags that belong to a share of the samples. The share's index may be
/// its count, which gives the end. A variable shape of that many ranks says which bags are whose.
std::int64_t first_bag_of(const BatchShape& shape, int feature, Part samples);

/// A trace's batch, with the lookups of each feature sorted into its table's blocks of rows.
class BucketizedBatch {
 public:
  /// Rows of the whole table, and the sample of each. There are no samples under VBE.
  struct Part {
    ConstRowIdView rows;
    View<const std::int32_t> samples;
  };

  BucketizedBatch(const TraceSchema& schema, const ShardingPlan& plan, bool with_samples);

  /// Sorts `whole`, once it has been read.
  void route();

  std::int64_t samples() const {
    return with_samples_ && !whole.sparse.shape.is_variable() ? whole.samples : 0;
  }
  /// A feature's lookups of a shard. For a replica, those are the lookups of its own samples.
  Part part(int feature, const Shard& shard) const;

  TraceBatch whole;

 private:
  bool is_row_wise(int table) const { return splits_rows(plan_.tables[table].sharding); }

  const ShardingPlan& plan_;
  bool with_samples_;
  std::vector<int> feature_table_map_;
  Router router_;
  std::vector<std::int32_t> samples_;         ///< The sample of each of the batch's ids.
  std::vector<std::int32_t> routed_samples_;  ///< The sample of each of the router's ids.
};

/// How linearizers make ordinals, and what memory they may still spend on making them quickly.
struct OrdinalBudget {
  /// The arrays that will be indexed by ordinal. With 0, no ordinals are made.
  std::int64_t arrays_by_ordinal;
  std::int64_t span;
};

/// Picks out the lookups of those shards of a TBE that have one placement.
class Linearizer {
 public:
  /// About the memory that it takes to give a distinct id its ordinal.
  static constexpr double kBytesPerId = 28;

  /// One feature's lookups of one shard.
  struct Segment {
    int feature;
    int shard;  ///< The shard's place among `shards()`, or -1 if it has another placement.
    Shard part;
  };

  Linearizer(const TraceSchema& schema, const ShardingPlan& plan, const Tbe& tbe,
             Placement placement, OrdinalBudget& budget);

  const std::vector<Shard>& shards() const { return shards_; }
  const std::vector<Segment>& segments() const { return segments_; }
  /// The id above all linear ids, which is the sum of the shards' rows.
  LinearId sentinel() const { return first_ids_.back(); }
  int shard_of(IdOrdinal ordinal) const;

  void linearize(const BucketizedBatch& batch, Lookups& lookups);

 private:
  void make_ordinals(ConstLinearIdView ids, int shard, IdOrdinal* ordinals);

  std::vector<Shard> shards_;
  std::vector<LinearId> first_ids_{0};
  std::vector<Segment> segments_;
  bool makes_ordinals_;
  /// Gives ordinals, unless the linear ids are few enough to be the ordinals themselves.
  std::optional<IdNumbering> numbering_;
  /// Each ordinal's shard, if there is a numbering and there are several shards.
  HugeVector<std::int32_t> shard_of_ordinal_;
  std::vector<LinearId> unpruned_;
};

}  // namespace embsim
