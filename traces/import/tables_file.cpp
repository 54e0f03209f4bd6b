#include "core/portable/buckets.h"
#include "traces/format.h"
#include "traces/import/import_plan.h"
#include "traces/toml_file.h"

namespace embsim {

std::vector<TableSettings> read_tables_file(const std::filesystem::path& path,
                                            const TableSettings& defaults) {
  constexpr const char* kHint = "docs/importing.md shows a tables file";
  const toml::table root = read_toml(path, kHint);
  require_keys(root, {"table"});
  std::vector<TableSettings> tables;
  for (const toml::table* entry : tables_in(root, "table", kHint)) {
    require_keys(*entry, {"name", "columns", "rows", "dim", "dtype", "pooling", "placement",
                          "module", "buckets", "ids"});
    auto& [spec, ids, columns] = tables.emplace_back(defaults);
    if (const auto given = find(*entry, "name")) spec.name = given->text();
    if (spec.name.empty()) throw Error(place_of(entry->source()), "the table has no name", kHint);
    columns = {spec.name};
    if (const auto given = find(*entry, "columns")) columns = given->texts();
    if (const auto given = find(*entry, "rows"))
      spec.rows = given->integer(1, trace_format::kMaxRows);
    if (const auto given = find(*entry, "dim"))
      spec.dim = static_cast<int>(given->integer(1, kMaxDim));
    if (const auto given = find(*entry, "dtype")) parse_type(given->text(), given->place(), spec);
    if (const auto given = find(*entry, "pooling")) spec.pooling = given->choice<Pooling>();
    if (const auto given = find(*entry, "placement")) spec.placement = given->choice<Placement>();
    if (const auto given = find(*entry, "module")) spec.module = given->choice<Module>();
    if (const auto given = find(*entry, "buckets"))
      spec.buckets = static_cast<int>(given->integer(1, Buckets::kMost));
    if (const auto given = find(*entry, "ids")) ids = given->choice<IdMode>();
  }
  if (tables.empty()) throw Error(path.string(), "has no [[table]] entries", kHint);
  return tables;
}

}  // namespace embsim
