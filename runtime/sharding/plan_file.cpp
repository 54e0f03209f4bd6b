#include "runtime/sharding/plan_file.h"

#include <set>

#include "core/base/fields.h"
#include "core/base/text.h"

namespace embsim {
namespace {

constexpr std::int64_t kVersion = 1;
constexpr const char* kHint = "docs/reference/sharding.md shows a plan";

void read_ranks(const Value& setting, int all_ranks, ShardedTable& table) {
  setting.read(table.ranks, {0, all_ranks - 1.0L});
  const std::int64_t count = std::ssize(table.ranks);
  if (table.sharding == Sharding::table_wise && count > 1) {
    throw setting.error("names several for a table that is not split",
                        R"(name one, or set sharding to "rw" or "cw")");
  }
  if (table.sharding == Sharding::column_wise && table.spec.dim % count != 0) {
    throw setting.error(fmt::format("{} cannot share {} equally", pluralize(count, "shard"),
                                    pluralize(table.spec.dim, "column")),
                        "name a number of ranks that divides the width");
  }
  if (table.sharding == Sharding::row_wise &&
      std::set(table.ranks.begin(), table.ranks.end()).size() < table.ranks.size()) {
    throw setting.error("names a rank twice", "a rank has one block of a table's rows");
  }
}

void read_table(const Value& entry, std::set<std::string>& seen, ShardingPlan& plan) {
  entry.allow_keys({"name", "sharding", "ranks", "placement", "load_factor"});
  const Value name = entry["name"];
  std::vector<std::string_view> names;
  for (const ShardedTable& table : plan.tables) names.push_back(table.spec.name);
  ShardedTable& table = plan.tables[choose(name.text(), names, name.place())];
  if (!seen.insert(name.text()).second)
    throw name.error("names a table again", "give each one entry");

  entry.read_key("sharding", table.sharding);
  entry.read_key("placement", table.spec.placement);
  if (const auto ranks = entry.find("ranks")) read_ranks(*ranks, plan.ranks, table);
  entry.read_key("load_factor", table.load_factor, {0, 1e300, /*excludes_least=*/true});
  if (entry.has("load_factor") && table.spec.placement != Placement::cached)
    throw entry["load_factor"].error("is given, but its table is not cached", "leave it out");
}

}  // namespace

void read_plan_file(const std::filesystem::path& path, bool ranks_given, ShardingPlan& plan) {
  const Value root = Value::read_toml(path, kHint);
  root.require_version(kVersion);
  root.allow_keys(
      {"version", "ranks", "one_tbe_per_table", "prefetch_pipeline", "optimizer", "table"});
  const int ranks = plan.ranks;
  root.read_key("ranks", plan.ranks, {1, ShardingPlan::kMostRanks});
  if (ranks_given && ranks != plan.ranks) {
    throw root["ranks"].error(fmt::format("is {}, but there are {}", plan.ranks, ranks),
                              "use as many ranks as the plan has");
  }
  const auto is_set = [&](std::string_view key) { return root.has(key) && root[key].as<bool>(); };
  if (is_set("one_tbe_per_table")) plan.grouping = ShardingPlan::Grouping::one_per_table;
  plan.prefetch_pipeline |= is_set("prefetch_pipeline");
  root.read_key("optimizer", plan.optimizer);
  std::set<std::string> seen;
  for (const Value& entry : root["table"].items()) read_table(entry, seen, plan);
}

std::string to_plan_file(const ShardingPlan& plan) {
  std::string text =
      fmt::format("version = {}\nranks = {}\none_tbe_per_table = {}\n", kVersion, plan.ranks,
                  plan.grouping == ShardingPlan::Grouping::one_per_table);
  text += fmt::format("prefetch_pipeline = {}\n", plan.prefetch_pipeline);
  if (plan.optimizer) text += fmt::format("optimizer = \"{}\"\n", name_of(*plan.optimizer));
  for (const ShardedTable& table : plan.tables) {
    text +=
        fmt::format("\n[[table]]\nname = {}\nsharding = \"{}\"\nranks = [{}]\nplacement = \"{}\"\n",
                    toml_string(table.spec.name), name_of(table.sharding), joined(table.ranks),
                    name_of(table.spec.placement));
    if (table.load_factor) text += fmt::format("load_factor = {}\n", *table.load_factor);
  }
  return text;
}

}  // namespace embsim
