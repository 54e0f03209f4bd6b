#include "sim/planner/search_space.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <ranges>

#include "core/base/text.h"
#include "embsim/cache.h"

namespace embsim {
namespace {

/// A narrower slice takes as many lanes as one of this width, and still gets every id.
constexpr int kLeastSliceWidth = 32;
/// The search tries so many load factors, with so many to a doubling.
constexpr int kLoadFactors = 36;
constexpr double kLoadFactorsPerOctave = 3;

/// The types that TorchRec has for a table. Of two that would be the same, it gives one.
std::vector<Sharding> types_for(const ShardingPlan& plan, const ShardedTable& table) {
  using enum Sharding;
  if (table.sharding_is_given) return {table.sharding};
  if (table.spec.module != Module::dense) return {row_wise};
  if (plan.ranks == 1) return {table_wise};
  std::vector types{table_wise, row_wise, column_wise};
  if (!table.store && table.spec.quantization == Quantization::none &&
      table.spec.dtype != DType::bf16)
    types.push_back(data_parallel);
  const bool has_hosts =
      plan.hosts() > 1 && plan.ranks_per_host > 1 && plan.ranks % plan.ranks_per_host == 0;
  if (has_hosts && table.spec.pooling != Pooling::none)
    types.insert(types.end(), {table_row_wise, grid});
  return types;
}

/// The numbers of equal slices that a table can have on so many places.
std::vector<int> slice_counts(const ShardedTable& table, Sharding type, int places) {
  const int dim = table.spec.dim;
  if (!table.column_sizes.empty()) return {static_cast<int>(table.column_sizes.size())};
  std::vector<int> counts;
  // As a single slice, a table can share the TBEs and collectives of the column-wise ones.
  if (type == Sharding::column_wise && !table.sharding_is_given) counts.push_back(1);
  for (int count = 2; count <= std::min(places, dim / kLeastSliceWidth); ++count) {
    if (dim % (4 * count) == 0) counts.push_back(count);
  }
  if (table.sharding_is_given && counts.empty())
    counts.push_back(most_column_slices(dim, std::min(places, 2)));
  // All slices of unpooled tables travel together, and so must have one width.
  if (table.spec.pooling == Pooling::none && !counts.empty()) return {counts.back()};
  return counts;
}

std::vector<Split> splits_of(const ShardingPlan& plan, const ShardedTable& given) {
  using enum Sharding;
  if (given.ranks_are_given) return {{given}};
  const int host = plan.ranks_per_host;
  std::vector<Split> splits;
  for (const Sharding type : types_for(plan, given)) {
    const auto add = [&](int shards, int places, int ranks_per_place) -> ShardedTable& {
      ShardedTable& table = splits.emplace_back(Split{given, places, ranks_per_place}).table;
      table.sharding = type;
      table.ranks.resize(shards);
      std::iota(table.ranks.begin(), table.ranks.end(), 0);
      return table;
    };
    if (type == row_wise || type == data_parallel) add(plan.ranks, 0, 1);
    if (type == table_wise) add(1, 1, 1);
    if (type == table_row_wise) add(host, 1, host);
    if (type == table_column_wise) add(slice_counts(given, type, host).back(), 1, host);
    for (const int count :
         type == column_wise ? slice_counts(given, type, plan.ranks) : std::vector<int>())
      add(count, count, 1);
    for (const int count :
         type == grid ? slice_counts(given, type, plan.ranks / host) : std::vector<int>()) {
      std::vector<int>& widths = add(count * host, count, host).column_sizes;
      if (widths.empty()) widths.assign(count, given.spec.dim / count);
    }
  }
  return splits;
}

/// The HBM that a load takes during a step: the ids of three batches in flight, backward's sorted
/// copies of them, and the output and its gradient, each with a copy for its collective.
double buffer_bytes(const RankLoad& load) {
  return 3 * (8 * load.lookups + 4 * load.bags) + 40 * load.lookups + 4 * load.output_bytes;
}

Flow rounded(const Flow& flow) {
  return {std::round(flow.bags), std::round(flow.ids), std::round(flow.elements)};
}

/// The table's tallest shard, or its widest.
Shard largest_shard(const ShardingPlan& plan, int table) {
  return std::ranges::max(plan.shards_of(table), {},
                          [](const Shard& shard) { return std::pair(shard.rows, shard.dim); });
}

}  // namespace

double round_load_factor(double exact) {
  const int decimals = 2 - static_cast<int>(std::floor(std::log10(exact)));
  return std::stod(
      fmt::format("{:.0f}e{}", std::floor(exact * std::pow(10, decimals) + 1e-9), -decimals));
}

bool has_few_enough_lines(const ShardingPlan& plan, int table) {
  return cache_sets_for(largest_shard(plan, table).rows, *plan.tables[table].load_factor) <
         std::numeric_limits<CacheLine>::max() / kCacheWays;
}

SearchSpace::SearchSpace(const ShardingPlan& given_plan, const Survey& given_survey,
                         const Hardware& given_hardware, Budget given_budget)
    : given(given_plan),
      survey(given_survey),
      hardware(given_hardware),
      budget(std::move(given_budget)),
      scratch_(given_plan) {
  for (int t = 0; t < std::ssize(given.tables); ++t) {
    std::vector<Split>& splits = splits_.emplace_back(splits_of(given, given.tables[t]));
    for (Split& split : splits) split.storages = storages_of(t, split.table);
    const auto least_bytes = [&](const Split& split) {
      split.storages.front().apply_to(scratch_.tables[t] = split.table);
      const Shard shard = largest_shard(scratch_, t);
      return hbm_bytes(scratch_, {shard.rank, {shard}}, budget.optimizer);
    };
    // If no split fits, the smallest stay, so that the search can say how much is needed.
    const double most =
        std::max(budget.hbm_bytes, least_bytes(std::ranges::min(splits, {}, least_bytes)));
    std::erase_if(splits, [&](const Split& split) { return least_bytes(split) > most; });
  }
}

/// The host, each cache that fits and is smaller than the table itself, and the device if the table
/// fits there. A key-value table is always behind a cache.
std::vector<Storage> SearchSpace::storages_of(int table, const ShardedTable& split) {
  ShardedTable& own = scratch_.tables[table] = split;
  if (split.sharding == Sharding::data_parallel) return {{Placement::device}};
  const Shard shard = largest_shard(scratch_, table);
  const auto bytes_of = [&](const Storage& storage) {
    storage.apply_to(own);
    return hbm_bytes(scratch_, {shard.rank, {shard}}, budget.optimizer);
  };
  const bool is_key_value = split.is_key_value();
  const double on_device =
      is_key_value ? std::numeric_limits<double>::infinity() : bytes_of({Placement::device});
  // TorchRec sizes a key-value table's cache in whole MiB.
  const double fewest_lines =
      is_key_value ? 0x1p20 / stored_bytes(split.spec, shard.dim) : double{kCacheWays};
  const double smallest = std::min(1.0, fewest_lines / static_cast<double>(shard.rows));

  std::vector<Storage> storages;
  if (on_device <= budget.hbm_bytes) storages.push_back({Placement::device});
  for (int step = 0; storages.size() < kLoadFactors; ++step) {
    const Storage cached{Placement::cached,
                         round_load_factor(std::exp2(-step / kLoadFactorsPerOctave))};
    if (*cached.load_factor <= smallest) break;
    const double bytes = bytes_of(cached);
    if (bytes <= budget.hbm_bytes && bytes < on_device && has_few_enough_lines(scratch_, table))
      storages.push_back(cached);
  }
  storages.push_back(is_key_value ? Storage{Placement::cached, round_load_factor(smallest)}
                                  : Storage{Placement::host});
  std::ranges::reverse(storages);
  return storages;
}

const SearchSpace::Demand& SearchSpace::demand(int table, int split, int storage) {
  const auto [entry, is_new] = demands_.try_emplace({table, split, storage});
  Demand& demand = entry->second;
  if (!is_new) return demand;
  const Split& own = splits_[table][split];
  own.storages[storage].apply_to(scratch_.tables[table] = own.table);
  const std::vector<Shard> shards = scratch_.shards_of(table);
  std::vector<ShardLoad> loads;
  for (const Shard& shard : shards)
    loads.push_back(survey.load_of(scratch_, shard, budget.dram_batches, budget.keep_batches));
  std::vector<RankTraffic> traffic(given.ranks);
  add_traffic(scratch_, table, shards, loads, traffic);

  const Sharding type = demand.travels_as = travels_as(given, own.table);
  demand.tbe =
      tbe_numbers_.emplace(scratch_.tbe_key(shards.front()), tbe_numbers_.size()).first->second;
  demand.shares.resize(type == Sharding::row_wise ? given.ranks
                                                  : std::ranges::max(own.table.ranks) + 1);
  for (std::size_t s = 0; s < shards.size(); ++s) {
    Share& share = demand.shares[shards[s].rank];
    share.load = share.load + RankLoad::of(hardware, loads[s]);
    share.rows += static_cast<double>(shards[s].rows);
    share.hbm_bytes += hbm_bytes(scratch_, {shards[s].rank, {shards[s]}}, budget.optimizer);
    share.dram_bytes += dram_bytes(scratch_, shards[s], budget.optimizer, budget.kept_rows);
  }
  // Whole numbers add up exactly, so a table that is taken off a rank leaves nothing behind.
  for (auto own_traffic = traffic.begin(); Share & share : demand.shares) {
    const auto [unweighted, weighted, unpooled] = (*own_traffic++)[static_cast<std::size_t>(type)];
    share.traffic = {rounded(unweighted), rounded(weighted), rounded(unpooled)};
    if (budget.includes_buffers) share.buffer_bytes = std::round(buffer_bytes(share.load));
    share.hbm_bytes += share.buffer_bytes;
  }
  return demand;
}

int SearchSpace::rank_of(int table, const Choice& choice, int unmoved) const {
  const int size = split(table, choice).ranks_per_place;
  return choice.places.empty() ? unmoved : choice.places[unmoved / size] * size + unmoved % size;
}

ShardingPlan SearchSpace::plan_of(const Choices& choices) const {
  ShardingPlan plan = given;
  for (int t = 0; t < tables(); ++t) {
    const Split& own = split(t, choices[t]);
    Choice choice = choices[t];
    if (std::ranges::adjacent_find(own.table.column_sizes, std::not_equal_to()) ==
        own.table.column_sizes.end())
      std::ranges::sort(choice.places);  // Equal slices are alike, so they may lie in order.
    own.storages[choice.storage].apply_to(plan.tables[t] = own.table);
    for (int& rank : plan.tables[t].ranks) rank = rank_of(t, choice, rank);
  }
  // Single slices are column-wise only for the sake of other column-wise tables.
  const auto is_whole = [](const ShardedTable& table) {
    return table.ranks.size() == 1 && !table.sharding_is_given;
  };
  auto sliced = plan.tables | std::views::filter([](const ShardedTable& table) {
                  return table.sharding == Sharding::column_wise;
                });
  if (std::ranges::all_of(sliced, is_whole)) {
    for (ShardedTable& table : sliced) table.sharding = Sharding::table_wise;
  }
  return plan;
}

}  // namespace embsim
