#include "experiments/pipeline/what_if.h"

#include <algorithm>

#include "embsim/error.h"
#include "experiments/shared_fields.h"
#include "sim/replay/lower_tiers.h"

namespace embsim {
namespace {

bool sizes_dram(const PipelineOptions& options) {
  return options.dram_rows || options.l2_cache_size;
}

/// The first of the options on caches and stores that is given, or null.
const char* tier_option(const PipelineOptions& options) {
  if (options.dram_rows) return "dram_rows";
  if (options.l2_cache_size) return "l2_cache_size";
  if (options.store) return "store";
  return options.cache_rows ? "cache_rows" : nullptr;
}

/// Gives a cached table the options' store. Half a row to spare keeps rounding from costing one.
void set_store(ShardingPlan& plan, int t, const PipelineOptions& options) {
  ShardedTable& table = plan.tables[t];
  if (options.store) table.store = options.store;
  if (table.store != Store::dram_ssd) table.l2_cache_size.reset();
  if (!sizes_dram(options)) return;
  const bool has_dram = options.dram_rows > 0 || options.l2_cache_size > 0;
  table.store = has_dram ? Store::dram_ssd : Store::rocksdb;
  table.l2_cache_size = has_dram ? options.l2_cache_size : std::nullopt;
  if (options.dram_rows.value_or(0) == 0) return;
  const auto row = static_cast<double>(
      dram_bytes_of_row(plan, {0, plan.shards_of(t)}, optimizer_of(options.optimizer, plan)));
  table.l2_cache_size = (static_cast<double>(*options.dram_rows) + 0.5) * row / 0x1p30;
}

/// Gives each cached table the load factor at which the tallest of its TBEs has so many rows.
void set_cache_rows(ShardingPlan& plan, std::int64_t cache_rows) {
  for (ShardedTable& table : plan.tables) {
    table.max_l1_cache_size.reset();
    table.load_factor.reset();
  }
  for (Tbe& tbe : plan.tbes()) {
    std::erase_if(tbe.shards, [&](const Shard& shard) { return !plan.is_cached(shard); });
    double rows = 0;
    for (const Shard& shard : tbe.shards) rows += static_cast<double>(shard.rows);
    for (const Shard& shard : tbe.shards) {
      std::optional<double>& factor = plan.tables[shard.table].load_factor;
      const double own = (static_cast<double>(cache_rows) + 0.5) / rows;
      factor = std::min(own, factor.value_or(own));
    }
  }
}

}  // namespace

bool has_what_if(const PipelineOptions& options) {
  return options.module || tier_option(options) != nullptr;
}

void check_what_if(const PipelineOptions& options) {
  if (options.run && has_what_if(options))
    throw Error(options.module ? "module" : tier_option(options), "does not go with `run`",
                "try the real module with `embsim train`");
  if (options.store == Store::resident)
    throw Error("store", "resident is no store below a cache", "choose dram, rocksdb or dram_ssd");
  if (options.dram_rows && options.l2_cache_size)
    throw Error("dram_rows", "gives DRAM's size, and so does `l2_cache_size`", "pass one of them");
  if (options.cache_rows && options.load_factor)
    throw Error("cache_rows", "gives the cache's size, and so does `load_factor`",
                "pass one of them");
  if (sizes_dram(options) && options.store.value_or(Store::dram_ssd) != Store::dram_ssd)
    throw Error(tier_option(options), "sizes the DRAM above an SSD", "leave out `store`");
}

ShardingPlan what_if_plan(std::vector<TableSpec> tables, ShardingOptions sharding, bool prefetch,
                          int host_size, const PipelineOptions& options) {
  for (TableSpec& table : tables) table.module = options.module.value_or(table.module);
  // TorchRec shards all tables but dense ones by rows.
  if (options.module.value_or(Module::dense) != Module::dense && !sharding.has_plan())
    sharding.sharding = sharding.sharding.value_or(Sharding::row_wise);
  ShardingPlan plan = make_sharding_plan(tables, sharding, prefetch, {}, host_size);
  bool has_cache = false;
  for (int t = 0; t < std::ssize(plan.tables); ++t) {
    ShardedTable& table = plan.tables[t];
    if (options.module == Module::kv && table.sharding != Sharding::data_parallel)
      table.spec.placement = Placement::cached;
    if (table.spec.placement != Placement::cached) continue;
    has_cache = true;
    if (table.spec.module == Module::kv && !table.is_key_value()) table.store = Store::dram;
    set_store(plan, t, options);
  }
  if (!has_cache && tier_option(options) != nullptr)
    throw Error(tier_option(options), "would change nothing, since no table is cached",
                "add `module=kv`");
  if (options.cache_rows) set_cache_rows(plan, *options.cache_rows);
  return plan;
}

}  // namespace embsim
