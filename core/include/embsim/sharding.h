#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "embsim/fields.h"

namespace embsim {

/// How a table is spread over ranks: TorchRec's `ShardingType`.
enum class Sharding : std::uint8_t {
  table_wise,         ///< The whole table is on one rank.
  row_wise,           ///< Each rank has a block of rows, by default ceil(rows / ranks) of them.
  column_wise,        ///< Several ranks each have some columns of every row.
  data_parallel,      ///< Every rank has a copy, and looks up its own samples.
  table_row_wise,     ///< Row-wise over the ranks of one host.
  table_column_wise,  ///< Column-wise over ranks of one host.
  grid,               ///< Slices of columns, each of which is row-wise over one host.
};

/// The type in which embeddings or their gradients travel between ranks: TorchRec's `CommType`.
enum class CommDtype : std::uint8_t { fp32, fp16, bf16, fp8 };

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
  /// Whether `file` or `contents` gives a plan.
  bool has_plan() const { return !file.empty() || !contents.empty(); }

  std::optional<int> ranks{};
  std::optional<Sharding> sharding{};  ///< How every table is split; table-wise by default.
  /// TOML with each table's sharding, ranks, placement and load factor, such as `plan` writes.
  std::filesystem::path file{};
  bool one_tbe_per_table = false;  ///< Gives each table a cache of its own.
  /// The ranks of each host, which are numbered one after another. By default the plan's, or 8.
  std::optional<int> ranks_per_host{};
  /// The type of the embeddings' collectives, or forward's and then backward's. By default the
  /// plan's, or fp32.
  std::vector<CommDtype> comm_dtype{};
  std::string contents{};  ///< What a plan file would hold, in place of `file`.
};
Fields fields_of(ShardingOptions& options);

}  // namespace embsim
