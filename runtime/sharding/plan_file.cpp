#include "runtime/sharding/plan_file.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <sstream>

#include "core/base/text.h"
#include "traces/toml_file.h"

namespace embsim {
namespace {

constexpr std::int64_t kVersion = 1;
constexpr const char* kHint = "docs/sharding.md shows a plan";

void read_ranks(const Setting& setting, int all_ranks, ShardedTable& table) {
  for (const std::int64_t rank : setting.integers(0, all_ranks - 1))
    table.ranks.push_back(static_cast<int>(rank));
  const std::int64_t count = std::ssize(table.ranks);
  if (table.sharding == Sharding::table_wise && count > 1) {
    throw Error(setting.place(), "names several for a table that is not split",
                R"(name one, or set sharding to "rw" or "cw")");
  }
  if (table.sharding == Sharding::column_wise && table.spec.dim % count != 0) {
    throw Error(setting.place(),
                fmt::format("{} cannot share {} equally", pluralize(count, "shard"),
                            pluralize(table.spec.dim, "column")),
                "name a number of ranks that divides the width");
  }
  if (table.sharding == Sharding::row_wise &&
      std::set(table.ranks.begin(), table.ranks.end()).size() < table.ranks.size()) {
    throw Error(setting.place(), "names a rank twice", "a rank has one block of a table's rows");
  }
}

void read_table(const toml::table& entry, std::set<std::string>& seen, ShardingPlan& plan) {
  require_keys(entry, {"name", "sharding", "ranks", "placement", "load_factor"});
  const auto name = find(entry, "name");
  if (!name) throw Error(place_of(entry.source()), "the table has no name", kHint);
  std::vector<std::string_view> names;
  for (const ShardedTable& table : plan.tables) names.push_back(table.spec.name);
  ShardedTable& table = plan.tables[choose(name->text(), names, name->place())];
  if (!seen.insert(name->text()).second)
    throw Error(name->place(), "names a table again", "give each one entry");

  if (const auto sharding = find(entry, "sharding")) table.sharding = sharding->choice<Sharding>();
  if (const auto placement = find(entry, "placement"))
    table.spec.placement = placement->choice<Placement>();
  if (const auto ranks = find(entry, "ranks")) read_ranks(*ranks, plan.ranks, table);
  if (const auto factor = find(entry, "load_factor")) {
    const double share = factor->number();
    if (!(share > 0 && std::isfinite(share)) || table.spec.placement != Placement::cached) {
      throw Error(factor->place(), "is not a positive number, or its table is not cached",
                  "give a cached table the share of its rows");
    }
    table.load_factor = share;
  }
}

std::string as_toml(const std::string& text) {
  std::ostringstream out;
  out << toml::toml_formatter(toml::value(text), toml::format_flags::allow_unicode_strings);
  return out.str();
}

}  // namespace

void read_plan_file(const std::filesystem::path& path, bool ranks_given, ShardingPlan& plan) {
  const toml::table root = read_toml(path, kHint);
  require_version(root, kVersion);
  require_keys(
      root, {"version", "ranks", "one_tbe_per_table", "prefetch_pipeline", "optimizer", "table"});
  if (const auto setting = find(root, "ranks")) {
    const auto ranks = static_cast<int>(setting->integer(1, ShardingPlan::kMostRanks));
    if (ranks_given && ranks != plan.ranks) {
      throw Error(setting->place(), fmt::format("is {}, but there are {}", ranks, plan.ranks),
                  "use as many ranks as the plan has");
    }
    plan.ranks = ranks;
  }
  if (const auto apart = find(root, "one_tbe_per_table"); apart && apart->flag()) {
    plan.grouping = ShardingPlan::Grouping::one_per_table;
  }
  if (const auto prefetch = find(root, "prefetch_pipeline"))
    plan.prefetch_pipeline |= prefetch->flag();
  if (const auto optimizer = find(root, "optimizer"))
    plan.optimizer = optimizer->choice<OptimizerType>();
  const auto entries = tables_in(root, "table", kHint);
  if (entries.empty()) throw Error(path.string(), "has no [[table]] entries", kHint);
  std::set<std::string> seen;
  for (const toml::table* entry : entries) read_table(*entry, seen, plan);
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
                    as_toml(table.spec.name), name_of(table.sharding), joined(table.ranks),
                    name_of(table.spec.placement));
    if (table.load_factor) text += fmt::format("load_factor = {}\n", *table.load_factor);
  }
  return text;
}

}  // namespace embsim
