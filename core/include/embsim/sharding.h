#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "embsim/fields.h"

namespace embsim {

/// How a table is spread over ranks.
enum class Sharding : std::uint8_t {
  table_wise,   ///< The whole table is on one rank.
  row_wise,     ///< Each rank has a block of ceil(rows / ranks) rows.
  column_wise,  ///< Several ranks each have some columns of every row.
};

/// Names one of `count` modules that share their tables by rows. Each part has a run of the
/// buckets, and the first have one more if the buckets do not divide evenly. Of a dense table, each
/// part has a block of ceil(rows / count) rows.
struct Part {
  int index = 0;
  int count = 1;
};

/// The bytes that all ranks together hand to each collective of a step, including the bytes that
/// stay on their own rank.
struct CollectiveBytes {
  double exchange_sizes = 0;
  double exchange_ids = 0;
  double exchange_output = 0;
  double exchange_gradients = 0;
  double all_reduce = 0;

  bool operator==(const CollectiveBytes&) const = default;
};
Fields fields_of(const CollectiveBytes& bytes);

/// How a job spreads its tables over ranks. With nothing set, one rank holds all the tables. Each
/// rank's shards are grouped into table-batched embeddings (TBEs) as in TorchRec.
struct ShardingOptions {
  std::optional<int> ranks{};
  std::optional<Sharding> sharding{};  ///< How every table is split; table-wise by default.
  /// TOML with each table's sharding, ranks, placement and load factor, such as `plan` writes.
  std::filesystem::path file{};
  bool one_tbe_per_table = false;  ///< Gives each table a cache of its own.
};
Fields fields_of(ShardingOptions& options);

}  // namespace embsim
