#include "runtime/sharding/plan_file.h"

#include <numeric>
#include <set>

#include "core/base/fields.h"
#include "core/base/text.h"

namespace embsim {
namespace {

constexpr std::int64_t kVersion = 2;
constexpr const char* kHint = "docs/reference/sharding.md shows a plan";

/// Whether the ranks are those of whole hosts, one host after another and each in order.
bool are_whole_hosts(const ShardingPlan& plan, const std::vector<int>& ranks) {
  const int size = plan.ranks_per_host;
  for (int i = 0; i < std::ssize(ranks); ++i) {
    if (ranks[i] != plan.host_of(ranks[i - i % size]) * size + i % size) return false;
  }
  return ranks.size() % size == 0;
}

void read_ranks(const Value& setting, const ShardingPlan& plan, ShardedTable& table) {
  using enum Sharding;
  setting.read(table.ranks, {0, plan.ranks - 1.0L});
  const std::vector<int>& ranks = table.ranks;
  const auto require = [&](bool holds, const std::string& cause, const std::string& hint) {
    if (!holds) throw setting.error(cause, hint);
  };
  const std::string hosts = fmt::format("a host has {}; `ranks_per_host` changes that",
                                        pluralize(plan.ranks_per_host, "rank"));
  const bool repeats = std::set(ranks.begin(), ranks.end()).size() < ranks.size();
  const bool on_one_host = std::ranges::all_of(
      ranks, [&](int rank) { return plan.host_of(rank) == plan.host_of(ranks.front()); });
  require(!ranks.empty(), "is empty", "name a rank, or leave the key out");
  switch (table.sharding) {
    case table_wise:
      return require(ranks.size() == 1, "names several for a table that is not split",
                     R"(name one, or set sharding to "rw" or "cw")");
    case row_wise:
      // TorchRec's own row-wise tables span all ranks, so this one can only be table-row-wise.
      if (plan.hosts() > 1 && on_one_host && are_whole_hosts(plan, ranks))
        table.sharding = table_row_wise;
      return require(!repeats, "names a rank twice", "a rank has one block of a table's rows");
    case data_parallel:
      return require(
          !repeats && std::ssize(ranks) == plan.ranks,
          fmt::format("does not name each of the {} once", pluralize(plan.ranks, "rank")),
          "leave it out, since a data-parallel table is on every rank");
    case table_row_wise:
      return require(on_one_host && are_whole_hosts(plan, ranks) && !repeats,
                     "is not all the ranks of one host, in order", hosts);
    case table_column_wise:
      return require(on_one_host, "names ranks of several hosts", hosts);
    case grid:
      return require(are_whole_hosts(plan, ranks),
                     "is not all the ranks of a host for each slice, in order", hosts);
    case column_wise:
      return;
  }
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
  if (const auto sizes = entry.find("column_sizes")) {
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

void read_table(const Value& entry, std::set<std::string>& seen, ShardingPlan& plan) {
  entry.allow_keys(
      {"name", "sharding", "ranks", "row_sizes", "column_sizes", "placement", "load_factor"});
  const Value name = entry["name"];
  std::vector<std::string_view> names;
  for (const ShardedTable& table : plan.tables) names.push_back(table.spec.name);
  ShardedTable& table = plan.tables[choose(name.text(), names, name.place())];
  if (!seen.insert(name.text()).second)
    throw name.error("names a table again", "give each one entry");

  if (const auto how = entry.find("sharding"))
    table.sharding = parse_sharding(how->text(), how->place());
  table.sharding_is_given |= entry.has("sharding") || entry.has("ranks");
  if (const auto ranks = entry.find("ranks")) read_ranks(*ranks, plan, table);
  read_columns(entry, plan, table);
  if (const auto sizes = entry.find("row_sizes")) read_rows(*sizes, plan, table);

  const bool is_replicated = table.sharding == Sharding::data_parallel;
  if (is_replicated) table.spec.placement = Placement::device;
  entry.read_key("placement", table.spec.placement);
  if (is_replicated && table.spec.placement != Placement::device)
    throw entry["placement"].error("is not device, but a data-parallel table lies in HBM",
                                   "leave it out");
  entry.read_key("load_factor", table.load_factor, {0, 1e300, /*excludes_least=*/true});
  if (entry.has("load_factor") && table.spec.placement != Placement::cached)
    throw entry["load_factor"].error("is given, but its table is not cached", "leave it out");
}

/// The number under a key, which must be the `given` one if there is both.
std::optional<int> read_count(const Value& root, std::string_view key, std::optional<int> given) {
  std::optional<int> count = given;
  root.read_key(key, count, {1, ShardingPlan::kMostRanks});
  if (given && count != given)
    throw root[key].error(fmt::format("is {}, but there are {}", *count, *given),
                          "use as many ranks as the plan has");
  return count;
}

Value parse_plan(const ShardingOptions& options) {
  if (options.contents.empty()) return Value::read_toml(options.file, kHint);
  const auto parse = options.contents.starts_with('{') ? Value::parse_json : Value::parse_toml;
  return parse(options.contents, {"plan", kHint});
}

}  // namespace

void read_plan(const ShardingOptions& options, int host_size, ShardingPlan& plan) {
  const Value root = parse_plan(options);
  root.require_version(kVersion);
  root.allow_keys({"version", "ranks", "ranks_per_host", "comm_dtype", "one_tbe_per_table",
                   "prefetch_pipeline", "optimizer", "table"});
  plan.ranks = read_count(root, "ranks", options.ranks).value_or(1);
  const auto within_job = [&](int count) { return std::min(count, plan.ranks); };
  plan.ranks_per_host = within_job(
      read_count(root, "ranks_per_host",
                 options.ranks_per_host ? std::optional(within_job(*options.ranks_per_host))
                                        : std::nullopt)
          .value_or(host_size));
  if (const auto types = root.find("comm_dtype"))
    plan.comm = comm_dtypes_of(types->is_text() ? std::vector{types->as<CommDtype>()}
                                                : types->as<std::vector<CommDtype>>(),
                               types->place());
  const auto is_set = [&](std::string_view key) { return root.has(key) && root[key].as<bool>(); };
  if (is_set("one_tbe_per_table")) plan.grouping = ShardingPlan::Grouping::one_per_table;
  plan.prefetch_pipeline |= is_set("prefetch_pipeline");
  root.read_key("optimizer", plan.optimizer);
  std::set<std::string> seen;
  for (const Value& entry : root["table"].items()) read_table(entry, seen, plan);
}

CommDtypes comm_dtypes_of(const std::vector<CommDtype>& types, const std::string& place) {
  if (types.empty() || types.size() > 2)
    throw Error(place, fmt::format("has {} types", types.size()),
                "give one, or forward's and backward's");
  return {types.front(), types.back()};
}

std::string to_plan_file(const ShardingPlan& plan) {
  std::string text = fmt::format("version = {}\nranks = {}\nranks_per_host = {}\n", kVersion,
                                 plan.ranks, plan.ranks_per_host);
  text += fmt::format("comm_dtype = [\"{}\", \"{}\"]\n", name_of(plan.comm.forward),
                      name_of(plan.comm.backward));
  text += fmt::format("one_tbe_per_table = {}\n",
                      plan.grouping == ShardingPlan::Grouping::one_per_table);
  text += fmt::format("prefetch_pipeline = {}\n", plan.prefetch_pipeline);
  if (plan.optimizer) text += fmt::format("optimizer = \"{}\"\n", name_of(*plan.optimizer));
  for (const ShardedTable& table : plan.tables) {
    text +=
        fmt::format("\n[[table]]\nname = {}\nsharding = \"{}\"\nranks = [{}]\nplacement = \"{}\"\n",
                    toml_string(table.spec.name), name_of(table.sharding), joined(table.ranks),
                    name_of(table.spec.placement));
    if (!table.row_sizes.empty())
      text += fmt::format("row_sizes = [{}]\n", joined(table.row_sizes));
    if (!table.column_sizes.empty())
      text += fmt::format("column_sizes = [{}]\n", joined(table.column_sizes));
    if (table.load_factor) text += fmt::format("load_factor = {}\n", *table.load_factor);
  }
  return text;
}

}  // namespace embsim
