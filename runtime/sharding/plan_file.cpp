#include "runtime/sharding/plan_file.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/strip.h>

#include <numeric>
#include <set>

#include "core/base/fields.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "runtime/sharding/plan_checks.h"
#include "runtime/sharding/torchrec_plan.h"

namespace embsim {
namespace {

constexpr std::int64_t kVersion = 2;
constexpr const char* kHint = "docs/reference/sharding.md shows a plan";

/// The sizes under a key, unless the key is absent or its list is empty.
std::optional<Value> sizes_under(const Value& entry, std::string_view key) {
  return entry.items_of(key).empty() ? std::nullopt : entry.find(key);
}

/// Reads the heights of a table's blocks, or the widths of its slices.
template <class Size>
void read_sizes(const Value& setting, Size least, Size total, std::string_view unit,
                std::vector<Size>& sizes) {
  setting.read(sizes, {static_cast<long double>(least), static_cast<long double>(total)});
  if (const auto sum = std::reduce(sizes.begin(), sizes.end(), 0.0L); sum != total)
    throw setting.error(
        fmt::format("adds up to {:.0f}, but the table has {}", sum, pluralize(total, unit)),
        "give sizes that cover the table");
}

void read_columns(const Value& entry, const ShardingPlan& plan, ShardedTable& table) {
  const int per_slice = table.sharding == Sharding::grid ? plan.ranks_per_host : 1;
  const int slices = static_cast<int>(table.ranks.size()) / per_slice;
  const int dim = table.spec.dim;
  if (const auto sizes = sizes_under(entry, "column_sizes")) {
    if (!splits_columns(table.sharding))
      throw sizes->error("is given, but its table is not split by columns",
                         R"(set sharding to "cw", "twcw" or "grid")");
    read_sizes(*sizes, 1, dim, "column", table.column_sizes);
    const int room = table.sharding == Sharding::table_column_wise ? plan.ranks_per_host
                                                                   : plan.ranks / per_slice;
    const std::int64_t given = std::ssize(table.column_sizes);
    if (slices == 0 ? given > room : given != slices)
      throw sizes->error(fmt::format("has {}, but there are ranks for {}",
                                     pluralize(given, "slice"), slices == 0 ? room : slices),
                         "name the ranks of each slice");
  } else if (splits_columns(table.sharding) && slices > 0) {
    if (dim % slices != 0)
      throw entry["ranks"].error(
          fmt::format("{} cannot share {} equally", pluralize(slices, "shard"),
                      pluralize(dim, "column")),
          "name a number of ranks that divides the width, or give column_sizes");
    if (table.sharding == Sharding::grid) table.column_sizes.assign(slices, dim / slices);
  }
}

void read_rows(const Value& sizes, const ShardingPlan& plan, ShardedTable& table) {
  if (!splits_rows(table.sharding))
    throw sizes.error("is given, but its table is not split by rows",
                      R"(set sharding to "rw", "twrw" or "grid")");
  read_sizes<std::int64_t>(sizes, 0, table.spec.rows, "row", table.row_sizes);
  const int blocks = table.sharding != Sharding::row_wise ? plan.ranks_per_host
                     : table.ranks.empty()                ? plan.ranks
                                                          : table.row_blocks();
  if (std::ssize(table.row_sizes) != blocks)
    throw sizes.error(
        fmt::format("has {}, but the rows are split over {}",
                    pluralize(std::ssize(table.row_sizes), "size"), pluralize(blocks, "rank")),
        "give one for each rank; it may be 0");
}

/// Reads the keys that a table has both in a plan file and in a result of `plan`.
ShardedTable& read_sharding(const Value& entry, std::set<std::string>& seen, ShardingPlan& plan) {
  const Value name = entry["name"];
  ShardedTable& table = table_named(name.text(), name, plan);
  if (!seen.insert(name.text()).second)
    throw name.error("names a table again", "give each one entry");
  if (entry.has("rows"))
    require_shape(entry, table.spec, entry["rows"].as<std::uint64_t>(),
                  entry["dim"].as<std::uint64_t>());

  if (const auto how = entry.find("sharding")) {
    table.sharding = parse_sharding(how->text(), how->place());
    table.sharding_is_given = true;
  }
  if (const auto ranks = entry.find("ranks")) read_ranks(*ranks, plan, table);
  read_columns(entry, plan, table);
  if (const auto sizes = sizes_under(entry, "row_sizes")) read_rows(*sizes, plan, table);

  const bool is_replicated = table.sharding == Sharding::data_parallel;
  if (is_replicated) table.spec.placement = Placement::device;
  entry.read_key("placement", table.spec.placement);
  if (is_replicated && table.spec.placement != Placement::device)
    throw entry["placement"].error("is not device, but a data-parallel table lies in HBM",
                                   "leave it out");
  entry.read_key("max_l1_cache_size", table.max_l1_cache_size, {1});
  entry.read_key("l2_cache_size", table.l2_cache_size, {0x1p-30L, 0x1p30L});
  return table;
}

void read_file_cache(const Value& entry, ShardedTable& table) {
  for (const char* key : {"load_factor", "store", "max_l1_cache_size"}) {
    if (entry.has(key) && table.spec.placement != Placement::cached)
      throw entry[key].error("is given, but its table is not cached", "leave it out");
  }
  entry.read_key("load_factor", table.load_factor, kLoadFactors);
  entry.read_key("store", table.store);
  if (table.store == Store::resident)
    throw entry["store"].error("is not dram, rocksdb or dram_ssd",
                               R"(for a table in HBM, set placement to "device")");
  // The table has the store of the plan's module even for a caller that keeps its own modules.
  const bool is_kv = entry.has("module") && entry["module"].as<Module>() == Module::kv;
  if (is_kv && table.spec.placement == Placement::cached && !table.is_key_value())
    table.store = Store::dram;
  if (table.l2_cache_size && table.store != Store::dram_ssd)
    throw entry["l2_cache_size"].error("is given, but the table's store is not dram_ssd",
                                       "leave it out");
  if (table.max_l1_cache_size && !table.is_key_value())
    throw entry["max_l1_cache_size"].error(
        "is given, but its table is not virtual and has no store",
        "size its cache with load_factor");
}

void read_result_cache(const Value& entry, ShardedTable& table) {
  read_compute_kernel(entry["compute_kernel"], table);
  if (table.l2_cache_size) table.store = Store::dram_ssd;
  if (table.spec.placement == Placement::cached && !table.max_l1_cache_size)
    entry["cache_load_factor"].read(table.load_factor, kLoadFactors);
}

void read_job(const Value& root, const ShardingOptions& options, int host_size,
              ShardingPlan& plan) {
  const auto count_of = [&](std::string_view key, std::optional<int> given, int most) {
    std::optional<int> count = given;
    root.read_key(key, count, {1, ShardingPlan::kMostRanks});
    if (given && count && std::min(*count, most) != std::min(*given, most))
      throw root[key].error(
          fmt::format("is {}, but there are {}", *count, *given),
          key == "ranks" ? kOtherRanks : "make `ranks_per_host` the plan's, or leave it out");
    return count;
  };
  plan.ranks = count_of("ranks", options.ranks, ShardingPlan::kMostRanks).value_or(1);
  plan.ranks_per_host =
      std::min(count_of("ranks_per_host", options.ranks_per_host, plan.ranks).value_or(host_size),
               plan.ranks);
  if (const auto types = root.find("comm_dtype"))
    plan.comm = comm_dtypes_of(types->is_text() ? std::vector{types->as<CommDtype>()}
                                                : types->as<std::vector<CommDtype>>(),
                               types->place());
  const auto is_set = [&](std::string_view key) { return root.has(key) && root[key].as<bool>(); };
  if (is_set("one_tbe_per_table")) plan.grouping = ShardingPlan::Grouping::one_per_table;
  plan.prefetch_pipeline |= is_set("prefetch_pipeline");
  root.read_key("optimizer", plan.optimizer);
}

Value parse_plan(const ShardingOptions& options) {
  const bool is_file = options.contents.empty();
  const std::string text = is_file ? read_file(options.file) : options.contents;
  const auto unmarked = absl::StripPrefix(text, "\xEF\xBB\xBF");  // A byte order mark.
  const bool is_json = absl::StartsWith(absl::StripLeadingAsciiWhitespace(unmarked), "{");
  return (is_json ? Value::parse_json : Value::parse_toml)(
      text, {is_file ? options.file.string() : "plan", kHint});
}

bool is_torchrec_plan(const Value& root, const ShardingOptions& options) {
  const std::vector<std::string> keys = root.keys();
  const auto holds_object = [&](const std::string& key) {
    return root.has(key) && root[key].is_object();
  };
  // A TOML file with [table] in place of [[table]] also holds nothing but objects.
  return options.file.extension() != ".toml" && !keys.empty() &&
         std::ranges::all_of(keys, holds_object);
}

/// Whether the plan is the JSON result of the job `plan`.
bool is_plan_result(const Value& root, const ShardingOptions& options) {
  return options.file.extension() != ".toml" && root.has("tables");
}

}  // namespace

void read_modules(const ShardingOptions& options, std::vector<TableSpec>& tables) {
  if (!options.has_plan()) return;
  const Value root = parse_plan(options);
  if (is_torchrec_plan(root, options)) return;
  for (const Value& entry : root.items_of(is_plan_result(root, options) ? "tables" : "table")) {
    if (!entry.has("module")) continue;
    const auto table = std::ranges::find(tables, entry["name"].text(), &TableSpec::name);
    if (table != tables.end()) entry["module"].read(table->module);
  }
}

void read_plan(const ShardingOptions& options, int host_size, ShardingPlan& plan) {
  const Value root = parse_plan(options);
  if (is_torchrec_plan(root, options)) return read_torchrec_plan(root, options, host_size, plan);

  const bool is_result = is_plan_result(root, options);
  if (!is_result) {
    root.require_version(kVersion);
    root.allow_keys({"version", "ranks", "ranks_per_host", "comm_dtype", "one_tbe_per_table",
                     "prefetch_pipeline", "optimizer", "table"});
  }
  read_job(root, options, host_size, plan);
  std::set<std::string> seen;
  for (const Value& entry : root[is_result ? "tables" : "table"].items()) {
    if (!is_result)
      entry.allow_keys({"name", "module", "sharding", "ranks", "row_sizes", "column_sizes",
                        "placement", "load_factor", "store", "max_l1_cache_size", "l2_cache_size"});
    (is_result ? read_result_cache : read_file_cache)(entry, read_sharding(entry, seen, plan));
  }
}

CommDtypes comm_dtypes_of(const std::vector<CommDtype>& types, const std::string& place) {
  if (types.empty() || types.size() > 2)
    throw Error(place, fmt::format("has {} types", types.size()),
                "give one, or forward's and backward's");
  return {types.front(), types.back()};
}

std::string to_plan_file(const ShardingPlan& plan, std::span<const TableSpec> traced) {
  std::string text = fmt::format("version = {}\nranks = {}\nranks_per_host = {}\n", kVersion,
                                 plan.ranks, plan.ranks_per_host);
  text += fmt::format("comm_dtype = [\"{}\", \"{}\"]\n", name_of(plan.comm.forward),
                      name_of(plan.comm.backward));
  text += fmt::format("one_tbe_per_table = {}\n",
                      plan.grouping == ShardingPlan::Grouping::one_per_table);
  text += fmt::format("prefetch_pipeline = {}\n", plan.prefetch_pipeline);
  if (plan.optimizer) text += fmt::format("optimizer = \"{}\"\n", name_of(*plan.optimizer));
  for (std::size_t t = 0; t < plan.tables.size(); ++t) {
    const ShardedTable& table = plan.tables[t];
    text +=
        fmt::format("\n[[table]]\nname = {}\nsharding = \"{}\"\nranks = [{}]\nplacement = \"{}\"\n",
                    toml_string(table.spec.name), name_of(table.sharding), joined(table.ranks),
                    name_of(table.spec.placement));
    if (!traced.empty() && table.spec.module != traced[t].module)
      text += fmt::format("module = \"{}\"\n", name_of(table.spec.module));
    if (!table.row_sizes.empty())
      text += fmt::format("row_sizes = [{}]\n", joined(table.row_sizes));
    if (!table.column_sizes.empty())
      text += fmt::format("column_sizes = [{}]\n", joined(table.column_sizes));
    if (table.load_factor) text += fmt::format("load_factor = {}\n", *table.load_factor);
    // A size in MiB needs a store, also for a reader that does not take the table as virtual.
    if (const auto store = table.max_l1_cache_size ? table.key_value_store() : table.store)
      text += fmt::format("store = \"{}\"\n", name_of(*store));
    if (table.max_l1_cache_size)
      text += fmt::format("max_l1_cache_size = {}\n", *table.max_l1_cache_size);
    if (table.l2_cache_size) text += fmt::format("l2_cache_size = {}\n", *table.l2_cache_size);
  }
  return text;
}

}  // namespace embsim
