#include "runtime/sharding/layout.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "core/base/text.h"
#include "core/ops/preconditions.h"
#include "core/portable/buckets.h"
#include "runtime/tables/tbe/embedding_options.h"
#include "runtime/tables/zch/collision_map.h"

namespace embsim {
namespace {

/// Norms of whole rows, and state for each, cannot be had from some of their columns.
bool is_element_wise(const Optimizer& optimizer) {
  using enum OptimizerType;
  return optimizer.type == exact_sgd || optimizer.type == exact_adagrad || optimizer.type == adam;
}

ShardingPlan plan_of(const ShardedEmbeddingOptions& options, int ranks) {
  std::vector<TableSpec> specs = specs_of(options);
  if (specs.empty()) throw Error("tables", "is empty", "give at least one");
  for (std::size_t t = 0; t < specs.size(); ++t) {
    require_tables({specs[t]}, {specs[t].module});
    if (specs[t].rows < 1)
      throw table_error(specs, t, "has no rows", "give about as many as it will have");
    if (std::ranges::count(specs, specs[t].name, &TableSpec::name) > 1)
      throw table_error(specs, t, "is named twice", "give each table its own name");
    if ((specs[t].pooling == Pooling::none) != (specs[0].pooling == Pooling::none) ||
        (specs[t].pooling == Pooling::none && specs[t].dim != specs[0].dim))
      throw table_error(
          specs, t,
          "differs from the first in whether it pools, or is unpooled and of another width",
          "make a collection for each kind");
  }
  if (options.sharding.ranks.value_or(ranks) != ranks)
    throw Error("sharding.ranks",
                fmt::format("is {}, but there are {}", *options.sharding.ranks, ranks),
                "those are the ranks that were launched, as by mpirun -n; leave it out");
  ShardingOptions sharding = options.sharding;
  sharding.ranks = ranks;
  sharding.sharding = sharding.sharding.value_or(Sharding::table_wise);
  for (TableSpec& spec : specs) spec.buckets = 0;  // A module's are those of its `collision`.
  ShardingPlan plan = make_sharding_plan(specs, sharding, options.prefetch_pipeline);
  for (std::size_t t = 0; t < specs.size(); ++t) {
    if (options.tables[t].load_factor)
      cache_sets_for(1, *(plan.tables[t].load_factor = options.tables[t].load_factor));
  }
  return plan;
}

void require_shardable(const TableOptions& table, const ShardedTable& planned) {
  const auto fail = [&](const std::string& cause, const char* hint) {
    throw Error("table " + in_quotes(table.spec.name), cause, hint);
  };
  const Module module = table.spec.module;
  if (planned.sharding == Sharding::data_parallel && module != Module::dense)
    fail(fmt::format("is data-parallel, which a table of module {} cannot be", name_of(module)),
         "choose rw, twrw or tw");
  if (planned.column_slices() == 1) return;
  if (module == Module::mch || module == Module::hash)
    fail("is split by columns, which TorchRec's maps cannot do", "choose rw, twrw or tw");
  if (table.eviction.rule == EvictionRule::l2_norm)
    fail("is split by columns, but evicts by the norm of whole rows", "choose another rule");
  if (table.eviction.min_free_bytes)
    fail("is split by columns, whose slices would not all find memory short at once",
         "limit it with max_rows");
  if (table.eviction.max_bytes > 0 &&
      std::ranges::adjacent_find(planned.column_sizes, std::not_equal_to()) !=
          planned.column_sizes.end())
    fail("has slices of several widths, which max_bytes would leave with different rows",
         "limit it with max_rows");
}

/// `placement` is the plan's, which may not be the table's own.
void require_store_fits(const TableOptions& table, Placement placement) {
  const std::string place = "table " + in_quotes(table.spec.name);
  if (uses_ssd(table.store) && placement == Placement::device)
    throw Error(place,
                fmt::format("is placed on the device, but its store is {}", name_of(table.store)),
                "place it behind a cache");
  if (table.store == Store::resident && placement == Placement::cached &&
      placement != table.spec.placement)
    throw Error(place, "is cached by the plan, but its store is resident",
                "choose dram, rocksdb or dram_ssd");
}

/// Limits on rows and bytes hold for a whole module, so a table with one cannot share its module.
bool needs_own_module(const TableOptions& table) {
  return table.spec.module == Module::kv &&
         (table.eviction.max_rows > 0 || table.eviction.max_bytes > 0);
}

/// The options that a key-value module has once for all its tables.
auto key_value_kind(const ShardLayout& layout, const Shard& shard) {
  const TableOptions& table = layout.options.tables[shard.table];
  const Eviction& eviction = table.eviction;
  return std::tuple(shard.dim, shard.first_column, layout.store_of(shard.table),
                    table.collision.buckets, eviction.rule, eviction.ttl, eviction.min_count,
                    eviction.count_decay, eviction.min_norm, eviction.every_steps,
                    eviction.min_free_bytes, eviction.free_check_steps, table.admit_chance);
}

/// Whether one module can hold these two shards of one TBE.
bool can_share(const ShardLayout& layout, const Shard& one, const Shard& other) {
  const TableOptions& first = layout.options.tables[one.table];
  const TableOptions& second = layout.options.tables[other.table];
  if (first.spec.module != second.spec.module) return false;
  if (first.spec.module == Module::dense)
    return layout.reduction_of(one.table) == layout.reduction_of(other.table);
  const Part block = layout.block_of(one);
  const Part other_block = layout.block_of(other);
  return block.index == other_block.index && block.count == other_block.count &&
         !needs_own_module(first) && !needs_own_module(second) &&
         (first.spec.module != Module::kv ||
          key_value_kind(layout, one) == key_value_kind(layout, other));
}

/// Splits a TBE into the shards of each module.
std::vector<Tbe> split_by_module(const ShardLayout& layout, const Tbe& tbe) {
  std::vector<Tbe> modules;
  for (const Shard& shard : tbe.shards) {
    const auto shared = std::ranges::find_if(modules, [&](const Tbe& module) {
      return can_share(layout, module.shards.front(), shard);
    });
    if (shared == modules.end()) {
      modules.push_back({tbe.rank, {shard}});
    } else {
      shared->shards.push_back(shard);
    }
  }
  return modules;
}

ShardLayout::Segment segment_of(const ShardLayout& layout, int feature, const Shard& shard) {
  const ShardedTable& table = layout.plan.tables[shard.table];
  const bool is_dense = table.spec.module == Module::dense;
  ShardLayout::Segment segment{
      feature, shard, is_dense ? shard.block : layout.block_of(shard).index, {}};
  const bool stays_on_host = splits_rows(table.sharding) && table.sharding != Sharding::row_wise;
  const bool has_two_levels = layout.plan.hosts() > 1 && layout.plan.ranks_per_host > 1;
  if (!stays_on_host || !has_two_levels || !layout.is_pooled()) return segment;
  for (const Shard& other : layout.shards[shard.table]) {
    if (other.first_column == shard.first_column) segment.relays.push_back(other.rank);
  }
  return segment;
}

void add_groups(ShardLayout& layout) {
  for (const Tbe& tbe : layout.plan.tbes()) {
    for (const Tbe& module : split_by_module(layout, tbe)) {
      const auto reduction = layout.reduction_of(module.shards.front().table);
      const bool are_replicas = reduction == ShardLayout::Reduction::gradients;
      if (are_replicas && tbe.rank > 0) continue;
      layout.destinations[are_replicas ? layout.plan.ranks : tbe.rank].groups.push_back(
          {module.shards, layout.plan.load_factor_of(module), reduction});
    }
  }
}

void add_segments(ShardLayout& layout) {
  std::set<std::pair<int, int>> summed;
  for (auto& [groups, segments] : layout.destinations) {
    for (ShardLayout::Group& group : groups) {
      for (int s = 0; s < std::ssize(group.shards); ++s) {
        for (int f = 0; f < layout.features(); ++f) {
          if (group.shards[s].table != layout.options.feature_table_map[f]) continue;
          ShardLayout::Segment& added =
              segments.emplace_back(segment_of(layout, f, group.shards[s]));
          added.adds = added.relays.empty() && !summed.emplace(f, added.shard.first_column).second;
          group.shard_of_segment.push_back(s);
        }
      }
    }
  }
}

}  // namespace

std::vector<TableSpec> specs_of(const ShardedEmbeddingOptions& options) {
  std::vector<TableSpec> specs;
  for (const TableOptions& table : options.tables) specs.push_back(table.spec);
  return specs;
}

ShardLayout::ShardLayout(ShardedEmbeddingOptions given, int rank_count)
    : options(std::move(given)), plan(plan_of(options, rank_count)), destinations(rank_count + 1) {
  if (plan.optimizer && !options.keeps_optimizer && options.optimizer.type == Optimizer().type)
    options.optimizer.type = *plan.optimizer;
  require_optimizer(options.optimizer);
  options.feature_table_map = spelt_out(options.feature_table_map, specs_of(options));
  for (int t = 0; t < std::ssize(plan.tables); ++t) {
    if (std::ranges::count(options.feature_table_map, t) == 0)
      throw Error("table " + in_quotes(plan.tables[t].spec.name), "is read by no feature",
                  "leave it out");
    require_shardable(options.tables[t], plan.tables[t]);
    shards.push_back(plan.shards_of(t));
    if (plan.tables[t].sharding == Sharding::data_parallel) shards.back().resize(1);
    require_store_fits(options.tables[t], plan.tables[t].spec.placement);
    require_count(options.tables[t].collision.buckets, Buckets::kMost, "buckets");
  }
  add_groups(*this);
  add_segments(*this);
}

Part ShardLayout::block_of(const Shard& shard) const {
  Part part{0, 0};
  for (const Shard& other : shards[shard.table]) {
    if (other.first_column != shard.first_column) continue;
    if (other.block < shard.block) ++part.index;
    ++part.count;
  }
  return part;
}

ShardLayout::Reduction ShardLayout::reduction_of(int table) const {
  const ShardedTable& own = plan.tables[table];
  if (own.sharding == Sharding::data_parallel) return Reduction::gradients;
  const Optimizer& optimizer = options.optimizer;
  const bool needs_only_squares = optimizer.type == OptimizerType::exact_row_wise_adagrad &&
                                  optimizer.weight_decay == 0 && optimizer.max_norm == 0;
  return needs_only_squares && own.column_slices() > 1 && own.spec.module == Module::dense
             ? Reduction::squares
             : Reduction::none;
}

bool ShardLayout::trains_slices_apart(int table) const {
  return plan.tables[table].column_slices() > 1 && !is_element_wise(options.optimizer) &&
         reduction_of(table) == Reduction::none;
}

std::vector<const ShardLayout::Group*> ShardLayout::groups_of(int rank) const {
  std::vector<const Group*> groups;
  for (const int destination : {rank, plan.ranks}) {
    for (const Group& group : destinations[destination].groups) groups.push_back(&group);
  }
  return groups;
}

Store ShardLayout::store_of(int table) const {
  return plan.tables[table].spec.placement == Placement::device ? Store::resident
                                                                : options.tables[table].store;
}

std::vector<Routing> ShardLayout::routings() const {
  std::vector<Routing> by_table;
  for (std::size_t t = 0; t < shards.size(); ++t) {
    const TableSpec& spec = plan.tables[t].spec;
    Routing& routing = by_table.emplace_back(plan.tables[t].routing());
    if (spec.module == Module::dense) {
      routing.drops_pruned = true;
      routing.padding = spec.padding_row();
    } else if (routing.shards > 1) {
      routing = {MapConfig{spec.module, spec.rows, options.tables[t].collision}.buckets(),
                 block_of(shards[t].front()).count};
    }
  }
  return by_table;
}

}  // namespace embsim
