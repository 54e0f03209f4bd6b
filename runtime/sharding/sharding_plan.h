#pragma once

#include <cstdint>
#include <optional>
#include <tuple>
#include <vector>

#include "core/names.h"
#include "core/portable/buckets.h"
#include "embsim/eviction.h"
#include "embsim/sharding.h"
#include "embsim/table.h"
#include "runtime/sharding/router.h"

namespace embsim {

inline constexpr std::size_t kShardings = kNames<Sharding>.size();

constexpr bool splits_rows(Sharding sharding) {
  using enum Sharding;
  return sharding == row_wise || sharding == table_row_wise || sharding == grid;
}
constexpr bool splits_columns(Sharding sharding) {
  using enum Sharding;
  return sharding == column_wise || sharding == table_column_wise || sharding == grid;
}

/// The types in which embeddings go to the dense model, and their gradients come back.
struct CommDtypes {
  CommDtype forward = CommDtype::fp32;
  CommDtype backward = CommDtype::fp32;
};

/// The part of a table that one rank holds.
struct Shard {
  int table;
  int rank;
  Row first_row;
  std::int64_t rows;
  int dim;
  int first_column = 0;
  Part part{};     ///< The shard's place among its table's shards.
  int block = 0;   ///< Which of the table's blocks of rows this is, as `Routing` numbers them.
  Part samples{};  ///< The share of each batch that the shard serves: all, unless it is a replica.
};

/// Shards that are looked up together. Those of cached tables share one cache.
struct Tbe {
  int rank;
  std::vector<Shard> shards;
};

/// A table as slices of columns, each of which is cut into the same blocks of rows. A data-parallel
/// table is one such block, with a replica on each rank.
struct ShardedTable {
  int column_slices() const;
  int row_blocks() const {
    return splits_rows(sharding) ? static_cast<int>(ranks.size()) / column_slices() : 1;
  }
  /// The rows of one block. Of a virtual table, those are whole buckets.
  RowRange rows_of(int block) const;
  /// Which block holds each row.
  Routing routing() const;
  /// Whether TorchRec looks the table up with its key-value kernel, which has TBEs of its own.
  bool is_key_value() const { return store.has_value() || spec.is_virtual(); }
  /// The store of a key-value table, or nothing for any other table.
  std::optional<Store> key_value_store() const {
    return spec.is_virtual() ? store.value_or(Store::dram) : store;
  }

  TableSpec spec;
  Sharding sharding = Sharding::table_wise;
  std::vector<int> ranks{};  ///< The rank of each shard: by slice of columns, and then by block.
  std::optional<double> load_factor{};
  std::vector<std::int64_t> row_sizes{};  ///< The height of each block, unless they are even.
  /// The width of each slice. A grid always has them, and other tables only if they are uneven.
  std::vector<int> column_sizes{};
  /// Where a key-value table's rows lie behind its cache. A virtual table's are in DRAM by default.
  std::optional<Store> store{};
  /// The most MiB of the cache of a key-value table's TBE, as in TorchRec's `KeyValueParams`.
  std::optional<std::int64_t> max_l1_cache_size{};
  /// Whether the user chose the sharding, and the ranks. A search keeps what the user chose.
  bool sharding_is_given = false;
  bool ranks_are_given = false;
  /// The GiB of DRAM that the TBE of a `dram_ssd` table has on each rank, as in `KeyValueParams`.
  std::optional<double> l2_cache_size{};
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

  static constexpr int kDefaultRanksPerHost = 8;

  int hosts() const { return ceil_div(ranks, ranks_per_host); }
  int host_of(int rank) const { return rank / ranks_per_host; }
  /// The ranks of a host, in order. The last host may have fewer than the others.
  std::vector<int> ranks_of_host(int host) const;
  /// A table's shards, in the order of its `ranks`. A rank that gets no rows has no shard.
  std::vector<Shard> shards_of(int table) const;
  /// What the shards of a rank must have in common to share a TBE. The first member is the table if
  /// that has a TBE of its own, and the last is the width if that matters.
  using TbeKey =
      std::tuple<int, Sharding, DType, Quantization, Pooling, std::optional<bool>,
                 std::optional<Store>, std::optional<std::int64_t>, std::optional<double>, int>;
  TbeKey tbe_key(const Shard& shard) const;
  /// All ranks' TBEs, ordered by rank.
  std::vector<Tbe> tbes() const;
  /// A TBE's load factor: the mean over its cached shards, each weighted by its whole table's
  /// height. `given` replaces every table's own factor, and `max_l1_cache_size` caps the result.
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
  int ranks_per_host = 1;
  CommDtypes comm{};
};

/// The most slices of one width that so many ranks can take, in steps of 4 columns as FBGEMM needs.
int most_column_slices(int dim, int ranks);

/// Shards and places tables. By default a virtual table is row-wise, as TorchRec needs it, and any
/// other table-wise. Tables that are not given ranks go to the ranks or hosts with the least weight
/// so far, the heaviest first. A table weighs its bytes, unless `weights` has an entry for each.
/// `host_size` is the ranks of a host, unless the options or their plan give those.
ShardingPlan make_sharding_plan(const std::vector<TableSpec>& tables,
                                const ShardingOptions& options, bool prefetch_pipeline,
                                std::vector<double> weights = {},
                                int host_size = ShardingPlan::kDefaultRanksPerHost);

}  // namespace embsim
