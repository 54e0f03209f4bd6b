#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/names.h"
#include "core/portable/buckets.h"
#include "embsim/sharding.h"
#include "embsim/table.h"
#include "runtime/sharding/router.h"

namespace embsim {

/// The part of a table that one rank holds.
struct Shard {
  int table;
  int rank;
  Row first_row;
  std::int64_t rows;
  int dim;
  int first_column = 0;
  Part part{};  ///< The shard's place among its table's shards.
};

/// Shards that are looked up together. Those of cached tables share one cache.
struct Tbe {
  int rank;
  std::vector<Shard> shards;
};

struct ShardedTable {
  TableSpec spec;
  Sharding sharding = Sharding::table_wise;
  std::vector<int> ranks{};  ///< The rank of each shard.
  std::optional<double> load_factor{};

  /// The rows that shard `index` holds. Of a virtual table, those are whole buckets.
  RowRange rows_of(int index) const;
  /// Which shard holds each row.
  Routing routing() const;
};

/// What the collectives take for each id, bag and feature of a shard.
struct WireBytes {
  /// The bytes of so many ids and bags, as a KeyedJaggedTensor has them.
  static constexpr std::int64_t of_ids(std::int64_t ids, std::int64_t bags, bool weighted) {
    return (weighted ? 12 : 8) * ids + 4 * bags;
  }
  /// The bytes in which a rank says how many bags and ids will come.
  static constexpr std::int64_t kSizes = 16;
};

/// Where each table's rows are, and which share a TBE.
struct ShardingPlan {
  enum class Grouping : std::uint8_t { as_torchrec, one_per_table };
  static constexpr int kMostRanks = 1 << 12;
  /// FBGEMM's default share of a table's rows that is cached.
  static constexpr double kDefaultLoadFactor = 0.2;

  /// A table's shards, in the order of their rows or columns. A rank that gets no rows has no
  /// shard.
  std::vector<Shard> shards_of(int table) const;
  /// All ranks' TBEs, ordered by rank.
  std::vector<Tbe> tbes() const;
  /// A TBE's load factor: the mean over its cached shards, each weighted by its whole table's
  /// height. `given` replaces every table's own factor.
  double load_factor_of(const Tbe& tbe, std::optional<double> given = {}) const;
  /// The rows of a TBE's cache, before they are rounded up to sets. `rows` are its cached shards'.
  std::int64_t cache_rows_of(const Tbe& tbe, std::int64_t rows,
                             std::optional<double> given = {}) const;
  bool is_cached(const Shard& shard) const {
    return tables[shard.table].spec.placement == Placement::cached;
  }

  int ranks = 1;
  std::vector<ShardedTable> tables{};
  Grouping grouping = Grouping::as_torchrec;
  std::optional<OptimizerType> optimizer{};  ///< The optimizer that the plan's file names.
  /// Whether caches prefetch ahead. A TBE's cached tables then all have one width.
  bool prefetch_pipeline = false;
  /// Whether `prefetch_pipeline` also gives the uncached tables a TBE of their own, as in TorchRec.
  /// With no ranks or sharding given they stay beside the cached ones, as in FBGEMM's own module.
  bool parts_uncached = true;
};

/// Shards and places tables. By default a virtual table is row-wise, as TorchRec needs it, and any
/// other table-wise. Tables that are not given ranks go to the ranks with the least weight so far,
/// the heaviest first. A table weighs its bytes, unless `weights` has an entry for each.
ShardingPlan make_sharding_plan(const std::vector<TableSpec>& tables,
                                const ShardingOptions& options, bool prefetch_pipeline,
                                std::vector<double> weights = {});

}  // namespace embsim
