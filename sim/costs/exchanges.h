#pragma once

#include <array>
#include <span>
#include <vector>

#include "sim/costs/kernel_costs.h"

// The collectives that TorchRec runs for a batch. Each sharding type has its own.
// tests/peers/against_torchrec_collectives.py holds their bytes against TorchRec's.

namespace embsim {

/// What some shards receive and give back in one batch.
struct Flow {
  Flow operator+(const Flow& more) const {
    return {bags + more.bags, ids + more.ids, elements + more.elements};
  }
  Flow operator*(double factor) const { return {bags * factor, ids * factor, elements * factor}; }

  double bags = 0;
  double ids = 0;
  double elements = 0;  ///< The elements of the shards' output.
};

/// The flows of a rank's shards of one sharding type. In TorchRec, unweighted, weighted and
/// unpooled tables are in different modules, which share no collective.
struct Traffic {
  /// Names one module's flow.
  using Module = Flow Traffic::*;
  static Module module_of(bool is_pooled, bool is_weighted) {
    if (!is_pooled) return &Traffic::unpooled;
    return is_weighted ? &Traffic::weighted : &Traffic::unweighted;
  }

  Traffic operator+(const Traffic& more) const {
    return {unweighted + more.unweighted, weighted + more.weighted, unpooled + more.unpooled};
  }
  Traffic operator*(double factor) const {
    return {unweighted * factor, weighted * factor, unpooled * factor};
  }

  Flow unweighted{}, weighted{}, unpooled{};
};
using RankTraffic = std::array<Traffic, kShardings>;

/// The type whose collectives a table takes. TorchRec's row-wise tables span all ranks, so one that
/// has just the ranks of one host travels as a table-row-wise one.
Sharding travels_as(const ShardingPlan& plan, const ShardedTable& table);

/// Adds the traffic of one table, whose `shards` have these `loads`, to that of the `ranks`.
/// Returns the bytes of the table's embeddings that each rank ends up with.
double add_traffic(const ShardingPlan& plan, int table, std::span<const Shard> shards,
                   std::span<const ShardLoad> loads, std::span<RankTraffic> ranks);

/// The collectives of each stage, which run one after another.
struct Exchanges {
  /// The bytes of all collectives, without the all-reduce.
  CollectiveBytes bytes() const;

  std::vector<Transfer> sizes{}, ids{}, output{}, gradients{};
};

/// If the batch `has_weights`, they travel with the ids of the weighted tables.
Exchanges exchanges_of(const ShardingPlan& plan, std::span<const RankTraffic> ranks,
                       bool has_weights);

}  // namespace embsim
