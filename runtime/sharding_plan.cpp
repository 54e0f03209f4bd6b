#include "runtime/sharding_plan.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

#include "core/element_math.h"
#include "core/text.h"
#include "embsim/error.h"
#include "runtime/plan_file.h"

namespace embsim {
namespace {

double bytes_of(const TableSpec& table) {
  return static_cast<double>(table.rows) * table.dim * size_of(table.dtype);
}

/// The most that are equally wide, in steps of 4 columns as FBGEMM needs them.
int column_shards(int dim, int ranks) {
  int shards = ranks;
  while (shards > 1 && dim % (4 * shards) != 0) --shards;
  return shards;
}

void place_tables(ShardingPlan& plan, const std::vector<double>& weights) {
  std::vector<double> load(plan.ranks);
  const auto weight_of = [&](const ShardedTable* table) {
    return weights[table - plan.tables.data()];
  };
  const auto add_load = [&](const ShardedTable& table) {
    for (const int rank : table.ranks)
      load[rank] += weight_of(&table) / static_cast<double>(table.ranks.size());
  };
  std::vector<ShardedTable*> unplaced;
  for (ShardedTable& table : plan.tables) {
    add_load(table);
    if (table.ranks.empty()) unplaced.push_back(&table);
  }
  std::ranges::stable_sort(unplaced, std::greater(), weight_of);
  for (ShardedTable* table : unplaced) {
    std::vector<int>& ranks = table->ranks;
    ranks.resize(plan.ranks);
    std::iota(ranks.begin(), ranks.end(), 0);
    if (table->sharding != Sharding::row_wise) {
      std::ranges::stable_sort(ranks, {}, [&](int rank) { return load[rank]; });
      ranks.resize(table->sharding == Sharding::column_wise
                       ? column_shards(table->spec.dim, plan.ranks)
                       : 1);
      std::ranges::sort(ranks);
    }
    add_load(*table);
  }
}

}  // namespace

std::int64_t ShardedTable::block_rows() const {
  return sharding == Sharding::row_wise ? ceil_div<std::int64_t>(spec.rows, std::ssize(ranks))
                                        : spec.rows;
}

std::vector<Shard> ShardingPlan::shards_of(int table) const {
  const ShardedTable& own = tables[table];
  const std::int64_t block = own.block_rows();
  const int dim = own.spec.dim /
                  (own.sharding == Sharding::column_wise ? static_cast<int>(own.ranks.size()) : 1);
  std::vector<Shard> shards;
  for (const int rank : own.ranks) {
    const Row first = own.sharding == Sharding::row_wise ? block * std::ssize(shards) : 0;
    const int index = static_cast<int>(shards.size());
    if (first < own.spec.rows)
      shards.push_back({table,
                        rank,
                        first,
                        std::min(block, own.spec.rows - first),
                        dim,
                        own.sharding == Sharding::column_wise ? index * dim : 0,
                        {index}});
  }
  for (Shard& shard : shards) shard.part.count = static_cast<int>(shards.size());
  return shards;
}

std::vector<Tbe> ShardingPlan::tbes() const {
  using GroupKey = std::tuple<int, int, Sharding, DType, Pooling, int>;
  std::map<GroupKey, std::size_t> numbers;
  std::vector<Tbe> list;
  for (int t = 0; t < std::ssize(tables); ++t) {
    const ShardedTable& table = tables[t];
    for (const Shard& shard : shards_of(t)) {
      GroupKey key{shard.rank,         grouping == Grouping::one_per_table ? t : -1,
                   table.sharding,     table.spec.dtype,
                   table.spec.pooling, prefetch_pipeline && is_cached(shard) ? shard.dim : 0};
      if (grouping == Grouping::one_tbe) key = {};
      const auto [entry, is_new] = numbers.emplace(key, list.size());
      if (is_new) list.push_back({shard.rank, {}});
      list[entry->second].shards.push_back(shard);
    }
  }
  std::ranges::stable_sort(list, {}, &Tbe::rank);
  return list;
}

double ShardingPlan::load_factor_of(const Tbe& tbe, std::optional<double> given) const {
  if (grouping == Grouping::one_tbe) return given.value_or(kDefaultLoadFactor);
  double sum = 0;
  double weight = 0;
  for (const Shard& shard : tbe.shards) {
    if (!is_cached(shard)) continue;
    const ShardedTable& table = tables[shard.table];
    sum += given.value_or(table.load_factor.value_or(kDefaultLoadFactor)) *
           static_cast<double>(table.spec.rows);
    weight += static_cast<double>(table.spec.rows);
  }
  return weight > 0 ? std::min(1.0, sum / weight) : 0;
}

ShardingPlan make_sharding_plan(const std::vector<TableSpec>& tables,
                                const ShardingOptions& options, bool prefetch_pipeline,
                                std::vector<double> weights) {
  using enum ShardingPlan::Grouping;
  ShardingPlan plan{.ranks = options.ranks.value_or(1), .prefetch_pipeline = prefetch_pipeline};
  if (plan.ranks < 1 || plan.ranks > ShardingPlan::kMostRanks) {
    throw Error("--ranks", fmt::format("{} is out of range", plan.ranks), "give from 1 to 4,096");
  }
  for (const TableSpec& table : tables)
    plan.tables.push_back({table, options.sharding.value_or(Sharding::table_wise)});
  if (options.ranks || options.sharding || !options.file.empty()) plan.grouping = as_torchrec;
  if (!options.file.empty()) read_plan_file(options.file, options.ranks.has_value(), plan);
  if (options.one_tbe_per_table) plan.grouping = one_per_table;
  if (weights.empty()) std::ranges::transform(tables, std::back_inserter(weights), bytes_of);
  place_tables(plan, weights);
  return plan;
}

}  // namespace embsim
