#include "runtime/sharding/sharding_plan.h"

#include <algorithm>
#include <cmath>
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

/// The `count` of the `places` with the least load, in ascending order.
std::vector<int> least_loaded(std::vector<int> places, int count, const std::vector<double>& load) {
  std::ranges::stable_sort(places, {}, [&](int place) { return load[place]; });
  places.resize(count);
  std::ranges::sort(places);
  return places;
}

std::vector<int> first_numbers(int count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

void choose_ranks(const ShardingPlan& plan, const std::vector<double>& load, ShardedTable& table) {
  using enum Sharding;
  const int dim = table.spec.dim;
  const auto slices = [&](int places) {
    return table.column_sizes.empty() ? most_column_slices(dim, places)
                                      : static_cast<int>(table.column_sizes.size());
  };
  const std::vector<int> whole_hosts = first_numbers(plan.ranks / plan.ranks_per_host);
  std::vector<double> host_load(plan.hosts());
  for (int rank = 0; rank < plan.ranks; ++rank) host_load[plan.host_of(rank)] += load[rank];
  const std::vector<int> host = plan.ranks_of_host(least_loaded(whole_hosts, 1, host_load).front());

  table.ranks = table.sharding == table_row_wise || table.sharding == table_column_wise
                    ? host
                    : first_numbers(plan.ranks);
  if (table.sharding == grid) {
    const int count = slices(static_cast<int>(whole_hosts.size()));
    if (table.column_sizes.empty()) table.column_sizes.assign(count, dim / count);
    table.ranks.clear();
    for (const int own : least_loaded(whole_hosts, count, host_load))
      std::ranges::copy(plan.ranks_of_host(own), std::back_inserter(table.ranks));
  } else if (table.sharding == table_wise || splits_columns(table.sharding)) {
    const int count =
        table.sharding == table_wise ? 1 : slices(static_cast<int>(table.ranks.size()));
    table.ranks = least_loaded(table.ranks, count, load);
  }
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
    table.ranks_are_given = !table.ranks.empty();
    if (table.ranks.empty()) unplaced.push_back(&table);
  }
  std::ranges::stable_sort(unplaced, std::greater(), weight_of);
  for (ShardedTable* table : unplaced) {
    choose_ranks(plan, load, *table);
    add_load(*table);
  }
}

/// A replica is an ordinary parameter of the model, and so lies in HBM whole.
void place_replicas(ShardedTable& table) {
  if (table.sharding != Sharding::data_parallel) return;
  if (table.spec.is_virtual())
    throw Error("table " + in_quotes(table.spec.name), "is virtual, so it cannot be data-parallel",
                "shard it row-wise");
  table.spec.placement = Placement::device;
}

}  // namespace

int most_column_slices(int dim, int ranks) {
  int slices = ranks;
  while (slices > 1 && dim % (4 * slices) != 0) --slices;
  return slices;
}

int ShardedTable::column_slices() const {
  if (sharding == Sharding::grid) return static_cast<int>(column_sizes.size());
  return splits_columns(sharding) ? static_cast<int>(ranks.size()) : 1;
}

Routing ShardedTable::routing() const {
  const int blocks = row_blocks();
  if (blocks == 1) return {};
  if (!row_sizes.empty()) {
    Routing uneven{.shards = blocks};
    std::partial_sum(row_sizes.begin(), row_sizes.end(), std::back_inserter(uneven.block_ends));
    return uneven;
  }
  if (spec.is_virtual() && spec.buckets > 0)
    return {Buckets::over(spec.rows, spec.buckets), blocks};
  return Routing::by_blocks(spec.rows, blocks);
}

RowRange ShardedTable::rows_of(int block) const {
  if (!row_sizes.empty())
    return {std::reduce(row_sizes.begin(), row_sizes.begin() + block), row_sizes[block]};
  const Routing own = routing();
  if (own.shards == 1) return {0, spec.rows};
  const auto start = [&](int shard) {
    const std::int64_t buckets = EvenSplit{own.buckets.count, own.shards}.first(shard);
    return buckets == own.buckets.count ? spec.rows
                                        : std::min(spec.rows, buckets * own.buckets.size);
  };
  return {start(block), start(block + 1) - start(block)};
}

std::vector<int> ShardingPlan::ranks_of_host(int host) const {
  std::vector<int> own(std::min(ranks_per_host, ranks - host * ranks_per_host));
  std::iota(own.begin(), own.end(), host * ranks_per_host);
  return own;
}

std::vector<Shard> ShardingPlan::shards_of(int table) const {
  const ShardedTable& own = tables[table];
  const int count = static_cast<int>(own.ranks.size());
  const int blocks = own.row_blocks();
  const bool is_replicated = own.sharding == Sharding::data_parallel;
  std::vector<Shard> shards;
  for (int index = 0, column = 0; index < count; ++index) {
    const int block = index % blocks;
    const int dim = own.column_sizes.empty() ? own.spec.dim / own.column_slices()
                                             : own.column_sizes[index / blocks];
    const auto [first, rows] = own.rows_of(block);
    if (rows > 0)
      shards.push_back({table,
                        own.ranks[index],
                        first,
                        rows,
                        dim,
                        column,
                        {index},
                        block,
                        is_replicated ? Part{own.ranks[index], count} : Part{}});
    if (block == blocks - 1 && !is_replicated) column += dim;
  }
  for (Shard& shard : shards) shard.part.count = static_cast<int>(shards.size());
  return shards;
}

