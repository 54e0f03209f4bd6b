#include "runtime/sharding/plan_checks.h"

#include <set>
#include <utility>

#include "core/base/fields.h"
#include "core/base/text.h"

namespace embsim {
namespace {

/// Whether the ranks are those of whole hosts, one host after another and each in order.
bool are_whole_hosts(const ShardingPlan& plan, const std::vector<int>& ranks) {
  const int size = plan.ranks_per_host;
  for (int i = 0; i < std::ssize(ranks); ++i) {
    if (ranks[i] != plan.host_of(ranks[i - i % size]) * size + i % size) return false;
  }
  return ranks.size() % size == 0;
}

}  // namespace

ShardedTable& table_named(const std::string& name, const Value& place, ShardingPlan& plan) {
  constexpr std::size_t kShown = 8;
  std::vector<std::string> names;
  for (ShardedTable& table : plan.tables) {
    if (table.spec.name == name) return table;
    names.push_back(in_quotes(table.spec.name));
  }
  if (names.size() > kShown) {
    names.erase(names.begin() + kShown - 2, names.end() - 2);
    names[kShown - 2] = "...";
  }
  throw place.error("there is no table " + in_quotes(name),
                    "rename the plan's tables after those that there are: " + joined(names));
}

void require_shape(const Value& entry, const TableSpec& table, std::uint64_t rows,
                   std::uint64_t dim) {
  if (std::cmp_equal(rows, table.rows) && std::cmp_equal(dim, table.dim)) return;
  throw entry.error(fmt::format("is planned for {} x {}, but the table {} is {} x {}", rows, dim,
                                in_quotes(table.name), table.rows, table.dim),
                    table.rows_inferred
                        ? "the height was inferred from the ids; import them with `tables`, "
                          "giving the model's rows and dim"
                        : "use a plan that was made for these tables");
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

}  // namespace embsim
