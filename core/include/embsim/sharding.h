#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "embsim/fields.h"

namespace embsim {

enum class Sharding : std::uint8_t {
  table_wise,   ///< The whole table is on one rank.
  row_wise,     ///< Each rank has a block of ceil(rows / ranks) rows.
  column_wise,  ///< Several ranks each have some columns of every row.
};

/// One of several modules that share their tables by rows. Each has a run of the buckets, the first
/// ones one more if they do not divide; or of a dense table, a block of ceil(rows / count) rows.
struct Part {
  int index = 0;
  int count = 1;
};

/// The bytes that all ranks hand to each collective of a step, with those that stay on their own
/// rank.
struct CollectiveBytes {
  double exchange_sizes = 0;
  double exchange_ids = 0;
  double exchange_output = 0;
  double exchange_gradients = 0;
  double all_reduce = 0;

  bool operator==(const CollectiveBytes&) const = default;
};
Fields fields_of(const CollectiveBytes& bytes);

/// With nothing set, one rank holds all the tables. Each rank's shards are grouped into TBEs as
/// TorchRec does.
struct ShardingOptions {
  std::optional<int> ranks{};
  std::optional<Sharding> sharding{};  ///< Of every table; table-wise by default.
  /// TOML with each table's sharding, ranks, placement and load factor, such as `plan` writes.
  std::filesystem::path file{};
  bool one_tbe_per_table = false;
};
Fields fields_of(ShardingOptions& options);

}  // namespace embsim
