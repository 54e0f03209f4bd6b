#include "runtime/sharding/sharding_plan.h"

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <set>
#include <tuple>

#include "core/base/text.h"
#include "embsim/cache.h"
#include "embsim/error.h"
#include "runtime/sharding/plan_file.h"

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

Routing ShardedTable::routing() const {
  const int shards = sharding == Sharding::row_wise ? static_cast<int>(ranks.size()) : 1;
  if (shards == 1) return {};
  if (spec.is_virtual() && spec.buckets > 0)
    return {Buckets::over(spec.rows, spec.buckets), shards};
  return Routing::by_blocks(spec.rows, shards);
}

RowRange ShardedTable::rows_of(int index) const {
  const Routing own = routing();
  if (own.shards == 1) return {0, spec.rows};
  const auto start = [&](int shard) {
    const std::int64_t buckets = EvenSplit{own.buckets.count, own.shards}.first(shard);
    return buckets == own.buckets.count ? spec.rows
                                        : std::min(spec.rows, buckets * own.buckets.size);
  };
  return {start(index), start(index + 1) - start(index)};
}

std::vector<Shard> ShardingPlan::shards_of(int table) const {
  const ShardedTable& own = tables[table];
  const bool by_columns = own.sharding == Sharding::column_wise;
  const int dim = own.spec.dim / (by_columns ? static_cast<int>(own.ranks.size()) : 1);
  std::vector<Shard> shards;
  for (int index = 0; index < std::ssize(own.ranks); ++index) {
    const auto [first, rows] = own.rows_of(index);
    if (rows > 0)
      shards.push_back(
          {table, own.ranks[index], first, rows, dim, by_columns ? index * dim : 0, {index}});
  }
  for (Shard& shard : shards) shard.part.count = static_cast<int>(shards.size());
  return shards;
}

std::vector<Tbe> ShardingPlan::tbes() const {
  using Kind = std::tuple<int, int, Sharding, DType, Quantization, Pooling, bool>;
  std::vector<std::pair<Kind, Shard>> all;
  std::map<Kind, int> first_cached_width;
  for (int t = 0; t < std::ssize(tables); ++t) {
    const TableSpec& spec = tables[t].spec;
    const int own = grouping == Grouping::one_per_table ? t : -1;
    for (const Shard& shard : shards_of(t)) {
      const Kind kind{shard.rank,        own,          tables[t].sharding, spec.dtype,
                      spec.quantization, spec.pooling, spec.is_virtual()};
      all.emplace_back(kind, shard);
      if (is_cached(shard)) first_cached_width.emplace(kind, shard.dim);
    }
  }
  std::map<std::pair<Kind, int>, std::size_t> numbers;
  std::vector<Tbe> list;
  for (const auto& [kind, shard] : all) {
    // Virtual tables have a kernel of their own, whose tables all have one width.
    int width = tables[shard.table].spec.is_virtual() ? shard.dim : 0;
    if (prefetch_pipeline && is_cached(shard)) width = shard.dim;
    if (prefetch_pipeline && width == 0 && !parts_uncached) width = first_cached_width[kind];
    const auto [entry, is_new] = numbers.emplace(std::pair(kind, width), list.size());
    if (is_new) list.push_back({shard.rank, {}});
    list[entry->second].shards.push_back(shard);
  }
  std::ranges::stable_sort(list, {}, &Tbe::rank);
  return list;
}

double ShardingPlan::load_factor_of(const Tbe& tbe, std::optional<double> given) const {
  std::set<double> factors;
  double sum = 0;
  double weight = 0;
  for (const Shard& shard : tbe.shards) {
    if (!is_cached(shard)) continue;
    const ShardedTable& table = tables[shard.table];
    const double factor = given.value_or(table.load_factor.value_or(kDefaultLoadFactor));
    factors.insert(factor);
    sum += factor * static_cast<double>(table.spec.rows);
    weight += static_cast<double>(table.spec.rows);
  }
  if (factors.size() == 1) return *factors.begin();  // Rounding in the mean could cost a set.
  return weight > 0 ? sum / weight : 0;
}

std::int64_t ShardingPlan::cache_rows_of(const Tbe& tbe, std::int64_t rows,
                                         std::optional<double> given) const {
  const double factor = load_factor_of(tbe, given);
  const std::int64_t lines = cache_sets_for(rows, factor, /*ways=*/1);
  const TableSpec& first = tables[tbe.shards.front().table].spec;
  if (!first.is_virtual()) return lines;
  if (lines > std::numeric_limits<CacheLine>::max()) {
    throw Error(
        "table " + in_quotes(first.name),
        fmt::format("is virtual, and {} of its ids are more than any cache holds", factor),
        "give `sharding` a file from `embsim plan`, or a far smaller `load_factor`; a replay "
        "also takes `cache_rows`");
  }
  return std::max<std::int64_t>(1, lines / kCacheWays) * kCacheWays;  // TorchRec rounds these down.
}

ShardingPlan make_sharding_plan(const std::vector<TableSpec>& tables,
                                const ShardingOptions& options, bool prefetch_pipeline,
                                std::vector<double> weights) {
  using enum ShardingPlan::Grouping;
  ShardingPlan plan{.ranks = options.ranks.value_or(1), .prefetch_pipeline = prefetch_pipeline};
  if (plan.ranks < 1 || plan.ranks > ShardingPlan::kMostRanks) {
    throw Error("ranks", fmt::format("{} is out of range", plan.ranks), "give from 1 to 4,096");
  }
  for (const TableSpec& table : tables)
    plan.tables.push_back(
        {table, options.sharding.value_or(table.is_virtual() ? Sharding::row_wise
                                                             : Sharding::table_wise)});
  plan.parts_uncached = options.ranks || options.sharding || !options.file.empty();
  if (!options.file.empty()) read_plan_file(options.file, options.ranks.has_value(), plan);
  if (options.one_tbe_per_table) plan.grouping = one_per_table;
  if (weights.empty()) std::ranges::transform(tables, std::back_inserter(weights), bytes_of);
  place_tables(plan, weights);
  return plan;
}

}  // namespace embsim
