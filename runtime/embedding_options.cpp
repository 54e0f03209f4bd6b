#include "runtime/embedding_options.h"

#include <algorithm>
#include <numeric>

#include "core/names.h"
#include "core/preconditions.h"
#include "core/row_cache.h"
#include "core/text.h"

namespace embsim {
namespace {

/// Far beyond any memory, and few enough that a table's bytes can be counted.
constexpr std::int64_t kMaxRows = std::int64_t{1} << 44;

void require_table(const TableSpec& table, const EmbeddingOptions& options) {
  const auto fail = [&](const std::string& cause, const std::string& hint) {
    const auto number = &table - options.tables.data();
    throw Error(
        table.name.empty() ? formatted("tables[{}]", number) : "table " + in_quotes(table.name),
        cause, hint);
  };
  if (table.rows < 1 || table.rows > kMaxRows) {
    fail("cannot have " + counted(table.rows, "row"), "give it from 1 to as many as fit in memory");
  }
  if (table.dim < 1 || table.dim > kMaxDim) {
    fail(formatted("has rows of width {}", table.dim),
         formatted("widths run from 1 to {}", kMaxDim));
  }
  if (!is_float(table.dtype)) fail("holds integers", "store rows as fp32, fp16 or bf16");
  if (table.module != Module::dense) {
    fail(formatted("is of module {}", name_of(table.module)),
         "TableBatchedEmbedding holds dense tables");
  }
  if (const Pooling first = options.tables.front().pooling; table.pooling != first) {
    fail(
        formatted("pools by {}, but the first table by {}", name_of(table.pooling), name_of(first)),
        "make a module for each kind of pooling");
  }
  const DType lines = options.cache.precision.value_or(DType::fp32);
  if (table.placement == Placement::cached && !can_cache(lines, table.dtype)) {
    fail(formatted("is {}, which {} cache lines cannot hold", name_of(table.dtype), name_of(lines)),
         "lines are fp32, of the table's own type, or fp16 over fp32 tables");
  }
}

}  // namespace

DType line_type(const EmbeddingOptions& options) {
  std::optional<DType> common;
  for (const TableSpec& table : options.tables) {
    if (table.placement != Placement::cached) continue;
    common = common.value_or(table.dtype) == table.dtype ? table.dtype : DType::fp32;
  }
  return options.cache.precision.value_or(common.value_or(DType::fp32));
}

EmbeddingOptions completed(EmbeddingOptions options) {
  if (options.tables.empty()) throw Error("tables", "is empty", "give at least one");
  for (const TableSpec& table : options.tables) require_table(table, options);
  require_optimizer(options.optimizer);
  require_rows_allowed(options.cache.algorithm, "cache.algorithm");

  if (options.feature_table_map.empty()) {
    options.feature_table_map.resize(options.tables.size());
    std::iota(options.feature_table_map.begin(), options.feature_table_map.end(), 0);
  }
  return options;
}

}  // namespace embsim
