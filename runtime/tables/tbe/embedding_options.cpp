#include "runtime/tables/tbe/embedding_options.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/names.h"
#include "core/ops/preconditions.h"
#include "runtime/tables/tbe/row_cache.h"

namespace embsim {
namespace {

/// Far beyond any memory, and few enough that a table's bytes can be counted.
constexpr std::int64_t kMaxRows = std::int64_t{1} << 44;

const char* class_for(Module module) {
  if (module == Module::dense) return "TableBatchedEmbedding";
  return module == Module::kv ? "KeyValueEmbedding" : "ManagedCollisionEmbedding";
}

}  // namespace

Error table_error(const std::vector<TableSpec>& tables, std::size_t index, const std::string& cause,
                  const std::string& hint) {
  const std::string& name = tables[index].name;
  return {name.empty() ? fmt::format("tables[{}]", index) : "table " + in_quotes(name), cause,
          hint};
}

void require_tables(const std::vector<TableSpec>& tables, std::initializer_list<Module> modules) {
  if (tables.empty()) throw Error("tables", "is empty", "give at least one");
  for (std::size_t t = 0; t < tables.size(); ++t) {
    const TableSpec& table = tables[t];
    const auto fail = [&](const std::string& cause, const std::string& hint) {
      throw table_error(tables, t, cause, hint);
    };
    if (std::ranges::count(modules, table.module) == 0) {
      fail(fmt::format("is of module {}", name_of(table.module)),
           fmt::format("set its module to {}, or give it to a {}", name_of(*modules.begin()),
                       class_for(table.module)));
    }
    if (table.module != Module::dense && !table.name.empty() &&
        std::ranges::count(tables, table.name, &TableSpec::name) > 1)
      fail("is named twice", "checkpoints know tables by their names: give each its own");
    if (table.module == Module::kv && table.rows < 0)
      fail("cannot have " + pluralize(table.rows, "row"), "give 0 for any keys");
    if (table.module != Module::kv && (table.rows < 1 || table.rows > kMaxRows))
      fail("cannot have " + pluralize(table.rows, "row"),
           "give it from 1 to as many as fit in memory");
    if (table.dim < 1 || table.dim > kMaxDim)
      fail(fmt::format("has rows of width {}", table.dim),
           fmt::format("widths run from 1 to {}", kMaxDim));
    if (table.padding_idx &&
        (table.module != Module::dense || !in_range(*table.padding_row(), table.rows)))
      fail(fmt::format("cannot have the padding_idx {}", *table.padding_idx),
           "it is one of the rows of a dense table");
    if (!is_float(table.dtype)) fail("holds integers", "store rows as fp32, fp16 or bf16");
    if (const Pooling first = tables.front().pooling; table.pooling != first) {
      fail(fmt::format("pools by {}, but the first table by {}", name_of(table.pooling),
                       name_of(first)),
           "make a module for each kind of pooling");
    }
  }
}

void require_table_index(int index, const std::vector<TableSpec>& tables) {
  if (in_range(index, std::ssize(tables))) return;
  throw Error("index",
              fmt::format("{} names none of the {}", index, pluralize(std::ssize(tables), "table")),
              "tables are numbered from 0");
}

EmbeddingOptions with_defaults(EmbeddingOptions options, std::initializer_list<Module> modules) {
  require_tables(options.tables, modules);
  const DType lines = options.cache.precision.value_or(DType::fp32);
  for (std::size_t t = 0; t < options.tables.size(); ++t) {
    const TableSpec& table = options.tables[t];
    const BoundsCheckMode mode = options.bounds_check_mode;
    if (table.padding_idx && (mode == BoundsCheckMode::warning || mode == BoundsCheckMode::ignore))
      throw table_error(options.tables, t,
                        "has a padding_idx, but the bounds check repairs batches",
                        "set bounds_check_mode to fatal");
    if (table.placement != Placement::cached || can_cache(lines, table.dtype)) continue;
    throw table_error(options.tables, t,
                      fmt::format("is {}, which {} cache lines cannot hold", name_of(table.dtype),
                                  name_of(lines)),
                      "lines are fp32, of the table's own type, or fp16 over fp32 tables");
  }
  require_optimizer(options.optimizer);
  require_rows_allowed(options.cache.algorithm, "cache.policy");
  require_part(options.part);
  if (!options.table_seeds.empty())
    require_size(std::ssize(options.table_seeds), std::ssize(options.tables), "table_seeds");
  options.feature_table_map = spelt_out(std::move(options.feature_table_map), options.tables);
  return options;
}

}  // namespace embsim