ShardingPlan::TbeKey ShardingPlan::tbe_key(const Shard& shard) const {
  const ShardedTable& table = tables[shard.table];
  const TableSpec& spec = table.spec;
  // The tables of a key-value TBE all have one width.
  const bool by_width = table.is_key_value() || (prefetch_pipeline && is_cached(shard));
  return {grouping == Grouping::one_per_table ? shard.table : -1,
          table.sharding,
          spec.dtype,
          spec.quantization,
          spec.pooling,
          spec.weighted,
          table.key_value_store(),
          table.max_l1_cache_size,
          table.l2_cache_size,
          by_width ? shard.dim : 0};
}

std::vector<Tbe> ShardingPlan::tbes() const {
  using Kind = std::pair<int, TbeKey>;
  std::vector<std::pair<Kind, Shard>> all;
  std::map<Kind, Kind>
      first_cached;  // By the kind that a cached shard would have without its cache.
  for (int t = 0; t < std::ssize(tables); ++t) {
    for (const Shard& shard : shards_of(t)) {
      const Kind kind = all.emplace_back(Kind(shard.rank, tbe_key(shard)), shard).first;
      if (parts_uncached || !is_cached(shard)) continue;
      Kind uncached = kind;
      std::get<std::tuple_size_v<TbeKey> - 1>(uncached.second) = 0;
      first_cached.emplace(uncached, kind);
    }
  }
  std::map<Kind, std::size_t> numbers;
  std::vector<Tbe> list;
  for (const auto& [kind, shard] : all) {
    const auto beside = first_cached.find(kind);
    const auto [entry, is_new] =
        numbers.emplace(beside == first_cached.end() ? kind : beside->second, list.size());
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
  double rows = 0;
  for (const Shard& shard : tbe.shards) {
    if (!is_cached(shard)) continue;
    const ShardedTable& table = tables[shard.table];
    const double factor = given.value_or(table.load_factor.value_or(kDefaultLoadFactor));
    factors.insert(factor);
    sum += factor * static_cast<double>(table.spec.rows);
    weight += static_cast<double>(table.spec.rows);
    rows += static_cast<double>(shard.rows);
  }
  if (factors.empty()) return 0;
  // Rounding in the mean could cost a set. The cap has half a line to spare for the same reason.
  const double mean = factors.size() == 1 ? *factors.begin() : sum / weight;
  const ShardedTable& first = tables[tbe.shards.front().table];
  if (!first.max_l1_cache_size) return mean;
  const double lines = static_cast<double>(*first.max_l1_cache_size) * (1 << 20) /
                       tbe.shards.front().dim / size_of(first.spec.dtype);
  return std::min(mean, (std::floor(lines) + 0.5) / rows);
}

std::int64_t ShardingPlan::cache_rows_of(const Tbe& tbe, std::int64_t rows,
                                         std::optional<double> given) const {
  const double factor = load_factor_of(tbe, given);
  const std::int64_t lines = cache_sets_for(rows, factor, /*ways=*/1);
  if (!tables[tbe.shards.front().table].is_key_value()) return lines;
  const TableSpec& first = tables[tbe.shards.front().table].spec;
  if (first.is_virtual() && lines > std::numeric_limits<CacheLine>::max()) {
    throw Error(
        "table " + in_quotes(first.name),
        fmt::format("is virtual, and {} of its ids are more than any cache holds", factor),
        "give `sharding` a file from `embsim plan`, or a far smaller `load_factor`; replay and "
        "pipeline also take `cache_rows`");
  }
  return std::max<std::int64_t>(1, lines / kCacheWays) * kCacheWays;  // TorchRec rounds these down.
}

ShardingPlan make_sharding_plan(const std::vector<TableSpec>& tables,
                                const ShardingOptions& options, bool prefetch_pipeline,
                                std::vector<double> weights, int host_size) {
  using enum ShardingPlan::Grouping;
  ShardingPlan plan{.ranks = options.ranks.value_or(1), .prefetch_pipeline = prefetch_pipeline};
  if (plan.ranks < 1 || plan.ranks > ShardingPlan::kMostRanks) {
    throw Error("ranks", fmt::format("{} is out of range", plan.ranks), "give from 1 to 4,096");
  }
  if (options.ranks_per_host.value_or(1) < 1)
    throw Error("ranks_per_host", fmt::format("{} is out of range", *options.ranks_per_host),
                "give at least 1");
  for (const TableSpec& table : tables)
    plan.tables.push_back(
        {table, options.sharding.value_or(table.is_virtual() ? Sharding::row_wise
                                                             : Sharding::table_wise)});
  for (ShardedTable& table : plan.tables) table.sharding_is_given = options.sharding.has_value();
  plan.parts_uncached = options.ranks || options.sharding || options.has_plan();
  plan.ranks_per_host = std::min(options.ranks_per_host.value_or(host_size), plan.ranks);
  if (options.has_plan()) read_plan(options, host_size, plan);
  if (options.one_tbe_per_table) plan.grouping = one_per_table;
  if (!options.comm_dtype.empty()) plan.comm = comm_dtypes_of(options.comm_dtype, "comm_dtype");
  std::ranges::for_each(plan.tables, place_replicas);
  if (weights.empty()) std::ranges::transform(tables, std::back_inserter(weights), bytes_of);
  place_tables(plan, weights);
  return plan;
}

}  // namespace embsim
